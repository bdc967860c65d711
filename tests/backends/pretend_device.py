"""Two pretend accelerators, "pretend:0" and "pretend:1", for a machine that has none.

A tensor there is a shell around one on the CPU, so the numbers are real. The shell refuses what
some real device does: operands on different devices, `numpy()`, float64, `index_copy_`, and
masked attention over expanded keys. New memory is full of NaN. A missing kernel, an unknown bug in
a kernel, and speed are beyond it.

`install` changes torch for the rest of the process.
"""

import torch
from torch.utils import _pytree as pytree
from torch.utils import backend_registration

NAME = "pretend"

aten = torch.ops.aten
CPU = torch.device("cpu")
COPIES = (aten.copy_, aten._to_copy)
# These take their indices from the host too.
INDEXERS = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
UNFILLED = (aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty)


class Shell(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, tensor, requires_grad=False):
        """How accelerate makes a parameter of the same class as the one that it replaces."""
        return torch.nn.Parameter(tensor.detach(), requires_grad)

    @classmethod
    def around(cls, core, device):
        if core.dtype == torch.float64:
            raise TypeError(f"{device} has no float64")
        layout = {"strides": core.stride(), "storage_offset": core.storage_offset()}
        shell = cls._make_wrapper_subclass(
            cls, core.shape, dtype=core.dtype, device=f"{NAME}:{device.index or 0}", **layout
        )
        shell.core = core
        return shell

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        # In inference mode, such as `to` and `reshape` arrive before torch has taken them apart.
        if op.overloadpacket is not aten.scaled_dot_product_attention:
            result = op.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        return emulate(op, args, kwargs)

    def __repr__(self):
        return f"{self.core} on {self.device}"

    def __deepcopy__(self, memo):
        return self.clone()

    def data_ptr(self):
        return self.core.data_ptr()

    def tolist(self):
        return self.cpu().tolist()


def emulate(op, args, kwargs):
    if op.overloadpacket in (aten.index_copy, aten.index_copy_):
        raise NotImplementedError(f"{NAME} has no {op}")
    if op.overloadpacket is aten.scaled_dot_product_attention:
        check_attention(*args, **kwargs)
    device = result_device(op, args, kwargs)
    on_host = {**kwargs, "device": CPU} if "device" in kwargs else kwargs
    cores, on_host = pytree.tree_map_only(Shell, lambda shell: shell.core, (args, on_host))
    result = op(*cores, **on_host)
    if op.overloadpacket in UNFILLED and result.is_floating_point():
        result.fill_(torch.nan)
    if op._schema.is_mutable:
        return kwargs.get("out", args[0])
    if device == CPU:
        return result
    # A view is an inference tensor if its base is, whatever the mode.
    inference = args[0].is_inference() if op.is_view else torch.is_inference_mode_enabled()
    with torch.inference_mode(inference):
        return pytree.tree_map_only(torch.Tensor, lambda core: Shell.around(core, device), result)


def check_attention(query, key, value, attn_mask=None, *_, **__):
    if attn_mask is not None and key.shape[1] > 1 and key.stride(1) == value.stride(1) == 0:
        raise RuntimeError("CUDA may read the wrong row of a mask, given keys with a stride of 0")


def result_device(op, args, kwargs):
    if op.overloadpacket in COPIES:
        return kwargs.get("device") or args[0].device
    if op.overloadpacket in INDEXERS:
        indices = [index for index in args[1] if isinstance(index, Shell)]
        args = args[0], indices, args[2:]
    tensors = [leaf for leaf in pytree.tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
    devices = {tensor.device for tensor in tensors if isinstance(tensor, Shell) or tensor.ndim}
    if len(devices) > 1:
        raise RuntimeError(f"{op} has operands on {' and '.join(sorted(map(str, devices)))}")
    return kwargs.get("device") or devices.pop()


class Runtime(backend_registration._DummyBackendModule):
    """Stands where `torch.cuda` does."""

    def device_count(self):
        return 2

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


def install():
    backend_registration._setup_privateuseone_for_python_backend(NAME, Runtime())
    torch.accelerator.empty_cache = lambda: None
    # These have no shell among their operands, so they come by the name of the device.
    for op in (aten.empty.memory_format, aten.empty_strided.default, aten.arange.start_step):
        _library.impl(op, lambda *args, op=op, **kwargs: emulate(op, args, kwargs), "PrivateUse1")
    _library.impl("_copy_from", _copy_from, "PrivateUse1")


def _copy_from(source, target, non_blocking=False):
    return emulate(aten.copy_.default, (target, source), {})


_library = torch.library.Library("aten", "IMPL")
