"""Attention over a window and compressed entries, with the compressor and the indexer."""

import math
from functools import cache

import torch
from torch import Tensor, nn

from . import config as c
from .batch import Block, gather
from .parts import ForwardContext, Matrix, Norm, inverse_rms
from .rounding import round_cache_row, round_index_vector


@cache
def _frequencies(compressed: bool) -> Tensor:
    pairs = c.ROPE_DIM // 2
    pair = torch.arange(pairs, dtype=torch.float64)
    if not compressed:
        return torch.pow(c.ROPE_THETA, -pair / pairs)

    def pair_that_turns(times: float) -> float:
        return pairs * math.log(c.YARN_POSITIONS / (math.tau * times), c.COMPRESS_ROPE_THETA)

    low = max(math.floor(pair_that_turns(c.YARN_BETA_FAST)), 0)
    high = min(math.ceil(pair_that_turns(c.YARN_BETA_SLOW)), c.ROPE_DIM - 1)
    ramp = ((pair - low) / (high - low)).clamp(0, 1)
    return torch.pow(c.COMPRESS_ROPE_THETA, -pair / pairs) * (1 - ramp + ramp / c.YARN_FACTOR)


def _turns(positions: Tensor, width: int, compressed: bool) -> Tensor:
    """Complex [positions, width / 2]; 1 for the pairs that do not rotate."""
    angles = (positions[:, None] * _frequencies(compressed)).float()
    angles = nn.functional.pad(angles, ((width - c.ROPE_DIM) // 2, 0))
    return torch.complex(angles.cos(), angles.sin())


def _rotate(x: Tensor, turns: Tensor) -> Tensor:
    pairs = torch.view_as_complex(torch.unflatten(x.float(), -1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2)


@cache
def _hadamard() -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < c.INDEX_DIM:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(c.INDEX_DIM)


def _mask(visible: Tensor) -> Tensor:
    return torch.where(visible, 0.0, -math.inf)


class Compressor(nn.Module):
    def __init__(self, ratio: int, width: int) -> None:
        super().__init__()
        self.ratio, self.width = ratio, width
        self.overlaps = ratio == 4
        projected = 2 * width if self.overlaps else width
        self.wkv = Matrix(projected, c.HIDDEN)
        self.wgate = Matrix(projected, c.HIDDEN)
        self.ape = nn.Parameter(torch.zeros(ratio, projected))
        self.norm = Norm(width)

    def forward(self, x: Tensor, block: Block) -> Tensor:
        """The block's finished entries, rotated and not rounded: [sequences, entries, width]."""
        count = block.rows.shape[1] // self.ratio
        groups = gather(x, block.rows[:, : count * self.ratio].view(-1, count, self.ratio))
        values, logits = self.wkv(groups), self.wgate(groups) + self.ape
        if self.overlaps:
            values, logits = self._overlap(values, 0.0), self._overlap(logits, -math.inf)
        pooled = (logits.softmax(2) * values).sum(2)
        turns = _turns(torch.arange(count) * self.ratio, self.width, compressed=True)
        return _rotate(self.norm(pooled), turns)

    @staticmethod
    def _overlap(slots: Tensor, absent: float) -> Tensor:
        """Each group's second halves, joined by the first halves of the group before it."""
        first, second = slots.chunk(2, -1)
        return torch.cat((nn.functional.pad(first, (0, 0, 0, 0, 1, -1), value=absent), second), 2)


class Indexer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.wq_b = Matrix(c.INDEX_HEADS * c.INDEX_DIM, c.Q_RANK)
        self.weights_proj = Matrix(c.INDEX_HEADS, c.HIDDEN)
        self.compressor = Compressor(4, c.INDEX_DIM)

    def forward(self, x: Tensor, latent: Tensor, block: Block, run: ForwardContext) -> Tensor:
        """Scores [sequences, queries, entries]."""
        rows = block.rows[:, block.start :]
        turns = _turns(torch.arange(block.start, block.rows.shape[1]), c.INDEX_DIM, True)
        queries = self.wq_b(gather(latent, rows)).unflatten(-1, (c.INDEX_HEADS, c.INDEX_DIM))
        queries, keys = _rotate(queries, turns[:, None]), self.compressor(x, block)
        if run.round_caches:
            queries = round_index_vector(queries @ _hadamard())
            keys = round_index_vector(keys @ _hadamard())
        matches = (queries.flatten(1, 2) @ keys.mT).relu().unflatten(1, (-1, c.INDEX_HEADS))
        weights = self.weights_proj(gather(x, rows)) / math.sqrt(c.INDEX_DIM * c.INDEX_HEADS)
        scores: Tensor = (weights[..., None] * matches).sum(2)
        return scores


def _indexer_loss(scores: Tensor, logits: Tensor, visible: Tensor) -> Tensor:
    """Teaches the scores the weights that attention would give if it saw every entry.

    `logits` is [sequences, queries, heads, rows], masked, with the entries last.
    """
    choosing = visible.sum(-1) > c.INDEX_TOPK
    scores, visible = scores[:, choosing], visible[choosing]
    wanted = logits.detach()[:, choosing].softmax(-1)[..., -scores.shape[-1] :].sum(2)
    wanted = wanted / wanted.sum(-1, keepdim=True).clamp_min(1e-9)
    return -(wanted * scores.log_softmax(-1).where(visible, 0.0)).sum(-1).mean()


class Attention(nn.Module):
    def __init__(self, ratio: int) -> None:
        super().__init__()
        self.ratio = ratio
        self.wq_a = Matrix(c.Q_RANK, c.HIDDEN)
        self.q_norm = Norm(c.Q_RANK)
        self.wq_b = Matrix(c.HEADS * c.HEAD_DIM, c.Q_RANK)
        self.wkv = Matrix(c.HEAD_DIM, c.HIDDEN)
        self.kv_norm = Norm(c.HEAD_DIM)
        self.attn_sink = nn.Parameter(torch.zeros(c.HEADS))
        self.wo_a = Matrix(c.GROUPS * c.GROUP_RANK, c.HEADS * c.HEAD_DIM // c.GROUPS)
        self.wo_b = Matrix(c.HIDDEN, c.GROUPS * c.GROUP_RANK, gain=0.3)
        if ratio:
            self.compressor = Compressor(ratio, c.HEAD_DIM)
        if ratio == 4:
            self.indexer = Indexer()

    def forward(self, x: Tensor, run: ForwardContext) -> Tensor:
        turns = _turns(run.batch.positions, c.HEAD_DIM, compressed=self.ratio > 0)
        latent = self.q_norm(self.wq_a(x))
        q = self.wq_b(latent).float().unflatten(-1, (c.HEADS, c.HEAD_DIM))
        q = _rotate(q * (inverse_rms(q) / math.sqrt(c.HEAD_DIM)), turns[:, None])
        kv = _rotate(self.kv_norm(self.wkv(x)), turns)
        if run.round_caches:
            kv = round_cache_row(kv)

        padded = [self._attend(x, latent, q, kv, block, run) for block in run.batch.blocks]
        heads = _rotate(gather(torch.cat(padded), run.batch.order), turns.conj()[:, None])
        groups = heads.view(len(x), c.GROUPS, -1).transpose(0, 1)
        reduced = groups @ self.wo_a.weight.view(c.GROUPS, c.GROUP_RANK, -1).mT
        output: Tensor = self.wo_b(reduced.transpose(0, 1).flatten(1))
        return output

    def _attend(
        self, x: Tensor, latent: Tensor, q: Tensor, kv: Tensor, block: Block, run: ForwardContext
    ) -> Tensor:
        """[sequences * queries, heads, head dim]. Rows are the sink, the window, the entries."""
        sequences, length = block.rows.shape
        count = length // self.ratio if self.ratio else 0
        position = torch.arange(block.start, length)[:, None]
        age = position - torch.arange(length)
        finished = (torch.arange(count) + 1) * self.ratio <= position + 1
        visible = torch.cat(((age >= 0) & (age < c.WINDOW), finished), -1)
        sink = self.attn_sink[:, None].expand(len(position), -1, -1)
        bias = torch.cat((sink, _mask(visible)[:, None].expand(-1, c.HEADS, -1)), -1)

        parts = [kv.new_zeros(sequences, 1, c.HEAD_DIM), gather(kv, block.rows)]
        if count:
            entries = self.compressor(x, block)
            parts.append(round_cache_row(entries) if run.round_caches else entries)
        rows = torch.cat(parts, 1)
        queries = gather(q, block.rows[:, block.start :]).flatten(1, 2)
        logits = torch.unflatten(queries @ rows.mT, 1, (-1, c.HEADS)) + bias

        if self.ratio == 4 and run.use_indexer and count > c.INDEX_TOPK:
            # Detached, so that the indexer follows the trunk and does not pull on it.
            scores = self.indexer(x.detach(), latent.detach(), block, run) + _mask(finished)
            if self.training:
                run.indexer_losses.append(_indexer_loss(scores, logits, finished))
            chosen = torch.zeros_like(scores, dtype=torch.bool)
            chosen.scatter_(-1, run.top_k(scores, c.INDEX_TOPK), True)
            logits = logits + nn.functional.pad(_mask(chosen), (1 + length, 0))[:, :, None]
        return (logits.softmax(-1).flatten(1, 2) @ rows).view(-1, c.HEADS, c.HEAD_DIM)
