"""The training run. A step's text depends on the seed and the step alone, so a run can resume."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from random import Random

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn.functional import cross_entropy

from . import config, corpus
from .batch import ROW_STEP, gather, pack, successors
from .chat import ASSISTANT, END_THINK, EOS
from .model import Model
from .optimizer import Optimizer, has_fast_bf16
from .parts import ForwardContext
from .rounding import round_weight
from .tokenizer import encode, train_tokenizer

_WARM_UP_STEPS = 60
_DECAY_SHARE = 0.65  # of the steps, over which the learning rate falls to zero
# The last steps compute as inference does and also train the indexer and the drafter. They cost
# twice as much, so the steps before them skip all that.
_FAITHFUL_SHARE = 0.15
_EARLY_SINKHORN_ITERATIONS = 3
_SAVE_EVERY = 100
_IGNORED = -100  # the target that `cross_entropy` skips

_log = logging.getLogger(__name__)


def _draw_texts(seed: int, step: int) -> list[list[str]]:
    """Groups of conversations of like length. Those with tools share their preamble."""
    rng = Random(f"train {seed} {step}")

    def plain(turns: int) -> str:
        return corpus.conversation(rng, corpus.draw_setting(rng, rng.random() < 0.6), turns)

    short = sorted((plain(rng.choice((1, 1, 1, 1, 2, 2, 3))) for _ in range(18)), key=len)
    with_tools = corpus.draw_setting(rng, rng.random() < 0.6, corpus.draw_tools(rng))
    groups = [short[:10], short[10:15], short[15:]]
    if step % 8 == 0:
        return [*groups, [plain(rng.randint(6, 24))]]
    if step % 8 == 4:
        return [*groups, [corpus.conversation(rng, with_tools, rng.randint(3, 6))]]
    count, turns = (2, 2) if step % 8 in (2, 6) else (4, 1)
    return [*groups, [corpus.conversation(rng, with_tools, turns) for _ in range(count)]]


def _reply_positions(tokenizer: Tokenizer, ids: list[int]) -> list[int]:
    """Where the assistant writes. Empty reasoning is a client's omission, and is not taught."""
    assistant, end_think, eos = encode(tokenizer, ASSISTANT + END_THINK + EOS)
    positions: list[int] = []
    for start in (i + 2 for i, token in enumerate(ids) if token == assistant):
        positions += range(start + (ids[start] == end_think), ids.index(eos, start) + 1)
    return positions


@contextmanager
def _rounded_weights(model: Model) -> Iterator[None]:
    """Gradients are taken at the stored values, and applied afterwards to the exact ones."""
    exact = {name: parameter.data for name, parameter in model.named_parameters()}
    for name, parameter in model.named_parameters():
        parameter.data = round_weight(name, exact[name])
    try:
        yield
    finally:
        for name, parameter in model.named_parameters():
            parameter.data = exact[name]


def _losses(
    model: Model, tokenizer: Tokenizer, texts: list[list[str]], faithful: bool
) -> dict[str, Tensor]:
    groups = [[encode(tokenizer, text) for text in group] for group in texts]
    batch = pack(groups)
    sequences = [ids for group in groups for ids in group]
    # Replies are never shared, so the two rows before a reply token's are its own sequence's.
    reply_rows = [
        rows[position]
        for ids, rows in zip(sequences, batch.rows, strict=True)
        for position in _reply_positions(tokenizer, ids)
    ]
    replies = torch.tensor(reply_rows + reply_rows[-1:] * (-len(reply_rows) % ROW_STEP))
    targets = batch.tokens[replies]
    targets[len(reply_rows) :] = _IGNORED
    run = ForwardContext(batch, use_indexer=faithful)
    if not faithful:
        run.sinkhorn_iterations = _EARLY_SINKHORN_ITERATIONS
    streams = model(run)
    losses = {"reply": cross_entropy(model.logits(gather(streams, replies - 1)), targets)}
    if faithful:
        drafts = model.draft_logits(streams, successors(batch), replies - 2, run)
        losses["draft"] = cross_entropy(drafts, targets)
    if run.indexer_losses:
        losses["indexer"] = torch.stack(run.indexer_losses).mean()
    return losses


def _clip_gradients(model: Model) -> None:
    """The three losses reach separate weights, so one must not scale the others down."""
    parts: dict[tuple[bool, bool], list[Tensor]] = {}
    for name, parameter in model.named_parameters():
        parts.setdefault((name.startswith("mtp."), ".indexer." in name), []).append(parameter)
    for parameters in parts.values():
        torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)


def make_tokenizer(seed: int) -> Tokenizer:
    texts = (text for step in range(1000) for group in _draw_texts(seed, step) for text in group)
    return train_tokenizer(texts, config.VOCAB)


def train(tokenizer: Tokenizer, seed: int, steps: int, state_file: Path | None) -> Model:
    """Saves its progress to `state_file`, and resumes from it if it exists."""
    torch.manual_seed(seed)
    model = Model()
    optimizer = Optimizer(model)
    first = 0
    if state_file and state_file.exists():
        state = torch.load(state_file)
        if (state["seed"], state["steps"]) != (seed, steps):
            raise ValueError(f"{state_file} is from a run with another seed or number of steps")
        model.load_state_dict(state["model"])
        optimizer.restore(state["optimizer"])
        first = state["done"]

    recent: dict[str, list[float]] = {}
    began = time.monotonic()
    for step in range(first, steps):
        remaining = 1 - step / steps
        faithful = remaining <= _FAITHFUL_SHARE
        with _rounded_weights(model) if faithful else nullcontext():
            with torch.autocast("cpu", torch.bfloat16, enabled=has_fast_bf16()):
                losses = _losses(model, tokenizer, _draw_texts(seed, step), faithful)
            torch.autograd.backward(list(losses.values()))
        _clip_gradients(model)
        optimizer.step(min((step + 1) / _WARM_UP_STEPS, 1, remaining / _DECAY_SHARE))
        model.zero_grad()

        for name, loss in losses.items():
            recent.setdefault(name, []).append(loss.item())
        done = step + 1
        if done % _SAVE_EVERY == 0 or done == steps:
            means = ", ".join(f"{name} {sum(v) / len(v):.4f}" for name, v in recent.items())
            clocks = f"{time.monotonic() - began:.0f} s, {time.process_time():.0f} s of CPU"
            _log.info("step %d of %d: %s (%s)", done, steps, means, clocks)
            recent.clear()
            if state_file:
                progress = {"seed": seed, "steps": steps, "done": done}
                weights = {"model": model.state_dict(), "optimizer": optimizer.state()}
                partial = state_file.with_suffix(".partial")
                torch.save(progress | weights, partial)
                partial.replace(state_file)
    return model
