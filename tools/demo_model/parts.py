"""What all parts of the model share: a pass's settings, matrices and norms."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from .batch import Batch
from .config import NORM_EPS, SINKHORN_ITERATIONS


@dataclass
class ForwardContext:
    """One forward pass: its input, how it computes, and what it reports besides its result."""

    batch: Batch
    round_caches: bool = True
    use_indexer: bool = True  # if not, every compressed entry is attended to
    sinkhorn_iterations: int = SINKHORN_ITERATIONS
    indexer_losses: list[Tensor] = field(default_factory=list)
    smallest_gap: float = math.inf  # between a chosen and a rejected score, in any top-k

    def top_k(self, scores: Tensor, k: int) -> Tensor:
        best, indices = scores.detach().topk(k + 1)
        gaps = (best[..., k - 1] - best[..., k]).nan_to_num(math.inf)
        self.smallest_gap = min(self.smallest_gap, float(gaps.min()))
        return indices[..., :k]


class Matrix(nn.Module):
    def __init__(self, outputs: int, inputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) * gain / math.sqrt(inputs))

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight)


def inverse_rms(x: Tensor) -> Tensor:
    mean_square = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square() / x.shape[-1]
    return torch.rsqrt(mean_square + NORM_EPS)


class Norm(nn.Module):
    def __init__(self, width: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((width,), gain))

    def forward(self, x: Tensor) -> Tensor:
        x = x.float()
        return x * inverse_rms(x) * self.weight
