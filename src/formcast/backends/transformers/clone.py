"""A stand-in for a model that shares its weights, so that the user's own object never changes."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

from torch import nn
from transformers import PreTrainedConfig

_OUTPUT_CAPTURING = "transformers.utils.output_capturing"


def clone_sharing_weights(
    model: nn.Module,
    *,
    attention: str | None = None,
    swap: Callable[[nn.Module], nn.Module | None] = lambda module: None,
) -> Any:
    """`model` in evaluation mode, with this `attention` and the modules that `swap` replaces.

    No tensor is copied. A module that needs no change is the model's own.
    """
    configs: dict[int, Any] = {}
    clones: dict[int, nn.Module] = {}

    def visit(module: nn.Module) -> nn.Module:
        if id(module) not in clones:
            swapped = swap(module)
            clones[id(module)] = rebuild(module) if swapped is None else swapped
        return clones[id(module)]

    def rebuild(module: nn.Module) -> nn.Module:
        children = {
            name: None if child is None else visit(child) for name, child in module._modules.items()
        }
        config = vars(module).get("config")
        reconfigured = attention is not None and isinstance(config, PreTrainedConfig)
        if not (reconfigured or module.training or children != module._modules):
            return module
        clone = _shallow_copy(module)
        state = vars(clone)
        state.update(_modules=children, training=False, _compiled_call_impl=None)
        if reconfigured:
            state["config"] = copy.deepcopy(config, configs)
            state["config"]._attn_implementation = attention
        return clone

    return visit(model)


def copy_of_modules(model: nn.Module) -> Any:
    """A model whose modules are all its own, so that it can be given other weights."""
    copies = {module: _shallow_copy(module) for module in model.modules()}
    for module, clone in copies.items():
        vars(clone).update(
            _modules={name: copies.get(child) for name, child in module._modules.items()},  # type: ignore[arg-type]
            _parameters=dict(module._parameters),
            _buffers=dict(module._buffers),
            _compiled_call_impl=None,
        )
    return copies[model]


def with_hook(module: nn.Module, hook: Callable[..., None]) -> nn.Module:
    """A copy of `module` with one more forward hook, which `module` itself does not get."""
    clone = _shallow_copy(module)
    vars(clone).update(_forward_hooks=module._forward_hooks.copy(), _compiled_call_impl=None)
    clone.register_forward_hook(hook)
    return clone


def is_plain(module: nn.Module) -> bool:
    """Whether calling `module` runs its class's `forward` and nothing else."""
    return not (forward_hooks(module) or "forward" in vars(module))


def forward_hooks(module: nn.Module) -> list[Callable[..., Any]]:
    """Leaves out those that transformers adds for `output_hidden_states`, which change nothing."""
    if not (module._forward_pre_hooks or module._forward_hooks):
        return []
    hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    return [hook for hook in hooks if getattr(hook, "__module__", None) != _OUTPUT_CAPTURING]


def _shallow_copy(module: nn.Module) -> nn.Module:
    clone = object.__new__(type(module))
    vars(clone).update({key: _rebound(item, module, clone) for key, item in vars(module).items()})
    return clone


def _rebound(value: Any, module: nn.Module, clone: nn.Module) -> Any:
    """accelerate shards a model by setting functions that are bound to each module on it."""
    if isinstance(value, MethodType) and value.__self__ is module:
        return MethodType(value.__func__, clone)
    if isinstance(value, partial) and value.args and value.args[0] is module:
        return partial(value.func, clone, *value.args[1:], **value.keywords)
    return value
