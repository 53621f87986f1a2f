"""A checkpoint as users have it gives the clean one's result, or a message that names the cause."""

import hashlib
import json
import shutil

import pytest
from ranks import skip_without_mpi
from serving import BINARY, DEMO, WEATHER, chat_tool, run, user

SHARD = "model-00001-of-00001.safetensors"
REPOSITORY = "owner/toy-model"


def result_of(model, scratch, *flags, environment=None):
    """Depends on every file: a prompt's tokens, their logits, and a sampled reply."""
    request = {"messages": [user("Héllo, 7 + 8?")], "tools": [chat_tool(WEATHER)]}
    answer = run("tokenize", model, text=json.dumps(request), environment=environment).stdout
    tokens, logits = scratch / "the tokens.json", scratch / "the logits"
    tokens.write_text(json.dumps(json.loads(answer)["tokens"]))
    flags = (model, "--threads", 1, *flags)
    run("logits", *flags, "--tokens", tokens, "--output", logits, environment=environment)
    sampled = ("--raw", "--prompt", "7 7", "--seed", 1, "--max-tokens", 40, "--ignore-eos")
    reply = run("generate", *flags, *sampled, environment=environment).stdout
    return answer, hashlib.sha256(logits.read_bytes()).hexdigest(), reply


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return result_of(DEMO, tmp_path_factory.mktemp("clean"))


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(DEMO, tmp_path / "my módel (1)")


@pytest.fixture
def snapshot(tmp_path):
    """As `hf download` leaves it: links to blobs, which may link to shared ones."""
    hub = tmp_path / "hf home" / "hub"
    repository = hub / ("models--" + REPOSITORY.replace("/", "--"))
    folder = repository / "snapshots" / ("c0ffee" * 7)[:40]
    for path in (folder, repository / "refs", repository / "blobs", hub / "blobs"):
        path.mkdir(parents=True)
    (repository / "refs" / "main").write_text(folder.name)
    for file in DEMO.iterdir():
        blob = hashlib.sha256(file.read_bytes()).hexdigest()
        shutil.copyfile(file, hub / "blobs" / blob)
        (repository / "blobs" / blob).symlink_to(f"../../blobs/{blob}")
        (folder / file.name).symlink_to(f"../../blobs/{blob}")
    return folder


def cache_of(snapshot):
    return {"HF_HUB_CACHE": str(snapshot.parents[2])}


def test_the_hugging_face_cache(clean, snapshot, tmp_path):
    assert result_of(REPOSITORY, tmp_path, environment=cache_of(snapshot)) == clean


def test_a_repository_whose_blobs_lie_elsewhere(clean, snapshot, tmp_path):
    for link in snapshot.iterdir():
        blob = link.resolve()
        link.unlink()
        link.symlink_to(blob)
    repository = snapshot.parents[1]
    shutil.rmtree(repository / "blobs")
    assert result_of(repository, tmp_path) == clean


@pytest.mark.parametrize("name", [SHARD, "config.json", "tokenizer.json"])
def test_an_unfinished_download_says_how_to_finish_it(snapshot, name):
    (snapshot / name).unlink()
    done = run("generate", REPOSITORY, "--prompt", "Hi", status=1, environment=cache_of(snapshot))
    assert f"{name} is missing" in done.stderr
    assert f"`hf download {REPOSITORY}`" in done.stderr


@pytest.mark.parametrize("name", ["generation_config.json", "prompt_strings.json"])
def test_a_dangling_link_is_not_taken_for_an_absent_file(snapshot, name):
    (snapshot / name).resolve().unlink()
    done = run(
        "generate", snapshot, "--prompt", "Hi", "--thinking", "--reasoning-effort", "max", status=1
    )
    assert name in done.stderr
    assert "dangling link" in done.stderr


def test_a_read_only_folder_with_one_shard_and_no_index(clean, copy, tmp_path):
    (copy / "model.safetensors.index.json").unlink()
    (copy / f"._{SHARD}").write_bytes(b"\0\5\26\7")  # from a Mac
    for path in (*copy.iterdir(), copy):
        path.chmod(0o555)
    # Root could write all the same, and that would show in the times.
    before = {path: path.stat().st_ctime_ns for path in (*copy.iterdir(), copy)}
    assert result_of(copy, tmp_path, "--cache-dir", tmp_path / "a cache") == clean
    assert {path: path.stat().st_ctime_ns for path in before} == before


def test_paths_with_spaces_reach_every_rank(clean, copy, tmp_path):
    skip_without_mpi(BINARY)
    assert result_of(copy, tmp_path, "--tp", 2) == clean


def test_json_as_a_windows_editor_saves_it(clean, copy, tmp_path):
    for file in copy.glob("*.json"):
        text = json.dumps(json.loads(file.read_bytes()), indent="\t", ensure_ascii=False)
        file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert result_of(copy, tmp_path, "--memory", "2 gb", "--kv-cache-memory", "0.1G") == clean


def test_lines_to_tokenize_as_a_windows_editor_saves_them():
    lines = ['{"prompt": "Hi"}', "", '{"prompt": "7 + 8"}']
    expected = run("tokenize", DEMO, text="\n".join(lines)).stdout
    assert run("tokenize", DEMO, text="\ufeff" + "\r\n".join(lines) + "\r\n").stdout == expected


@pytest.mark.parametrize("spell", [" ".join, list], ids=["strings", "pairs"])
def test_merges_in_either_form(clean, copy, tmp_path, spell):
    tokenizer = json.loads((copy / "tokenizer.json").read_bytes())
    merges = tokenizer["model"]["merges"]
    merges[:] = [spell(merge.split(" ") if isinstance(merge, str) else merge) for merge in merges]
    (copy / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert result_of(copy, tmp_path) == clean


def test_an_nvfp4_copy_is_named_before_its_weights_are_downloaded(tmp_path):
    config = json.loads((DEMO / "config.json").read_bytes())
    config["quantization_config"] |= {"moe_quant_algo": "NVFP4", "quant_algo": "MIXED_PRECISION"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    message = run("inspect", tmp_path, status=1).stderr
    assert "NVFP4" in message and "`hf download deepseek-ai/DeepSeek-V4-Flash-0731`" in message


def test_weights_that_transformers_has_saved(tmp_path):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    from safetensors.torch import load_file

    model = transformers.AutoModelForCausalLM.from_pretrained(DEMO, dtype=torch.bfloat16)
    model.save_pretrained(tmp_path / "default")
    model.save_pretrained(tmp_path / "renamed", save_original_format=False)
    tokens, output = tmp_path / "tokens.json", tmp_path / "logits"
    tokens.write_text(json.dumps(list(range(20, 160))))

    def logits(folder):
        run("logits", folder, "--precision", "f32-plain", "--tokens", tokens, "--output", output)
        return load_file(output)["logits"].clone()

    # BF16 holds every FP8 and FP4 weight exactly.
    assert (logits(tmp_path / "default") - logits(DEMO)).abs().max() < 1e-3
    message = run("inspect", tmp_path / "renamed", status=1).stderr
    assert "save_original_format=False" in message and "hf download" in message


def test_files_that_transformers_has_saved_again(clean, copy, tmp_path):
    transformers = pytest.importorskip("transformers")
    for kind in (
        transformers.AutoTokenizer,
        transformers.AutoConfig,
        transformers.GenerationConfig,
    ):
        kind.from_pretrained(DEMO).save_pretrained(copy)
    assert (copy / "config.json").read_bytes() != (DEMO / "config.json").read_bytes()
    assert result_of(copy, tmp_path) == clean
