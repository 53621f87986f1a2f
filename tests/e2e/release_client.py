"""A user of release 0.1.0: its commands, flags, routes and metrics, and what came back.

As a program, it records those answers in tests/compat/0.1.0. See the README there.
"""

import hashlib
import json
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import serving
from serving import BINARY, DEMO, PATIENCE, ROOT, Server, request_for, user

RECORDED = ROOT / "tests" / "compat" / "0.1.0"
TEXT = "Hello! My name is Ada. What is 7 + 8? Count to 10. Spell apple. "

ENGINE = (
    "--precision int8 --threads 1 --isa auto --tp 1 --tensor-parallel-size 1 --max-model-len 1024 "
    "--max-num-seqs 4 --max-num-batched-tokens 64 --num-speculative-tokens 1 "
    "--no-enable-prefix-caching --enable-prefix-caching --cache-dir cache --cache-dir-size 16MiB "
    "--memory 1GiB --kv-cache-memory 64MiB --trace trace.json"
)
REPLY = (
    "--system 'Be brief.' --no-thinking --thinking --reasoning-effort low --max-tokens 24 "
    "--temperature 1.5 --top-p 0.95 --top-k 200 --min-p 0.001 --seed 7 --repetition-penalty 1.1 "
    "--presence-penalty 0.2 --frequency-penalty 0.1 --min-tokens 2 --stop never --ignore-eos"
)
SERVE = (
    "--host 127.0.0.1 --port 0 --api-key key --allowed-origins http://localhost:3000 "
    "--served-model-name demo --max-body-size 1MiB --max-connections 16 --max-queued 16 "
    f"--idle-timeout 60 --keep-alive-interval 30 --shutdown-timeout 1 {ENGINE}"
)
# These differ from run to run, so only their presence counts.
VOLATILE = re.compile(r"id|created(_at)?|completed_at|.*seconds|signature|system_fingerprint")


def steady(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: "*" if VOLATILE.fullmatch(key) else steady(v) for key, v in value.items()}
    return [steady(each) for each in value] if isinstance(value, list) else value


def keys_of(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: keys_of(each) for key, each in value.items()}
    return [keys_of(each) for each in value] if isinstance(value, list) else "*"


