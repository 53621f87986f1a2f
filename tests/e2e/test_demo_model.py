"""The shipped demo model: its skills through the engine, its drafts, and its format."""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tools.demo_model import chat, corpus, scoring

ROOT = Path(__file__).resolve().parents[2]
MODEL = ROOT / "models" / "demo"
ENGINE = Path(os.environ.get("LOCKSTEP_BIN", ROOT / "build" / "lockstep"))

CASES_PER_SKILL = 50  # in each thinking mode
NEAR_TIE = 1e-4  # float32 noise in a routing or indexer score is well below this


@pytest.fixture(scope="module")
def outcomes():
    return scoring.run_cases(ENGINE, MODEL, corpus.held_out_cases(CASES_PER_SKILL))


@pytest.fixture(scope="module")
def in_pytorch():
    """The exported model and its tokenizer."""
    torch = pytest.importorskip("torch")
    pytest.importorskip("safetensors")
    pytest.importorskip("tokenizers")
    from tools.demo_model import checkpoint

    torch.set_num_threads(1)  # the products are too small to share
    return checkpoint.load(MODEL)


def engine_logits(token_ids, folder):
    from safetensors.torch import load_file

    tokens, output = folder / "tokens.json", folder / "logits.safetensors"
    tokens.write_text(json.dumps(token_ids))
    command = [ENGINE, "logits", MODEL, "--precision", "f32-plain"]
    subprocess.run([*command, "--tokens", tokens, "--output", output], check=True)
    return load_file(output)["logits"]


def test_folder_is_at_most_8_mb():
    assert sum(file.stat().st_size for file in MODEL.iterdir()) <= 8_000_000


def test_prompt_strings_are_those_it_was_trained_with():
    assert json.loads((MODEL / "prompt_strings.json").read_bytes()) == chat.PROMPT_STRINGS


@pytest.mark.parametrize("thinking", [False, True], ids=["chat", "thinking"])
@pytest.mark.parametrize("skill", corpus.SKILL_NAMES)
def test_skill_on_held_out_prompts(outcomes, skill, thinking):
    assert scoring.accuracy(outcomes, skill, thinking) >= 0.9


def test_the_engine_accepts_first_drafts():
    command = [ENGINE, "generate", MODEL, "--raw", "--json", "--temperature", "0", "--threads", "1"]
    command += ["--num-speculative-tokens", "1", "--max-tokens", str(corpus.LONGEST_REPLY)]
    for case in corpus.held_out_cases(8):
        command += ["--prompt", case.prompt]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    usages = [json.loads(line)["usage"] for line in lines]
    accepted = sum(usage["accepted_drafts"] for usage in usages)
    drafted = accepted + sum(usage["rejected_drafts"] for usage in usages)
    print(f"{accepted} of {drafted} first drafts accepted")
    assert accepted / drafted >= 0.7


def test_first_drafts_are_accepted(in_pytorch, outcomes):
    from tools.demo_model.inference import first_drafts

    # PyTorch confirms a guess at its own reply in one pass, and the engine's reply is a good one.
    guesses = {outcome.case.prompt: outcome.completion for outcome in outcomes}
    cases = [replace(case, example=guesses[case.prompt]) for case in corpus.held_out_cases(4)]
    accepted, drafted = first_drafts(*in_pytorch, cases)
    assert accepted / drafted >= 0.7


def test_f32_plain_agrees_with_transformers(in_pytorch, tmp_path):
    from reference import transformers_logits

    from tools.demo_model.inference import plain_logits
    from tools.demo_model.tokenizer import encode

    model, tokenizer = in_pytorch
    lengths = []
    for case in corpus.held_out_cases(2):
        ids = encode(tokenizer, case.prompt + case.example)
        recipe_logits, smallest_gap = plain_logits(model, ids)
        if smallest_gap < NEAR_TIE:
            continue
        expected = transformers_logits(MODEL, ids)
        assert (engine_logits(ids, tmp_path) - expected).abs().max() <= 1e-3, case.prompt
        assert (recipe_logits - expected).abs().max() <= 1e-3, case.prompt
        lengths.append(len(ids))

    # Past 128 tokens the window slides, the indexer drops entries and a ratio-128 entry exists.
    assert len(lengths) >= 20
    assert sum(length > 128 for length in lengths) >= 3
