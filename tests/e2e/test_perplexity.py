"""`lockstep perplexity`, against sums that numpy makes from `lockstep logits`."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ranks import skip_without_mpi
from test_cli import LOCKSTEP, ONE_THREAD, ROOT, logits, refusal, run, tokenize

DEMO = ROOT / "models" / "demo"
BOS, EOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
TURNS = f"<｜User｜>What is 7 + 8?<｜Assistant｜></think>7 + 8 = 15.{EOS}"
TEXT = TURNS + "The tide, as Zoë's tables said,\r\nwould turn at 4:15 ☾. " * 3


def ids_of(text: str) -> list[int]:
    return tokenize(DEMO, {"prompt": text, "add_special_tokens": False})[0]


def words_for(text: str | bytes, folder: Path, model: Path = DEMO) -> list:
    (folder / "a text").write_bytes(text.encode() if isinstance(text, str) else text)
    return ["perplexity", model, "--file", folder / "a text", *ONE_THREAD]


def report(text: str, folder: Path, *flags) -> dict:
    return json.loads(run(*words_for(text, folder), "--json", *flags).stdout)


def logprobs(ids: list[int], window: int, folder: Path, precision: str = "int8") -> np.ndarray:
    """[tokens, vocabulary]: what the model expects before each token."""
    windows = [[0, *ids[first : first + window - 1]] for first in range(0, len(ids), window - 1)]
    flags = [*ONE_THREAD, "--precision", precision]
    rows = np.concatenate([logits(DEMO, each, folder, *flags)[:-1] for each in windows])
    rows = rows.astype(np.float64)
    return rows - np.logaddexp.reduce(rows, axis=1, keepdims=True)


def loss_of(rows: np.ndarray, ids: list[int]) -> float:
    return -rows[np.arange(len(ids)), ids].mean()


def close(value: float):
    return pytest.approx(value, rel=1e-6, abs=1e-6)


# Room to spare, a window that is exactly full, one token over, and several windows.
@pytest.mark.parametrize("spare, windows", [(100, 1), (0, 1), (-1, 2), (-80, 3)])
def test_every_token_is_scored_once_in_its_window(tmp_path, spare, windows):
    ids = ids_of(TEXT)[:130]
    window = len(ids) + 1 + spare
    loss = loss_of(logprobs(ids, window, tmp_path), ids)
    got = report(TEXT, tmp_path, "--window", window, "--max-tokens", 130)
    assert (got["tokens"], got["window"], got["windows"]) == (130, window, windows)
    assert (got["loss"], got["perplexity"]) == (close(loss), close(np.exp(loss)))


def test_the_comparison_of_two_precisions(tmp_path):
    ids, size = ids_of(TEXT), len(TEXT.encode())
    ours, reference = (logprobs(ids, 100, tmp_path, name) for name in ("int8", "f32"))
    divergences = (np.exp(reference) * (reference - ours)).sum(axis=1)
    agreement = (ours.argmax(axis=1) == reference.argmax(axis=1)).mean()
    assert divergences.mean() > 1e-4 and agreement < 1

    def score(name: str, rows: np.ndarray) -> dict:
        loss = loss_of(rows, ids)
        return {
            "precision": name,
            "loss": close(loss),
            "perplexity": close(np.exp(loss)),
            "bits_per_byte": close(loss * len(ids) / np.log(2) / size),
        }

    flags = ["--window", 100, "--compare", "f32"]
    assert report(TEXT, tmp_path, *flags) == {
        **score("int8", ours),
        "reference": score("f32", reference),
        "tokens": len(ids),
        "bytes": size,
        "window": 100,
        "windows": 2,
        "kl_divergence": close(divergences.mean()),
        "largest_kl_divergence": close(divergences.max()),
        "top1_agreement": agreement,
    }
    printed = run(*words_for(TEXT, tmp_path), *flags).stdout
    shown = re.findall(r"^(\w+) +perplexity ([\d.]+),", printed, re.MULTILINE)
    assert [(name, float(value)) for name, value in shown] == [
        ("int8", close(np.exp(loss_of(ours, ids)))),
        ("f32", close(np.exp(loss_of(reference, ids)))),
    ]
    assert f"KL(f32 || int8): mean {divergences.mean():.3g}" in printed
    assert f"Top-1 agreement: {agreement:.2%}" in printed


@pytest.mark.parametrize(
    "flags",
    [["--tp", 2], ["--threads", 2, "--max-num-batched-tokens", 7, "--isa", "portable"]],
    ids=["ranks", "threads"],
)
def test_no_engine_flag_changes_a_digit(tmp_path, flags):
    if "--tp" in flags:
        skip_without_mpi(LOCKSTEP)
    usual = report(TEXT, tmp_path, "--compare", "f32")
    assert report(TEXT, tmp_path, "--compare", "f32", *flags) == usual


def test_a_long_text_gets_the_tokens_that_it_would_whole(tmp_path):
    # Many bytes for few tokens, and spaces of every kind at which it must not be cut.
    text = "".join(f"{EOS * 20}a{' ' * (i % 5)}\n \u3000  story.\n  {i} is" for i in range(40))
    ids = ids_of(text)
    got = report(text, tmp_path)
    assert (got["tokens"], got["bytes"]) == (len(ids), len(text.encode()))
    assert got["bytes"] > 20_000 and got["loss"] == close(
        loss_of(logprobs(ids, 2048, tmp_path), ids)
    )


def test_an_endless_pipe_without_spaces_is_read_only_as_far_as_needed(tmp_path):
    with subprocess.Popen(["yes", "☾☾"], stdout=subprocess.PIPE) as source:
        flags = ["--file", "/dev/stdin", "--max-tokens", 20, "--json", *ONE_THREAD]
        piped = run("perplexity", *flags, input=None, stdin=source.stdout)
        source.kill()
    assert json.loads(piped.stdout) == report("☾☾\n" * 20, tmp_path, "--max-tokens", 20)


def test_a_byte_order_mark_and_a_first_bos_are_not_scored(tmp_path):
    assert report("\ufeff" + BOS + TURNS, tmp_path) == report(TURNS, tmp_path)


@pytest.mark.parametrize(
    "text, flags, part",
    [
        ("", [], "is empty"),
        (BOS, [], "is empty"),
        (b"a b " * 3000 + b"\xff", [], "not valid UTF-8 at byte 12000"),
        ("Hi", ["--window", 70000], "context of 65536"),
        ("Hi", ["--max-model-len", 100], "--window is 2048"),
        ("Hi", ["--file", "/"], "Is a directory"),
        ("Hi", ["--file", "missing.txt"], "cannot read missing.txt"),
        ("Hi", ["--memory", "1MiB", "--compare", "f32"], "too little memory"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_refused_before_the_weights_load(tmp_path, text, flags, part):
    done = run(*words_for(text, tmp_path), *flags, status=1)
    assert done.stdout == "" and part in done.stderr and "Memory plan" not in done.stderr


def test_weights_that_give_no_number_are_named(tmp_path):
    model = shutil.copytree(DEMO, tmp_path / "model")
    [shard] = model.glob("*.safetensors")
    data = bytearray(shard.read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    offset = start + json.loads(data[8:start])["head.weight"]["data_offsets"][0]
    data[offset : offset + 4] = b"\xff" * 4
    shard.write_bytes(data)
    assert "head.weight" in refusal(*words_for(TURNS, tmp_path, model))
