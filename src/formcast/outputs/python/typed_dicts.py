"""Lets pydantic accept `typing.TypedDict` on Python 3.11. Later versions do not need this.

Pydantic refuses it only because a base class's settings could not be inherited. There is no public
switch, and a rebuilt class would not reach a `TypedDict` nested in a user's dataclass. So a private
flag is set, and only after a refusal. If that flag disappears, users get pydantic's own error.
"""

import sys
import threading
from collections.abc import Callable
from typing import TypeVar, is_typeddict

from pydantic import PydanticUserError

T = TypeVar("T")

_SUPPORT_FLAG = "_SUPPORTS_TYPEDDICT"
_lock = threading.RLock()


def allowing_typed_dicts(build: Callable[[], T]) -> T:
    """`build()`, tried again with the switch on if pydantic refuses a `TypedDict`."""
    try:
        return build()
    except PydanticUserError as error:
        home = sys.modules.get("pydantic._internal._generate_schema")
        if error.code != "typed-dict-version" or not hasattr(home, _SUPPORT_FLAG):
            raise
    except AttributeError as error:
        # Another thread has the switch on.
        if not _lacks_bases(error):
            raise
        home = sys.modules["pydantic._internal._generate_schema"]
    with _lock:
        before = getattr(home, _SUPPORT_FLAG)
        setattr(home, _SUPPORT_FLAG, True)
        try:
            return _with_bases(build)
        finally:
            setattr(home, _SUPPORT_FLAG, before)


def _with_bases(build: Callable[[], T]) -> T:
    while True:
        try:
            return build()
        except AttributeError as error:
            if not _lacks_bases(error):
                raise
            setattr(error.obj, "__orig_bases__", ())  # noqa: B010


def _lacks_bases(error: AttributeError) -> bool:
    """From Python 3.12 on every `TypedDict` has `__orig_bases__`, and pydantic counts on it."""
    return error.name == "__orig_bases__" and is_typeddict(error.obj)
