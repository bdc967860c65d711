"""`Sampling`: one output, drawn or greedy, a token after another."""

from formcast.engine.generation import GeneratingSequence
from formcast.engine.request import GenerationRequest, Update
from formcast.engine.sequence import SequenceGroup
from formcast.errors import FormcastError


class Sampling(SequenceGroup):
    request: GenerationRequest
    sequence: GeneratingSequence | None = None

    def settle(self) -> Update | None:
        if self.sequence is None:
            self.begin(GeneratingSequence(self.request, self.request.cache))
        assert self.sequence is not None
        if done := self.sequence.done:
            self.retire(self.sequence, keep=True)
        elif not self.request.streamed:
            return None
        return Update(self.request, done, (self.sequence.output(),))

    def abort(self) -> None:
        if self.sequence is not None:
            self.retire(self.sequence, keep=False)

    def begin(self, sequence: GeneratingSequence) -> None:
        self.sequence, self.sequences = sequence, [sequence]
        if sequence.error is None:
            try:
                sequence.jump_forward()
            except FormcastError as error:
                sequence.error = error
