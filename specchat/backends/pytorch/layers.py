"""Faster stand-ins for a loaded model's linear layers and norms."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

Kernel: TypeAlias = Callable[[Tensor, Tensor, Tensor | None], Tensor]

_TIMED_WIDTHS = (1, 2, 3, 4, 8, 16, 32)
_WIDEST_INT8 = 32  # Beyond this many rows, widening the weights first is quicker.


def pick_kernels(module: nn.Module) -> None:
    """Time PyTorch's two float32 matrix libraries on these weights, and use the faster.

    The default one can take twice as long for four rows as for three, and drafts live there.
    """
    linears = [layer for _, _, layer in _layers(module) if type(layer) is nn.Linear]
    if not (linears and torch.backends.mkldnn.is_available()):
        return
    # Each timing takes another matrix of the commonest large shape, so that none is in the cache.
    shapes = [layer.weight.shape for layer in linears]
    shape = max(set(shapes), key=lambda shape: (shapes.count(shape) > 1, shape.numel(), shape[0]))
    weights = cycle([layer.weight for layer in linears if layer.weight.shape == shape])

    def seconds(kernel: Kernel, rows: Tensor) -> float:
        weight, started = next(weights), time.perf_counter()
        kernel(rows, weight, None)
        return time.perf_counter() - started

    kernels: list[Kernel] = [functional.linear]  # By number of rows.
    for width in _TIMED_WIDTHS:
        rows = torch.ones(width, shape[1])
        times = [(seconds(functional.linear, rows), seconds(_onednn, rows)) for _ in range(5)]
        default, other = map(min, zip(*times, strict=True))
        faster = _onednn if other < 0.92 * default else functional.linear
        kernels += [faster] * (width + 1 - len(kernels))
    for layer in linears:
        layer.forward = partial(_linear, kernels, layer.weight, layer.bias)  # type: ignore[method-assign]


def quantise(module: nn.Module) -> None:
    """Round linear layers to 8 bits, with a scale for each output."""
    for parent, name, layer in list(_layers(module)):
        if type(layer) is nn.Linear and layer.in_features % 32 == 0:
            setattr(parent, name, _Int8Linear(layer))


def fuse_norms(module: nn.Module) -> None:
    """Replace the half-dozen kernels of each RMS norm by PyTorch's one, where they agree."""
    agrees: dict[type, bool] = {}
    for _, _, layer in _layers(module):
        kind, epsilon = type(layer), getattr(layer, "variance_epsilon", None)
        weight = getattr(layer, "weight", None)
        if kind.__name__.endswith("RMSNorm") and epsilon and weight is not None:
            fused = partial(
                functional.rms_norm, normalized_shape=weight.shape, weight=weight, eps=epsilon
            )
            if kind not in agrees:
                probe = torch.linspace(-1, 2, len(weight)).to(weight)
                agrees[kind] = "Gated" not in kind.__name__ and torch.allclose(
                    layer(probe), fused(probe), rtol=0.02, atol=1e-6
                )
            if agrees[kind]:
                layer.forward = partial(_norm, fused, weight.dtype)


class _Int8Linear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        weight = layer.weight.float()
        self._scales = (weight.abs().amax(1) / 127).clamp(min=1e-12).bfloat16()
        rounded = (weight / self._scales[:, None]).round_().clamp_(-127, 127).to(torch.int8)
        self.weight, self.bias = nn.Parameter(rounded, requires_grad=False), layer.bias

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        if 0 < len(rows) <= _WIDEST_INT8:  # The kernel is vectorised for bfloat16 only.
            y = torch._weight_int8pack_mm(rows.bfloat16().contiguous(), self.weight, self._scales)
        else:
            y = functional.linear(rows, self.weight.to(x.dtype)) * self._scales
        y = y.to(x.dtype).reshape(*x.shape[:-1], len(self.weight))
        return y if self.bias is None else y + self.bias


def _norm(fused: Callable[[Tensor], Tensor], dtype: torch.dtype, x: Tensor) -> Tensor:
    return fused(x if x.dtype == dtype else x.to(dtype))


def _linear(kernels: list[Kernel], weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    rows = x.numel() // x.shape[-1]
    return (kernels[rows] if rows < len(kernels) else functional.linear)(x, weight, bias)


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    y: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return y


def _layers(module: nn.Module) -> Iterator[tuple[nn.Module, str, Any]]:
    for parent in module.modules():
        for name, layer in parent.named_children():
            yield parent, name, layer
