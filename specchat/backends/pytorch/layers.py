"""Faster stand-ins for a loaded model's linear layers and norms."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional

Kernel: TypeAlias = Callable[[Tensor, Tensor, Tensor | None], Tensor]

_TIMED_WIDTHS = (1, 2, 3, 4, 8, 16, 32)
_WIDEST_INT8 = 32  # Beyond this many rows, widening the weights first is quicker.


def pick_kernels(module: nn.Module) -> None:
    """Time PyTorch's ways to multiply by these weights on a processor, and use the fastest.

    The default can take twice as long as weights that are packed once for oneDNN, and twice as
    long for four rows as for three, where drafts live.
    """
    if not _has_onednn(next(module.parameters()).dtype) or not (linears := _called_linears(module)):
        return
    # Each timing takes another matrix of the commonest large shape, so that none is in the cache.
    shapes = [layer.weight.shape for layer in linears]
    shape = max(set(shapes), key=lambda shape: (shapes.count(shape) > 1, shape.numel(), shape[0]))
    plain: list[Tensor] = [layer.weight for layer in linears if layer.weight.shape == shape][:8]

    def seconds(kernel: Kernel, weights: list[Tensor], width: int) -> float:
        rows, times = plain[0].new_ones(width, shape[1]), []
        for weight in weights:
            started = time.perf_counter()
            kernel(rows, weight, None)
            times.append(time.perf_counter() - started)
        return min(times)

    packed = [_packed(weight) for weight in plain]
    packed_s, plain_s = seconds(_onednn, packed, 1), seconds(functional.linear, plain, 1)
    if packed_s < plain_s:
        pack(module, linears)
        return
    kernels: list[Kernel] = [functional.linear]  # By number of rows.
    for width in _TIMED_WIDTHS:
        default, other = (seconds(kernel, plain, width) for kernel in (functional.linear, _onednn))
        faster = _onednn if other < 0.92 * default else functional.linear
        kernels += [faster] * (width + 1 - len(kernels))
    for layer in linears:
        layer.forward = partial(_linear, kernels, layer.weight, layer.bias)


def pack(module: nn.Module, linears: list[Any]) -> None:
    """Each layer keeps only its packed weights, and a placeholder with their shape and type."""
    for layer in linears:
        weight = layer.weight
        layer.forward = partial(_onednn, weight=_packed(weight), bias=layer.bias)
        layer.weight = nn.Parameter(weight.new_full((), torch.nan).expand_as(weight), False)
    for parameter in module.parameters():  # Or the model's file would stay mapped beside them.
        if parameter.is_contiguous():
            parameter.data = parameter.data.clone()


def quantise(module: nn.Module) -> None:
    """Round linear layers to 8 bits, with a scale for each output."""
    called = set(_called_linears(module))
    for parent, name, layer in list(_layers(module)):
        if layer in called and layer.in_features % 32 == 0:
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
        self.rounded, self.bias = nn.Parameter(rounded, requires_grad=False), layer.bias
        # Some architectures cast their input to the type of this.
        self.register_buffer("weight", layer.weight.new_empty(0))

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        if 0 < len(rows) <= _WIDEST_INT8:  # The kernel is vectorised for bfloat16 only.
            y = torch._weight_int8pack_mm(rows.bfloat16().contiguous(), self.rounded, self._scales)
        else:
            y = functional.linear(rows, self.rounded.to(x.dtype)) * self._scales
        y = y.to(x.dtype).reshape(*x.shape[:-1], len(self.rounded))
        return y if self.bias is None else y + self.bias


def _norm(fused: Callable[[Tensor], Tensor], dtype: torch.dtype, x: Tensor) -> Tensor:
    return fused(x if x.dtype == dtype else x.to(dtype))


def _linear(kernels: list[Kernel], weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    rows = x.numel() // x.shape[-1]
    return (kernels[rows] if rows < len(kernels) else functional.linear)(x, weight, bias)


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    y: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return y


def _packed(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, 4)
    return packed


def _has_onednn(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    halved = dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return dtype == torch.float32 or bool(halved)


def _called_linears(module: nn.Module) -> list[Any]:
    """Some architectures read a layer's weights themselves, and never call it."""
    called: dict[nn.Module, None] = {}
    hooks = [
        layer.register_forward_pre_hook(lambda layer, _: called.update({layer: None}))
        for _, _, layer in _layers(module)
        if type(layer) is nn.Linear
    ]
    with torch.inference_mode():
        module(torch.arange(2)[None], use_cache=False)
    for hook in hooks:
        hook.remove()
    return list(called)


def _layers(module: nn.Module) -> Iterator[tuple[nn.Module, str, Any]]:
    for parent in module.modules():
        for name, layer in parent.named_children():
            yield parent, name, layer
