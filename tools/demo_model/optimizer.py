"""Muon for the hidden matrices and Adam for the rest."""

from collections import defaultdict
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

_MUON_RATE = 0.008
_MUON_MOMENTUM = 0.9
_MUON_DECAY = 0.03
_EMBEDDING_RATE = 0.03
_ADAM_RATE = 0.003


@cache
def has_fast_bf16() -> bool:
    """Where the CPU has BF16 products they beat float32; elsewhere they are emulated, slowly."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("bf16"))


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Pushes the singular values of [count, rows, columns] towards 1, by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    x: Tensor = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    x = x.bfloat16() if has_fast_bf16() else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x


class Optimizer:
    def __init__(self, model: nn.Module) -> None:
        parameters = dict(model.named_parameters())
        embedding = parameters.pop("embed.weight")
        self._matrices = {
            name: parameters.pop(name)
            for name, parameter in list(parameters.items())
            if name.endswith(".weight") and parameter.ndim == 2 and min(parameter.shape) >= 32
        }
        self._momenta = {name: torch.zeros_like(matrix) for name, matrix in self._matrices.items()}
        groups: list[dict[str, Any]] = [
            {"params": [embedding]},
            {"params": list(parameters.values())},
        ]
        self._adam = torch.optim.Adam(groups, betas=(0.9, 0.98), fused=True)

    def step(self, rate: float) -> None:
        """`rate` is the schedule's share of the full learning rates."""
        for group, full in zip(self._adam.param_groups, (_EMBEDDING_RATE, _ADAM_RATE), strict=True):
            group["lr"] = rate * full
        self._adam.step()

        by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for name, matrix in self._matrices.items():
            if matrix.grad is not None:
                momentum = self._momenta[name].lerp_(matrix.grad, 1 - _MUON_MOMENTUM)
                lookahead = matrix.grad.lerp(momentum, _MUON_MOMENTUM)
                by_shape[matrix.shape].append((matrix.data, lookahead))
        for (rows, columns), pairs in by_shape.items():
            updates = _orthogonalise(torch.stack([lookahead for _, lookahead in pairs]))
            size = rate * _MUON_RATE
            for (weight, _), update in zip(pairs, updates, strict=True):
                weight.mul_(1 - size * _MUON_DECAY)
                weight.sub_(update, alpha=size * max(1, rows / columns) ** 0.5)

    def state(self) -> dict[str, Any]:
        return {"momenta": self._momenta, "adam": self._adam.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self._momenta = state["momenta"]
        self._adam.load_state_dict(state["adam"])
