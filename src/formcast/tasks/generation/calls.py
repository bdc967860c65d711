"""`ToolRouter`: tool calls from a model that was never trained to write one.

Such a model gets two easier questions: which tool, as a label; and then its arguments, as a
record. It makes one call. A model whose chat template knows tools writes its calls itself.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from formcast.api.options import Options
from formcast.tasks.answers.answer import UNKNOWN, Answer, Result
from formcast.tasks.answers.codecs import CallsCodec, Codec
from formcast.tasks.examples import CheckedExample, Examples
from formcast.tasks.generation.completer import Completer
from formcast.tasks.language_model import LanguageModel
from formcast.tasks.schema.view import Label
from formcast.tasks.texts.documents import Document

_NO_TOOL = Label("small talk", "Hello, thank you, goodbye.")
"""The label for a text that needs no call. No tool can have this name, since it has a space."""


class ToolRouter:
    def __init__(
        self, model: LanguageModel, codec: CallsCodec, instructions: str, examples: Examples
    ) -> None:
        self._codec = codec
        codecs: dict[str, Codec] = dict(codec.tools)
        self.labels = [Label(name, tool.view.description) for name, tool in codec.tools.items()]
        if codec.answer is not None:
            codecs[_NO_TOOL.value] = codec.answer
            self.labels.append(_NO_TOOL)
        self._completers = {}
        for name, own_codec in codecs.items():
            own_examples = Examples(
                CheckedExample(example.document, self._payload(example.value))
                for example in examples
                if self.label_of(example.value) == name
            )
            grammar = None if own_codec.is_free_text else own_codec.grammar
            self._completers[name] = Completer(
                model, grammar, own_codec, instructions, own_examples, scores_quotes=False
            )

    @staticmethod
    def suits(
        model: LanguageModel, codec: CallsCodec, examples: Examples, options: Options
    ) -> bool:
        has_several = any(codec.is_calls(e.value) and len(e.value) > 1 for e in examples)
        return not has_several and not model.knows_tools(options)

    def label_of(self, value: Any) -> Any:
        return value[0]["name"] if self._codec.is_calls(value) else _NO_TOOL.value

    def prompts(self, document: Document, tool: Answer) -> list[str]:
        return self._completers[tool.content].prompts(document, UNKNOWN)

    def complete(
        self, documents: Sequence[Document], tools: Sequence[Answer], options: Options
    ) -> list[Result]:
        """`tools` has the label that was chosen for each text."""
        results = {}
        for name in dict.fromkeys(tool.content for tool in tools):
            own = [d for d, tool in zip(documents, tools, strict=True) if tool.content == name]
            written = self._completers[name].complete(own, [UNKNOWN] * len(own), options)
            results[name] = iter(written)
        return [_routed(tool, next(results[tool.content])) for tool in tools]

    def _payload(self, value: Any) -> Any:
        return value[0]["arguments"] if self._codec.is_calls(value) else value


def _routed(tool: Answer, result: Result) -> Result:
    if result.error is not None:
        return result
    if tool.content == _NO_TOOL.value:
        answer = replace(result.answer, confidence=tool.confidence * result.answer.confidence)
    else:
        answer = Answer([Answer({"name": tool, "arguments": result.answer})])
    return replace(result, answer=answer, generation=None)
