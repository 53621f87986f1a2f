"""`lockstep inspect` before the download."""

import json
import os
import shutil
from pathlib import Path

import pytest
from test_cli import ONE_THREAD, ROOT, refusal, run

SHARED = Path(os.environ.get("LOCKSTEP_SHARED", ROOT.parent / "shared"))
SPEEDS = ("decode_tokens_per_second", "prefill_tokens_per_second")


def inspect(model, *flags):
    return json.loads(run("inspect", model, "--json", *ONE_THREAD, *flags).stdout)


@pytest.mark.parametrize("preset", [["tiny", "--fp8-experts"], ["tiny-v41"]], ids=["v4", "v4.1"])
def test_a_config_alone_gives_the_plan_of_the_whole_download(tmp_path, preset):
    whole, alone = tmp_path / "whole", tmp_path / "alone"
    run("synth", preset[0], whole, *preset[1:])
    alone.mkdir()
    shutil.copy(whole / "config.json", alone)
    before, after = (inspect(folder, "--memory", "512MiB") for folder in (alone, whole))
    assert all(report.pop(speed) > 0 for speed in SPEEDS for report in (before, after))
    shards = [shard.read_bytes() for shard in whole.glob("*.safetensors")]
    shards = [shard for shard in shards if b'"vision.' not in shard]
    headers = sum(8 + int.from_bytes(shard[:8], "little") for shard in shards)
    assert after.pop("download_bytes") == sum(map(len, shards))
    assert before.pop("download_bytes") == sum(map(len, shards)) - headers
    assert before == after and before["max_num_batched_tokens"] == 512
    assert "holds no weights" in refusal("generate", alone, "--prompt", "Hi")


def test_steps_grow_only_when_experts_are_on_disk_and_within_the_budget(tmp_path):
    config = json.loads((ROOT / "models" / "demo" / "config.json").read_text())
    config |= {"n_routed_experts": 256, "moe_intermediate_size": 16384}
    (tmp_path / "config.json").write_text(json.dumps(config))
    auto = inspect(tmp_path, "--memory", "1GiB", "--max-num-batched-tokens", "auto")
    fixed = inspect(tmp_path, "--memory", "1GiB", "--max-num-batched-tokens", 512)
    assert auto["max_num_batched_tokens"] > fixed["max_num_batched_tokens"] == 512
    assert auto["max_model_len"] == fixed["max_model_len"] and auto["resident_bytes"] <= 1 << 30
    on_disk = [report["experts"] - report["resident_experts"] for report in (fixed, auto)]
    assert 0 < on_disk[0] < on_disk[1] <= on_disk[0] * 9 / 8 + 1
    assert "needs at least" in refusal("inspect", tmp_path, "--json", "--memory", "1MiB")


def test_flash_from_its_published_config(tmp_path):
    config = SHARED / "data" / "configs" / "V4-Flash-0731.json"
    if not config.exists():
        pytest.skip("needs the reference material in ../shared")
    shutil.copy(config, tmp_path / "config.json")
    report = inspect(tmp_path, "--memory", "192GiB")
    assert report["download_bytes"] == 166_878_536_440
    assert report["max_model_len"] == 1 << 20 and report["resident_experts"] == report["experts"]
