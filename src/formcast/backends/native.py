"""Guards for back ends whose native code ends the process where Python would raise."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from formcast.backends.protocol import Extension, Slot
from formcast.errors import ModelError, OptionError

_SIBLINGS = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
_TRIAL = """
import os, pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
load, options = pickle.load(sys.stdin.buffer)
try:
    loaded = load(**options)
except Exception as error:
    sys.exit(str(error))
os._exit(0)  # The caller waits, so nothing is freed piece by piece.
"""


def import_extra(module: str, extra: str) -> Any:
    """An optional dependency, or an error that says how to install it."""
    try:
        return import_module(module)
    except (ImportError, OSError, RuntimeError) as error:
        raise ModelError(
            f'cannot import {module}: {error}\nInstall it with: pip install "formcast[{extra}]"'
        ) from error


def default_threads() -> int:
    """torch's count, without importing torch: `OMP_NUM_THREADS`, else one per physical core."""
    if torch := sys.modules.get("torch"):
        return int(torch.get_num_threads())
    if (told := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(told):
        return int(told)
    if sys.platform == "linux":
        with suppress(OSError):
            return len({Path(_SIBLINGS.format(cpu)).read_text() for cpu in os.sched_getaffinity(0)})
    return max(1, (os.cpu_count() or 1) // 2)


def try_loading(load: Callable[..., object], options: Mapping[str, Any]) -> str | None:
    """Calls `load(**options)` in a child process, and returns what it said if it failed.

    ggml's loaders assert on what a file holds, so a damaged file, or one of another kind than was
    asked for, would take this process with it.
    """
    if getattr(sys, "frozen", False) or not sys.executable:
        return None
    try:
        call = pickle.dumps(sys.path) + pickle.dumps((load, dict(options)))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise OptionError(f"an option of the model is not a plain value: {error}") from error
    child = subprocess.run(
        [sys.executable, "-c", _TRIAL],
        input=call,
        capture_output=True,
        env={**os.environ, "GGML_NO_BACKTRACE": "1"},
    )
    if child.returncode == 0:
        return None
    lines = child.stderr.decode(errors="replace").strip().splitlines()
    return "\n".join(f"    {line[:300]}" for line in lines[-5:] or ["the loader crashed"])


def check_extensions(
    extensions: Sequence[Extension], length: Callable[[Slot], int], context_length: int, width: int
) -> None:
    """Refuses what would read or write outside the model's tensors."""
    if len({extension.slot for extension in extensions}) < len(extensions):
        raise ModelError("a slot is extended twice in one call: join its tokens")
    for extension in extensions:
        tokens = extension.tokens
        if (total := length(extension.slot) + len(tokens)) > context_length:
            raise ModelError(
                f"{total:,} tokens do not fit the model's context of {context_length:,}: "
                "shorten the text, or load the model with a longer context"
            )
        if not 0 <= extension.logits <= len(tokens):
            raise ModelError(f"{len(tokens)} new tokens cannot give {extension.logits} logits rows")
        for token in tokens:
            if not 0 <= token < width:
                raise ModelError(f"token {token} is not in the model's vocabulary of {width:,}")
