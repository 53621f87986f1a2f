"""Shapes that no published model has, against transformers in float32."""

import json
import os
import random
import subprocess
from pathlib import Path
from typing import Any

import pytest
from reference import transformers_logits

load_file = pytest.importorskip("safetensors.torch").load_file

ROOT = Path(__file__).resolve().parents[2]
LOCKSTEP = Path(os.environ.get("LOCKSTEP_BIN", ROOT / "build" / "lockstep"))
WRITE_SYNTHETIC = LOCKSTEP.parent / "tests" / "checkpoint" / "write_synthetic"
TOLERANCE = 1e-3

# transformers divides an FP8 matrix evenly among its scales, so it can only load a side that fits
# one tile or is a multiple of 128.
WIDTHS = [32, 64, 96, 128, 256]

# What each case is there for. The seed draws the other settings.
CASES: dict[str, dict[str, Any]] = {
    "first_layer_of_ratio_128": {"compress_ratios": [128, 4, 0], "num_hash_layers": 1},
    "three_groups": {"num_attention_heads": 9, "o_groups": 3, "n_routed_experts": 13},
    "fp8_experts": {"expert_dtype": "fp8", "hidden_size": 256, "moe_intermediate_size": 256},
    "ragged_widths": {"hidden_size": 96, "q_lora_rank": 32, "moe_intermediate_size": 96},
    "one_head_per_group": {"head_dim": 128, "num_attention_heads": 5, "o_groups": 5},
    "short_window": {"sliding_window": 3, "num_hash_layers": 0, "rope_scaling": None},
    "long_window": {"sliding_window": 200, "num_hash_layers": 3, "o_groups": 1},
}


def random_config(rng: random.Random, fixed: dict[str, Any]) -> dict[str, Any]:
    groups = fixed.get("o_groups", rng.choice([1, 2, 4, 6]))
    loadable_ranks = [rank for rank in WIDTHS if groups * rank <= 128 or groups * rank % 128 == 0]
    return {
        "model_type": "deepseek_v4",
        "vocab_size": rng.randrange(300, 600),
        "hidden_size": rng.choice(WIDTHS[1:]),
        "num_hidden_layers": 3,
        "compress_ratios": rng.sample([0, 4, 128], 3),
        "max_position_embeddings": 4096,
        "hc_sinkhorn_iters": rng.choice([3, 20]),
        "num_attention_heads": groups * rng.randint(1, 3),
        "head_dim": rng.choice([128, 256, 384]),
        "q_lora_rank": rng.choice(WIDTHS),
        "o_groups": groups,
        "o_lora_rank": rng.choice(loadable_ranks),
        "sliding_window": rng.choice([17, 64, 100, 128]),
        # An entry scores exactly zero when every head's product is negative. With few heads such
        # ties are common, and transformers breaks them in no stated order.
        "index_n_heads": rng.randint(17, 24),
        "index_topk": rng.randint(5, 24),
        "rope_theta": rng.choice([5000, 10000]),
        "compress_rope_theta": rng.choice([40000, 160000]),
        "rope_scaling": {
            "type": "yarn",
            "factor": rng.choice([4, 16]),
            "original_max_position_embeddings": rng.choice([256, 1024]),
        },
        "n_routed_experts": rng.choice([5, 7, 11]),
        "num_experts_per_tok": rng.randint(1, 5),
        "moe_intermediate_size": rng.choice(WIDTHS),
        "num_hash_layers": rng.randint(0, 2),
        "routed_scaling_factor": rng.choice([1.5, 2.5]),
        "swiglu_limit": rng.choice([7.0, 10.0]),
    } | fixed


def write_case(case: str, folder: Path) -> tuple[Path, list[int]]:
    """The case's checkpoint, and a prompt that completes two entries of ratio 128."""
    rng = random.Random(case)
    config = random_config(rng, CASES[case])
    config_path, model = folder / "config.json", folder / "model"
    config_path.write_text(json.dumps(config))
    form = ["fp8"] if config.get("expert_dtype") == "fp8" else []
    seed = str(rng.randrange(2**32))
    subprocess.run([WRITE_SYNTHETIC, config_path, model, seed, *form], check=True)
    return model, [rng.randrange(config["vocab_size"]) for _ in range(rng.randint(280, 320))]


@pytest.mark.parametrize("case", CASES)
def test_logits_match_transformers(case: str, tmp_path: Path) -> None:
    model, tokens = write_case(case, tmp_path)
    tokens_path, output = tmp_path / "tokens.json", tmp_path / "logits.safetensors"
    tokens_path.write_text(json.dumps(tokens))
    flags = ["--precision", "f32-plain", "--tokens", str(tokens_path), "--output", str(output)]
    subprocess.run([LOCKSTEP, "logits", model, *flags], check=True)

    expected = transformers_logits(model, tokens)
    actual = load_file(output)["logits"]
    assert expected.std() > 1, "logits this small would agree whatever the engine did"
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() <= TOLERANCE
