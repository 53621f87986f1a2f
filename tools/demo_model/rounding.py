"""FP8 and FP4 as the checkpoint and the caches hold them."""

import re

import torch
from torch import Tensor

from .config import ROPE_DIM

_FP8_MAX = 448.0
_FP4_GRID = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_FP8_TILE = 128
_FP4_BLOCK = 32
_SCALE_BIAS = 127

_FP4_NAME = re.compile(r"\.experts\.\d+\.w\d\.weight$")
_FP8_NAME = re.compile(r"(wq_[ab]|attn\.wkv|wo_[ab]|shared_experts\.w\d|\.[eh]_proj)\.weight$")


def _power_of_two_above(x: Tensor) -> Tensor:
    """Adding a full mantissa carries into the exponent, unless x is a power of two."""
    return ((x.view(torch.int32) + 0x007FFFFF) & 0x7F800000).view(torch.float32)


def _to_fp8(blocks: Tensor, dims: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    scale = _power_of_two_above(blocks.abs().amax(dims, keepdim=True).clamp_min(1e-4) / _FP8_MAX)
    return (blocks / scale).to(torch.float8_e4m3fn), scale


def _to_fp4(x: Tensor) -> tuple[Tensor, Tensor]:
    """Grid values [..., blocks, 32] and their scales [..., blocks, 1]."""
    blocks = torch.unflatten(x, -1, (-1, _FP4_BLOCK))
    largest = blocks.abs().amax(-1, keepdim=True)
    scale = _power_of_two_above((largest / _FP4_GRID[-1]).clamp_min(2.0**-126))
    scaled = blocks / scale
    # The grid's spacing is half the value's leading power of two, and never under 0.5.
    spacing = (scaled.view(torch.int32) & 0x7F800000).view(torch.float32).clamp_min_(1).mul_(0.5)
    return scaled.div_(spacing).round_().mul_(spacing), scale


def _fp8_tiles(weight: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns = (size // _FP8_TILE for size in weight.shape)
    return _to_fp8(weight.view(rows, _FP8_TILE, columns, _FP8_TILE), (1, 3))


def _straight_through(x: Tensor, rounded: Tensor) -> Tensor:
    return rounded + (x - x.detach())


def round_cache_row(x: Tensor) -> Tensor:
    """FP8 in blocks of 64, sparing the rotary dims."""
    plain, rotary = x.detach().tensor_split([-ROPE_DIM], -1)
    values, scale = _to_fp8(torch.unflatten(plain, -1, (-1, 64)), (-1,))
    return _straight_through(x, torch.cat(((values.float() * scale).flatten(-2), rotary), -1))


def round_index_vector(x: Tensor) -> Tensor:
    values, scale = _to_fp4(x.detach().float())
    return _straight_through(x, (values * scale).flatten(-2))


def round_weight(name: str, weight: Tensor) -> Tensor:
    """The float32 values that the checkpoint will hold for this tensor."""
    if _FP4_NAME.search(name):
        values, scale = _to_fp4(weight)
    elif _FP8_NAME.search(name):
        values, scale = _fp8_tiles(weight)
    else:
        return weight.bfloat16().float() if name.endswith(".weight") else weight
    return (values.float() * scale).view_as(weight)


def _scale_name(name: str) -> str:
    return name.removesuffix("weight") + "scale"


def _scale_bytes(scale: Tensor) -> Tensor:
    return (scale.view(torch.int32) >> 23).to(torch.uint8).view(torch.float8_e8m0fnu)


def encode(name: str, weight: Tensor) -> dict[str, Tensor]:
    """The checkpoint's tensors for one of the model's."""
    if _FP4_NAME.search(name):
        values, scale = _to_fp4(weight)
        codes = torch.bucketize(values.abs(), torch.tensor(_FP4_GRID)) + 8 * (values < 0)
        codes = codes.flatten(-2).to(torch.uint8)
        packed = (codes[:, 0::2] | codes[:, 1::2] << 4).view(torch.int8)
        return {name: packed, _scale_name(name): _scale_bytes(scale[..., 0])}
    if _FP8_NAME.search(name):
        values, scale = _fp8_tiles(weight)
        return {name: values.view_as(weight), _scale_name(name): _scale_bytes(scale[:, 0, :, 0])}
    return {name: weight.bfloat16() if name.endswith(".weight") else weight}


def decode(name: str, tensors: dict[str, Tensor]) -> Tensor:
    """The inverse of `encode`."""
    stored = tensors[name]
    if stored.dtype not in (torch.int8, torch.float8_e4m3fn):
        return stored.float() if stored.is_floating_point() else stored
    scale = torch.exp2(tensors[_scale_name(name)].view(torch.uint8).float() - _SCALE_BIAS)
    if stored.dtype == torch.float8_e4m3fn:
        return stored.float() * torch.kron(scale, torch.ones(_FP8_TILE, _FP8_TILE))
    packed = stored.view(torch.uint8).long()
    codes = torch.stack((packed & 15, packed >> 4), -1).flatten(-2)
    grid = torch.tensor(_FP4_GRID)
    return torch.cat((grid, -grid))[codes] * scale.repeat_interleave(_FP4_BLOCK, 1)