def digests(*files: Path) -> dict[str, str]:
    return {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


def as_text(output: str, _: Path) -> Any:
    return output


def as_json(output: str, _: Path) -> Any:
    return [steady(json.loads(line)) for line in output.split("\n") if line]


def as_keys(output: str, _: Path) -> Any:
    return keys_of(json.loads(output))


def as_files(pattern: str) -> Callable[[str, Path], Any]:
    return lambda _, folder: digests(*sorted(folder.glob(pattern)))


def as_verdicts(output: str, _: Path) -> Any:
    return dict(re.findall(r"^(\S+) +(passed|not exercised|FAILED)", output, re.MULTILINE))


def as_first_line(output: str, _: Path) -> Any:
    return output.split("\n")[0].removeprefix(str(DEMO))


# Each has its words, its standard input, and what counts of its result. MODEL is the demo model.
COMMANDS: dict[str, tuple[str, str, Callable[[str, Path], Any]]] = {
    "generate": (f"generate MODEL --prompt 'What is 7 + 8?' Hi {REPLY} {ENGINE}", "", as_text),
    "generate --json": (
        "generate MODEL --raw --json --logprobs 1 --prompt Hello --seed 1 --max-tokens 4 "
        "--threads 1 --num-speculative-tokens 0",
        "",
        as_json,
    ),
    "chat": (f"chat MODEL {REPLY} {ENGINE}", "Count to 5.\n/think\nHello!\n/exit\n", as_text),
    "inspect": (f"inspect MODEL {ENGINE}", "", as_first_line),
    "verify": (
        f"verify MODEL --full --case k1-prefix --file text --seed 3 {ENGINE}",
        "",
        as_verdicts,
    ),
    "perplexity": (
        f"perplexity MODEL --file text --window 16 --max-tokens 30 --compare f32 --json {ENGINE}",
        "",
        as_keys,
    ),
    **{
        f"logits in {precision}": (
            f"logits MODEL --tokens tokens --output logits {ENGINE} --precision {precision}",
            "",
            as_files("logits"),
        )
        for precision in ("int8", "f32", "f32-plain")
    },
    "tokenize": ("tokenize MODEL", json.dumps({"messages": [user(TEXT)]}) + "\n", as_json),
    "bench": (
        "bench MODEL --prompt-tokens 8 --decode-tokens 2 --depth 128 --concurrency 2 --runs 1 "
        f"--turns 16 --requests 4 --verify-rows 2 --made-up-history --json {ENGINE}",
        "",
        as_keys,
    ),
    "bench --profile": (
        "bench MODEL --prompt-tokens 0 --decode-tokens 2 --runs 1 --profile --rehearse-threads 2 "
        "--json",
        "",
        lambda output, _: dict.fromkeys(json.loads(output)["results"][0]["profile"], "*"),
    ),
    "synth": (
        "synth tiny tiny --seed 3 --written-experts 8 --fp8-experts",
        "",
        as_files("tiny/*.safetensors"),
    ),
}


def output_of(line: str, folder: Path, text: str = "") -> str:
    words = [str(DEMO) if word == "MODEL" else word for word in shlex.split(line)]
    done = subprocess.run(
        [BINARY.resolve(), *words],
        input=text,
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_command(name: str, folder: Path) -> Any:
    line, text, read = COMMANDS[name]
    (folder / "text").write_text(TEXT * 3)
    (folder / "tokens").write_text(json.dumps([3 + index * 37 % 1500 for index in range(140)]))
    return read(output_of(line, folder, text), folder)


def flags_in_help() -> dict[str, list[str]]:
    commands = re.findall(r"^  ([a-z]+) ", output_of("--help", ROOT), re.MULTILINE)
    flags = {}
    for command in commands:
        listed = re.findall(r"^  (--\S+)", output_of(f"{command} --help", ROOT), re.MULTILINE)
        flags[command] = re.findall(r"--[\w-]+", " ".join(listed))
    return flags


def call_routes(folder: Path) -> dict[str, Any]:
    """Each route's answer, each stream's events, and then the metrics' types and series."""
    key = {"Authorization": "Bearer key"}
    bodies = {
        "/health": None,
        "/v1/models": None,
        "/v1/models/demo": None,
        "/tokenizer_info": None,
        "/tokenize": {"prompt": "Hello!"},
        "/detokenize": {"tokens": [300, 301]},
        "/v1/messages/count_tokens": {"model": "demo", "messages": [user("Hello!")]},
        "/v1/responses/input_tokens": {"model": "demo", "input": "Hello!"},
        **{route: request_for(route, limit=24) for route in serving.ROUTES},
    }
    paths = {"cache": str(folder / "cache"), "trace.json": str(folder / "trace.json")}
    answers: dict[str, Any] = {}
    with Server(*(paths.get(word, word) for word in shlex.split(SERVE))) as server:
        with server.open("/") as page:
            answers["/"] = [page.status, page.headers.get_content_type()]
        for route, body in bodies.items():
            answers[route] = steady(list(server.ask(route, body, key)))
        for route in serving.ROUTES:
            events = server.stream(route, bodies[route], key)
            answers[f"{route}, streamed"] = {e.get("type") or e["object"]: "*" for e in events}
        answers["without the key"] = list(server.ask("/v1/models"))[:1]
        with server.open("/metrics", headers=key) as response:
            text = response.read().decode()
    answers["metric types"] = dict(re.findall(r"^# TYPE (\w+) (\w+)$", text, re.MULTILINE))
    # A request is counted just after its reply, so the routes among the labels may lag.
    series = re.findall(r"^(lockstep_\S+) ", re.sub(r'(route|status)="[^"]*"', r"\1", text), re.M)
    answers["metric series"] = dict.fromkeys(series, "*")
    return answers


def reply_with_cache(cache: Path) -> Any:
    """The prompt fills one page and begins another. With drafts, the drafter's state is needed."""
    line = (
        f"generate MODEL --prompt '{TEXT * 6}' --cache-dir {shlex.quote(str(cache))} --json "
        "--logprobs 0 --seed 7 --max-tokens 12 --ignore-eos --num-speculative-tokens 1 --threads 1"
    )
    return steady(json.loads(output_of(line, ROOT)))


def count_barriers(folder: Path) -> dict[str, float]:
    """The mean for a layer of the tiny model, in decode steps that are cut for 64 threads."""
    output_of("synth tiny model", folder)
    line = (
        "bench model --json --prompt-tokens 0 --decode-tokens 4 --runs 1 --rehearse-threads 64 "
        "--made-up-history --depth 0,300,4096 --concurrency 1,4"
    )
    return {
        f"depth {row['depth']}, concurrency {row['concurrency']}": (
            row["profile"]["barriers_per_layer"]
        )
        for row in json.loads(output_of(line, folder))["results"]
    }


def record() -> None:
    def in_new_folder(action: Callable[..., Any], *arguments: str) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            return action(*arguments, Path(folder))

    version = output_of("--version", ROOT).split("\n")[0]
    if version != "lockstep 0.1.0 (commit 4b1a8e46d5f4)":
        raise SystemExit(f"this is {version}. Set LOCKSTEP_BIN to the release's program.")
    cache = RECORDED / "cache-dir"
    shutil.rmtree(cache, ignore_errors=True)
    RECORDED.mkdir(exist_ok=True)
    answers = {
        "flags": flags_in_help(),
        "commands": {name: in_new_folder(run_command, name) for name in COMMANDS},
        "routes": in_new_folder(call_routes),
        "reply that wrote the cache": reply_with_cache(cache),
        "barriers": in_new_folder(count_barriers),
    }
    # These remember the shards' digests by inode, so they mean nothing in another place.
    for file in cache.rglob("*.lockstep-shard"):
        file.unlink()
    text = json.dumps(answers, indent=1, ensure_ascii=False)
    (RECORDED / "answers.json").write_text(text + "\n")


if __name__ == "__main__":
    record()
