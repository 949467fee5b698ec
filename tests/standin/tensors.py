"""Where each torch call's results go, and which calls a real device would refuse."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from standin.gpu import gpu_of

_CPU = torch.device("cpu")
_QUESTIONS = {
    Tensor.device.__get__: lambda device: device,
    Tensor.is_cpu.__get__: lambda _: False,
    Tensor.is_cuda.__get__: lambda device: device.type == "cuda",
    Tensor.is_mps.__get__: lambda device: device.type == "mps",
    Tensor.get_device: lambda device: device.index,
}
_ACROSS_DEVICES = {
    Tensor.copy_,
    Tensor.data.__set__,
    Tensor.expand_as,
    Tensor.reshape_as,
    Tensor.view_as,
    torch._has_compatible_shallow_copy_type,
}
"""These take a second tensor from any device."""


class Placement(TorchFunctionMode):
    """Within it, every torch call runs on the CPU, and its results are marked as being on the right GPU."""

    def __init__(self, gpus):
        super().__init__()
        self._gpus = gpus

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in _QUESTIONS and (gpu := gpu_of(args[0])):
            return _QUESTIONS[func](gpu.device)
        if func in (Tensor.numpy, Tensor.__array__) and gpu_of(args[0]) and not kwargs.get("force"):
            raise TypeError(f"can't convert {_device(args[0])} device type tensor to numpy.")
        if func is Tensor.to:
            return self._to(*args, **kwargs)
        if func is Tensor.cpu:
            return self._to(args[0], "cpu")
        if func is Tensor.cuda:
            return self._to(args[0], *args[1:] or [kwargs.get("device", "cuda")])
        if func is Tensor.type_as:
            return self._to(*args)
        if func is torch.device and args and isinstance(args[0], int):
            return named_device(args[0])
        if func is torch._C._nn._parse_to:
            return func(*args, **kwargs)
        if kwargs.get("device") is not None:
            return self._make(func, args, kwargs)
        gpu = _gpu_for(func, args, kwargs)
        result = func(*args, **kwargs)
        if gpu:
            for tensor in _tensors([result]):
                if not (gpu_of(tensor) or tensor.is_meta):
                    gpu.take(tensor)
        return result

    def _to(self, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], int):
            args = (named_device(args[0]), *args[1:])
        if isinstance(kwargs.get("device"), int):
            kwargs["device"] = named_device(kwargs["device"])
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], Tensor):
            device = _device(args[0])
        device = device or _device(tensor)
        source, target = gpu_of(tensor), self._find(device)
        result = tensor.to(_CPU if target else device, dtype, copy=copy or source is not target)
        if target and result is not tensor:
            target.take(result)
        if source and non_blocking and device == _CPU:
            source.delay_copy(result)
        return result

    def _make(self, func, args, kwargs):
        """Run a call that names the device of its result, as `torch.zeros` and `torch.as_tensor` can."""
        target = self._find(named_device(kwargs["device"]))
        result = func(*args, **kwargs | {"device": _CPU} if target else kwargs)
        if isinstance(result, Tensor) and gpu_of(result) is not target:
            result = result.clone()  # It may be the very tensor or array that was given.
            if target:
                target.take(result)
        return result

    def _find(self, device):
        if device.type in ("cpu", "meta"):
            return None
        for gpu in self._gpus:
            if (gpu.device.type, gpu.device.index) == (device.type, device.index or 0):
                return gpu
        raise RuntimeError(f"This machine has no device {device}.")


def named_device(name):
    """Return the device that a name stands for. A bare number is a CUDA device's index."""
    return torch.device("cuda", name) if isinstance(name, int) else torch.device(name)


def _gpu_for(func, args, kwargs):
    """Return the GPU that a call runs on, or None. Refuse a call whose tensors are on several devices."""
    tensors = list(_tensors([*args, *kwargs.values()]))
    gpus = [gpu for gpu in map(gpu_of, tensors) if gpu]
    if not gpus or (func is torch.tensor and not isinstance(args[0], Tensor)):
        return None
    if func in _ACROSS_DEVICES:
        return gpu_of(args[0])
    if func in (Tensor.__getitem__, Tensor.__setitem__):
        _refuse_mixed(func, _bound_by_indexing(*args))
        return gpu_of(args[0])
    _refuse_mixed(func, [tensor for tensor in tensors if not _is_number(tensor, func, args, kwargs)])
    return gpus[0]


def _bound_by_indexing(tensor, index, values=None):
    """Return the tensors that must share a device. Indices may be on the CPU, and a slice takes a copy."""
    parts = index if isinstance(index, tuple) else [index]
    indices = [part for part in _tensors(parts) if part.dim()]
    bound = [tensor, *filter(gpu_of, indices)]
    is_slice = not (indices or any(isinstance(part, list) for part in parts))
    if isinstance(values, Tensor) and values.dim() and not is_slice:
        bound.append(values)
    return bound


def _is_number(tensor, func, args, kwargs):
    """Return whether a GPU takes this tensor as a plain number, which it does with a scalar on the CPU."""
    if tensor.dim() or gpu_of(tensor):
        return False
    name = func.__name__
    is_in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
    operands = [*args[is_in_place:], *kwargs.values()]
    return any(tensor is operand for operand in operands)


def _refuse_mixed(func, tensors):
    devices = sorted({str(_device(tensor)) for tensor in tensors})
    if len(devices) > 1:
        found = " and ".join(devices)
        raise RuntimeError(f"Expected all tensors to be on the same device, but {func.__name__} got {found}.")


def _device(tensor):
    return (gpu_of(tensor) or tensor).device


def _tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, tuple | list):
            yield from _tensors(value)
