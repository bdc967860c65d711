"""Why a model would not load, and what to do about it.

The hub, the file formats and each architecture fail in their own ways, and transformers wraps most
of those failures in an `OSError` or a `ValueError`. So the cause is sought along the whole chain of
exceptions, by the name of a class or, where there is no class for it, by its words.
"""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from formcast.errors import FormcastError, ModelError, OptionError

_GIVE_A_NAME = "Give the name of a model on the Hugging Face hub, or a folder from save_pretrained"

# What to look for; the cause, if the library's own first sentence does not say it well; the remedy.
# The first that matches wins.
_CAUSES = (
    (
        r"MemoryError|out of memory|(can't|cannot) allocate memory|paging file is too small",
        "there is not enough memory",
        'Free some, or use a smaller or quantized model, dtype="bfloat16" or device_map="auto"',
    ),
    (
        r"No space left on device|Disk quota exceeded",
        "the disk is full",
        "Free some space, or set HF_HOME to a folder on a larger disk",
    ),
    (
        r"trust_remote_code=True",
        "it comes with Python code of its own, which would run on this machine",
        "Read that code and, if you trust it, pass trust_remote_code=True to models.transformers",
    ),
    (
        r"pip install '?accelerate",
        "quantized weights and device_map need the accelerate package",
        "Install it: pip install accelerate",
    ),
    (
        r"GatedRepoError",
        "it is gated, and you have not been given access",
        "Accept its terms on its page of the hub, then run `hf auth login` or pass token=...",
    ),
    (
        r"RepositoryNotFoundError|HFValidationError",
        "there is no such folder, and no such model on the hub that you may see",
        "Check the name. For a private model, run `hf auth login` or pass token=...",
    ),
    (
        r"RevisionNotFoundError",
        "it has no such revision",
        "Give a branch, tag or commit that its page on the hub lists",
    ),
    (
        r"LocalEntryNotFoundError|OfflineModeIsEnabled|ConnectError",
        "it is not in the cache, and the hub is out of reach or turned off",
        "Check the connection, HF_HUB_OFFLINE and local_files_only, or give a folder",
    ),
    (
        r"does not recognize this architecture",
        None,
        "Upgrade it: pip install --upgrade transformers",
    ),
    (
        r"SafetensorError|UnpicklingError|PytorchStreamReader|JSONDecodeError|valid JSON",
        None,
        "One of its files is damaged or cut short: copy it again, or pass force_download=True",
    ),
    (r"torchvision", None, "Install the torchvision that was built for your torch"),
    (r"ImportError|(Module|Package)NotFoundError", None, "Install the package that it needs"),
    (
        r"Unrecognized configuration class",
        "its architecture does not generate text",
        "Use a causal, an encoder-decoder or a vision-language model",
    ),
    (r"no file named|does not appear to have|Unrecognized model in", None, _GIVE_A_NAME),
)


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Turns a failure to load `what`, such as "the model 'gpt2'", into an error of Formcast's."""
    try:
        yield
    except FormcastError:
        raise
    except Exception as error:
        if isinstance(error, TypeError) and "unexpected keyword" in str(error):
            raise OptionError(f"cannot load {what}: {error}") from error
        raise ModelError(f"cannot load {what}: {_explanation(error)}") from error


def _explanation(error: Exception) -> str:
    message = str(error).strip() or type(error).__name__
    first_sentence = re.split(r"\n|\. ", message)[0]
    evidence = "".join(_chain(error))
    for sign, cause, remedy in _CAUSES:
        if re.search(sign, evidence, re.IGNORECASE):
            return f"{cause or first_sentence}\n{remedy}"
    # Advice that may be wrong is worse than none.
    return message


def _chain(error: BaseException | None) -> Iterator[str]:
    """Each exception's class and message, from `error` back to its first cause."""
    while error is not None:
        yield from traceback.format_exception_only(error)
        error = error.__cause__
