"""Sequences laid out as one flat list of tokens, so that padding costs only in attention."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_SHORTEST_SHARED_PREFIX = 32
# Sizes are rounded up, because PyTorch compiles a BF16 product anew for each shape.
_WIDTH_STEP = 16
ROW_STEP = 64


@dataclass(frozen=True)
class Block:
    """Sequences that attend in one product. Positions before `start` belong to another block."""

    rows: Tensor  # [sequences, positions] into the flat list; padded with 0, which nothing sees
    start: int


@dataclass(frozen=True)
class Batch:
    tokens: Tensor  # [N]
    positions: Tensor  # [N]
    blocks: list[Block]
    order: Tensor  # [N]: where each token is among the blocks' padded queries
    rows: list[list[int]]  # for each sequence, its tokens' places in the flat list


def _shared_length(group: Sequence[Sequence[int]]) -> int:
    """Stops short of the first difference, so a shared token also has one successor."""
    for length, column in enumerate(zip(*group, strict=False)):
        if len(set(column)) > 1:
            return (
                (length - 1) // _WIDTH_STEP * _WIDTH_STEP if length > _SHORTEST_SHARED_PREFIX else 0
            )
    return 0


def pack(groups: Sequence[Sequence[Sequence[int]]]) -> Batch:
    """A group is sequences of like length. A long prefix that they all share is computed once."""
    tokens: list[int] = []
    positions: list[int] = []
    order: list[int] = []
    blocks: list[Block] = []

    def add_block(sequences: Sequence[Sequence[int]], prefix: list[int]) -> list[list[int]]:
        start, width = len(prefix), max(map(len, sequences))
        width += -width % _WIDTH_STEP
        offset = sum(block.rows[:, block.start :].numel() for block in blocks)
        rows = []
        for sequence in sequences:
            count = len(sequence) - start
            rows.append([*prefix, *range(len(tokens), len(tokens) + count)])
            tokens.extend(sequence[start:])
            positions.extend(range(start, len(sequence)))
            order.extend(range(offset, offset + count))
            offset += width - start
        blocks.append(Block(torch.tensor([row + [0] * (width - len(row)) for row in rows]), start))
        return rows

    all_rows: list[list[int]] = []
    for group in groups:
        shared = _shared_length(group)
        all_rows += add_block(group, add_block([group[0][:shared]], [])[0] if shared else [])

    def padded(values: list[int]) -> Tensor:
        return torch.tensor(values + values[:1] * (-len(values) % ROW_STEP))

    return Batch(padded(tokens), padded(positions), blocks, padded(order), all_rows)


def successors(batch: Batch) -> Tensor:
    """Each token's next token; 0 after a sequence's last."""
    following = torch.zeros_like(batch.tokens)
    for rows in batch.rows:
        following[rows[:-1]] = batch.tokens[rows[1:]]
    return following


def pad_rows(x: Tensor) -> Tensor:
    return torch.nn.functional.pad(x, (0, 0, 0, -len(x) % ROW_STEP))


def gather(x: Tensor, rows: Tensor) -> Tensor:
    """x[rows], with a much faster backward pass than indexing has."""
    return x.index_select(0, rows.flatten()).view(*rows.shape, *x.shape[1:])
