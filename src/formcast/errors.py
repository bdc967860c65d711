"""Every error that Formcast raises on purpose. Each says where, what, and what to do."""


class FormcastError(Exception):
    """The base of all of Formcast's errors."""


class GrammarError(FormcastError, ValueError):
    """A schema, type, regex or grammar is ill-formed, unsupported or unsatisfiable."""


class LimitError(FormcastError):
    """An input is past one of the limits in `formcast.limits`."""


class OptionError(FormcastError, ValueError, TypeError):
    """An option or argument is unknown, of the wrong type or out of range."""


class BudgetError(FormcastError):
    """The output does not fit its budget, or is in a loop. `text` is what was generated."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


class BudgetWarning(UserWarning):
    """With `on_limit="close"`, a value is valid, but was closed early to fit `max_tokens`."""


class TokenRejected(FormcastError, ValueError):
    """The token is not allowed here. The matcher is as it was."""


class ModelError(FormcastError):
    """A model cannot be loaded or run: a wrong name, a prompt too long, a missing extra."""


class ContextLengthError(ModelError):
    """A prompt leaves no room for the output in the model's context."""


class ServerError(ModelError):
    """A remote model's server is down, keeps failing, or refuses the key or the model's name.

    No prompt is at fault. So this ends the whole call, and is never the `error` of one output.
    """


def broken_numbers(what: str) -> ModelError:
    """The error for a model whose logits, or hidden states, are no numbers."""
    return ModelError(
        f"the model's {what} are NaN or infinite, so no answer from it can be trusted\n"
        "The usual cause is an overflow in float16: load it with dtype=torch.bfloat16 or "
        "torch.float32. Otherwise its weights may be damaged, or quantized too far"
    )


class OutputError(FormcastError):
    """The type's validators reject `text`, or a remote model gave no valid reply."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text
