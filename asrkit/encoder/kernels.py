"""Faster linear and convolution layers for inference on x86 processors.

oneDNN rearranges a layer's weights at each call, which for a word or a sentence costs as much as multiplying by them.
These layers do so once, through the operators that torch's own compiler emits. One utterance then runs nearly as fast
as a large batch, so nothing is padded, and no result depends on another utterance.
"""

import platform

import torch
from torch import nn

_onednn = torch.ops.mkldnn


def has_onednn() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64") and torch.backends.mkldnn.is_available()


def has_native_bfloat16() -> bool:
    """Other processors emulate bfloat16, more slowly than they run float32."""
    return has_onednn() and torch.cpu._is_avx512_bf16_supported()


class PackedLinear(nn.Module):
    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.packed = _onednn._reorder_linear_weight(layer.weight.detach().to(dtype))
        self.bias = None if layer.bias is None else layer.bias.detach().to(dtype, copy=True)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return _onednn._linear_pointwise(frames.to(self.packed.dtype), self.packed, self.bias, "none", [], "")


class PackedConvolution(nn.Module):
    """A Conv1d, run as a two-dimensional convolution with the channels last in memory."""

    def __init__(self, layer: nn.Conv1d, dtype: torch.dtype) -> None:
        super().__init__()
        if layer.in_channels == 1:
            dtype = torch.float32  # Eight bits of a waveform would bury its weak high frequencies.
        self.kernel_size, self.padding = layer.kernel_size, int(layer.padding[0])
        self.geometry = [0, 0], [1, layer.stride[0]], [1, layer.dilation[0]], layer.groups
        weight = layer.weight.detach().to(dtype)[:, :, None]
        typical_input = [1, layer.in_channels, 1, 400]
        self.packed = _onednn._reorder_convolution_weight(weight, *self.geometry, typical_input)
        self.bias = None if layer.bias is None else layer.bias.detach().to(dtype, copy=True)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        if self.padding:  # oneDNN's own padding is many times slower when it is longer than the input.
            frames = nn.functional.pad(frames, (self.padding, self.padding))
        image = frames[:, :, None].to(self.packed.dtype, memory_format=torch.channels_last)
        return _onednn._convolution_pointwise(image, self.packed, self.bias, *self.geometry, "none", [], "")[:, :, 0]


class ChannelsLastGroupNorm(nn.Module):
    """In four dimensions, torch normalises a convolution's output without transposing it first."""

    def __init__(self, layer: nn.GroupNorm) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return self.layer(frames[:, :, None])[:, :, 0]


def pack_layers(model: nn.Module, dtype: torch.dtype) -> None:
    """Replace the model's linear and convolution layers, in place."""
    for name, child in model.named_children():
        if isinstance(child, nn.Linear):
            setattr(model, name, PackedLinear(child, dtype))
        elif isinstance(child, nn.Conv1d):
            setattr(model, name, PackedConvolution(child, dtype))
        elif isinstance(child, nn.GroupNorm):
            setattr(model, name, ChannelsLastGroupNorm(child))
        elif type(child).__name__ != "WavLMAttention":  # It reads its layers' weights without calling them.
            pack_layers(child, dtype)
