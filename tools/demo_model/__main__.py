"""Trains the demo model, or scores it."""

import argparse
import logging
import os
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[2]

# The commands import what they need when they run, because `score` works without PyTorch.


def _train(arguments: argparse.Namespace) -> None:
    # Read when PyTorch loads. The default is too small to keep a kernel for each shape of product.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "4096")
    import torch

    from .checkpoint import export
    from .training import make_tokenizer, train

    torch.set_num_threads(arguments.threads)
    torch.set_flush_denormal(True)
    tokenizer = make_tokenizer(arguments.seed)
    model = train(tokenizer, arguments.seed, arguments.steps, arguments.state)
    export(model, tokenizer, arguments.model)


def _score(arguments: argparse.Namespace) -> None:
    from .corpus import held_out_cases
    from .scoring import run_cases, score_table

    outcomes = run_cases(arguments.engine, arguments.model, held_out_cases(arguments.cases))
    print(score_table(outcomes))
    if arguments.show_wrong:
        for outcome in outcomes:
            if not outcome.right:
                print(f"\n{outcome.case.prompt!r}\n  -> {outcome.completion!r}")


def _drafts(arguments: argparse.Namespace) -> None:
    from .checkpoint import load
    from .corpus import held_out_cases
    from .inference import first_drafts

    accepted, drafted = first_drafts(*load(arguments.model), held_out_cases(arguments.cases))
    print(f"{accepted} of {drafted} first drafts accepted: {accepted / drafted:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.demo_model", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    train = commands.add_parser("train", help="train, quantise and export")
    train.add_argument("--seed", type=int, default=0)
    train.add_argument("--steps", type=int, default=5000)
    train.add_argument("--threads", type=int, default=1)
    train.add_argument("--state", type=Path, help="a file to save progress to and resume from")
    train.set_defaults(run=_train)

    score = commands.add_parser("score", help="score each skill through the engine")
    score.add_argument("--engine", type=Path, default=_ROOT / "build" / "lockstep")
    score.add_argument("--cases", type=int, default=200, help="for each skill and thinking mode")
    score.add_argument("--show-wrong", action="store_true", help="print the wrong replies")
    score.set_defaults(run=_score)

    drafts = commands.add_parser("drafts", help="measure the MTP block's acceptance in PyTorch")
    drafts.add_argument("--cases", type=int, default=10, help="for each skill and thinking mode")
    drafts.set_defaults(run=_drafts)

    for command in (train, score, drafts):
        command.add_argument("--model", type=Path, default=_ROOT / "models" / "demo")

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
