"""Adapters for other inference engines. Each imports its engine only when it is first used."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from formcast.integrations import llamacpp, ray, transformers, vllm

__all__ = ["llamacpp", "ray", "transformers", "vllm"]


def __getattr__(name: str) -> ModuleType:
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
