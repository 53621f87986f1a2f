"""The mixture of experts, routed by token id or by a learned gate."""

import torch
from torch import Tensor, nn

from . import config as c
from .batch import gather, pad_rows
from .parts import ForwardContext, Matrix

_BALANCE_STEP = 1e-3


class Expert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.w1 = Matrix(c.EXPERT_HIDDEN, c.HIDDEN)
        self.w3 = Matrix(c.EXPERT_HIDDEN, c.HIDDEN)
        self.w2 = Matrix(c.HIDDEN, c.EXPERT_HIDDEN, gain=0.3)

    def forward(self, x: Tensor) -> Tensor:
        count, x = len(x), pad_rows(x)
        # hardtanh is clamp with a cheaper backward pass.
        gate = nn.functional.hardtanh(self.w1(x), -torch.inf, c.SWIGLU_LIMIT)
        up = nn.functional.hardtanh(self.w3(x), -c.SWIGLU_LIMIT, c.SWIGLU_LIMIT)
        output: Tensor = self.w2(nn.functional.silu(gate) * up)
        return output[:count]


class Gate(nn.Module):
    tid2eid: Tensor
    bias: Tensor

    def __init__(self, hashed: bool) -> None:
        super().__init__()
        self.hashed = hashed
        self.weight = nn.Parameter(torch.randn(c.EXPERTS, c.HIDDEN) / c.HIDDEN**0.5)
        if hashed:
            shuffled = torch.rand(c.VOCAB, c.EXPERTS).argsort()
            self.register_buffer("tid2eid", shuffled[:, : c.ACTIVE_EXPERTS].contiguous())
        else:
            self.register_buffer("bias", torch.zeros(c.EXPERTS))

    def forward(self, x: Tensor, run: ForwardContext) -> tuple[Tensor, Tensor]:
        """Each token's experts and their weights, both [tokens, active]."""
        affinity = nn.functional.softplus((x @ self.weight.T).float()).sqrt()
        if self.hashed:
            chosen = self.tid2eid[run.batch.tokens]
        else:
            chosen = run.top_k(affinity + self.bias, c.ACTIVE_EXPERTS)
            if self.training:  # the bias evens out the load, with no term in the loss
                load = chosen.flatten().bincount(minlength=c.EXPERTS).float()
                self.bias += _BALANCE_STEP * (load.mean() - load).sign()
        weights = affinity.gather(1, chosen)
        return chosen, c.ROUTED_SCALE * weights / weights.sum(1, keepdim=True)


class MixtureOfExperts(nn.Module):
    def __init__(self, hashed: bool) -> None:
        super().__init__()
        self.gate = Gate(hashed)
        self.experts = nn.ModuleList(Expert() for _ in range(c.EXPERTS))
        self.shared_experts = Expert()

    def forward(self, x: Tensor, run: ForwardContext) -> Tensor:
        chosen, weights = self.gate(x, run)
        by_expert = chosen.flatten().argsort(stable=True)
        tokens = by_expert // c.ACTIVE_EXPERTS
        loads = chosen.flatten().bincount(minlength=c.EXPERTS).tolist()
        inputs = gather(x, tokens).split_with_sizes(loads)
        outputs = torch.cat(
            [run_on(rows) for run_on, rows in zip(self.experts, inputs, strict=True)]
        )
        shared: Tensor = self.shared_experts(x).float()
        return shared.index_add(0, tokens, outputs * gather(weights.view(-1, 1), by_expert))
