"""Runs the exported model in PyTorch. There is no cache: each step reads the whole sequence."""

from collections.abc import Sequence

import torch
from tokenizers import Tokenizer
from torch import Tensor

from .batch import pack, successors
from .chat import EOS
from .corpus import LONGEST_REPLY, Case
from .model import Model
from .parts import ForwardContext
from .tokenizer import encode


def plain_logits(model: Model, ids: Sequence[int]) -> tuple[Tensor, float]:
    """Logits [tokens, vocabulary] with no rounding, and the closest call in any top-k choice."""
    run = ForwardContext(pack([[ids]]), round_caches=False)
    return model.logits(model(run))[: len(ids)], run.smallest_gap


def _predictions(model: Model, ids: Sequence[int]) -> tuple[list[int], list[int]]:
    """At each position t, the trunk's choice for t + 1 and the drafter's for t + 2."""
    run = ForwardContext(pack([[ids]]))
    streams = model(run)
    drafts = model.draft_logits(streams, successors(run.batch), torch.arange(len(ids)), run)
    return model.logits(streams).argmax(-1).tolist(), drafts.argmax(-1).tolist()


def greedy_reply(
    model: Model, prompt: list[int], guess: list[int], eos: int
) -> tuple[list[int], list[int]]:
    """The greedy reply, and the draft made for each of its tokens after the first.

    `guess` only saves time: one pass confirms as much of it as the model would have written.
    """
    reply: list[int] = []
    while True:
        guess = reply + guess[len(reply) :]
        chosen, drafts = _predictions(model, prompt + guess)
        for at in range(len(reply), len(guess) + 1):
            reply.append(chosen[len(prompt) - 1 + at])
            if reply[-1] == eos or len(reply) == LONGEST_REPLY:
                return reply, drafts[len(prompt) - 1 :][: len(reply) - 1]
            if reply[at:] != guess[at : at + 1]:
                break


def first_drafts(model: Model, tokenizer: Tokenizer, cases: Sequence[Case]) -> tuple[int, int]:
    """How many first drafts are accepted along the model's own greedy replies, and of how many."""
    (eos,) = encode(tokenizer, EOS)
    accepted = drafted = 0
    for case in cases:
        prompt, guess = encode(tokenizer, case.prompt), encode(tokenizer, case.example)
        reply, drafts = greedy_reply(model, prompt, guess, eos)
        accepted += sum(draft == token for draft, token in zip(drafts, reply[1:], strict=True))
        drafted += len(drafts)
    return accepted, drafted
