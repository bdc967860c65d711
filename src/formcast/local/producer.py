"""`LocalProducer`: a generator's calls, as requests to the engine of a model in this process."""

from collections.abc import Iterator, Sequence

from formcast.api.completion import Completion, Stream
from formcast.api.events import completions_in
from formcast.api.options import Options
from formcast.api.producer import Call
from formcast.api.prompts import Prompt
from formcast.api.seeds import seeds_for
from formcast.errors import FormcastError, OptionError
from formcast.local.attempts import Attempt, Events, FailedStart, attempts_at, events_of
from formcast.local.choices import probabilities
from formcast.local.loaded_model import LoadedModel
from formcast.local.request_builder import PreparedRequest, RequestBuilder
from formcast.local.streams import chunks
from formcast.sampling import RngKey


class LocalProducer:
    def __init__(self, model: LoadedModel, output_type: object) -> None:
        self._model = model
        self._builder = RequestBuilder(model, output_type)
        self.grammar = self._builder.grammar

    def check(self, prompt: Prompt, options: Options) -> None:
        self._prepare(prompt, options)

    def completions(self, call: Call) -> list[Completion]:
        return completions_in(self._events(call, streamed=False))

    def stream(self, call: Call) -> Stream:
        return chunks(self._events(call, streamed=True))

    def probabilities(self, call: Call) -> list[list[float]]:
        assert self.grammar is not None
        model, options = self._model, call.options
        contexts = (self._builder.context(it, options).at_answer(model) for it in call.prompts)
        return probabilities(model, self.grammar, contexts, options)

    def _prepare(self, prompt: Prompt, options: Options, seed: int = 0) -> PreparedRequest:
        context = self._builder.context(prompt, options)
        return self._builder.build(context, options).changed(key=RngKey(seed))

    def _events(self, call: Call, *, streamed: bool) -> Events:
        """This is no generator function, so bad input raises here, before a stream is read."""
        prompts, is_batch, options = call
        if options.on_limit == "pause":
            raise OptionError('on_limit="pause" needs somewhere to resume: use model.session()')
        options.check_tokens(len(self._model.vocabulary))
        seeds = seeds_for(options, len(prompts))
        if is_batch:
            attempts = self._each(prompts, seeds, options)
        else:
            attempts = attempts_at(self._prepare(prompts[0], options, seeds[0]), 0)
        return events_of(
            self._model, attempts, call.outputs, options, alone=call.is_alone, streamed=streamed
        )

    def _each(
        self, prompts: Sequence[Prompt], seeds: Sequence[int], options: Options
    ) -> Iterator[Attempt | FailedStart]:
        samples = options.samples or 1
        for place, (prompt, seed) in enumerate(zip(prompts, seeds, strict=True)):
            first = place * samples
            try:
                prepared = self._prepare(prompt, options, seed)
            except FormcastError as error:
                yield from [FailedStart(first + sample, error) for sample in range(samples)]
            else:
                yield from attempts_at(prepared, first)
