"""Counts what a decode step asks of an accelerator, real or pretend."""

from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
ONE_KERNEL = (aten.scaled_dot_product_attention, aten.linear, aten.matmul)
NO_KERNEL = (aten.new_empty, aten.empty_like, aten._unsafe_view)


class Operators(TorchDispatchMode):
    """Counts `launches`, and `reads`, which wait for the device."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if not any(torch.is_tensor(leaf) and not leaf.is_cpu for leaf in tree_leaves(args)):
            return op(*args, **kwargs)
        if op.overloadpacket not in ONE_KERNEL:
            # Such as `reshape` may or may not copy. Its parts tell.
            with self:
                result = op.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        result = op(*args, **kwargs)
        on_host = isinstance(result, int | float) or getattr(result, "is_cpu", False)
        if on_host or op.overloadpacket is aten.nonzero:
            self.counts["reads"] += 1
        elif not op.is_view and op.overloadpacket not in NO_KERNEL:
            self.counts["launches"] += 1
        return result


def one_step(generate):
    """The counts of `generate(3)`, for three tokens, less those of `generate(2)`."""
    counts = []
    for tokens in (2, 3):
        with Operators() as operators:
            generate(tokens)
        counts.append(operators.counts)
    return counts[1] - counts[0]
