"""The machine misbehaves. The result is a clear error or a clean miss, and never a wrong token."""

import os
import re
import resource
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from serving import BINARY, COMPLETIONS, DEMO, PAGE, PATIENCE, Server, request_for, wait_until

pytest_plugins = ["serving"]

MIB = 1 << 20
SMALL = ["--max-model-len", str(PAGE), "--max-num-batched-tokens", "1"]


def scored(server, first=0, length=2 * PAGE + 5):
    """The choices for one of many prompts, with every bit of their scores, and the cache's hit."""
    prompt = list(range(300 + first, 300 + first + length))
    reply = server.post(COMPLETIONS, request_for(COMPLETIONS, prompt, 4, logprobs=2))
    return reply["choices"], reply["usage"]["prompt_cache_hit_tokens"]


def run(*words, limits=None, **options):
    def set_limits():
        for kind, limit in (limits or {}).items():
            resource.setrlimit(kind, (limit, limit))

    options = {"capture_output": True, "preexec_fn": set_limits} | options
    return subprocess.run([BINARY, *map(str, words)], text=True, timeout=PATIENCE, **options)


def logits_command(folder):
    (folder / "tokens").write_text(str(list(range(40))))
    return ["logits", DEMO, "--tokens", folder / "tokens", "--output", folder / "logits"]


# The disk cache


def test_a_cache_that_cannot_be_written_warns_and_recovers(server, tmp_path):
    def limit_files_to(size):
        resource.prlimit(full.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    with Server("--cache-dir", tmp_path) as full:
        limit_files_to(4096)  # The log is a file too, and stays below this.
        assert scored(full)[0] == scored(server)[0]
        full.wait_for_log("warning: the disk cache skips entries.*ulimit -f")
        limit_files_to(resource.RLIM_INFINITY)
        scored(full, first=1)
        full.process.terminate()
        assert full.process.wait(PATIENCE) == 0
    assert not list(tmp_path.glob("*partial"))
    with Server("--cache-dir", tmp_path) as again:
        assert scored(again, first=1) == (scored(server, first=1)[0], 2 * PAGE)


def test_two_servers_share_a_cache_folder_and_one_is_killed(server, tmp_path):
    flags = ("--cache-dir", tmp_path)
    expected = [scored(server, first)[0] for first in range(6)]
    with Server(*flags) as one, Server(*flags) as other, ThreadPoolExecutor(2) as pool:
        scored(one)
        wait_until(lambda: len(list(tmp_path.glob("*restore"))) == 2)
        assert scored(other) == (expected[0], 2 * PAGE)
        for first in range(1, 5):
            replies = pool.map(scored, (one, other), (first, first))
            assert [choices for choices, _ in replies] == [expected[first]] * 2
        scored(one, 5)
        one.process.kill()
        assert scored(other, 5)[0] == expected[5]


# A shard, while experts are read from it


@pytest.fixture
def from_disk(tmp_path):
    """A server with the least memory that it accepts, and its shard."""
    model = shutil.copytree(DEMO, tmp_path / "model")
    refusal = run("inspect", model, "--threads", 1, *SMALL, "--memory", "1MiB").stderr
    least = re.search(r"needs at least ([^,]+),", refusal)[1]
    with Server(*SMALL, "--memory", least, model=model) as running:
        yield running, next(model.glob("*.safetensors"))


def zeroed(shard):
    """Other weights of the same shapes."""
    data = shard.read_bytes()
    return data[: 8 + int.from_bytes(data[:8], "little")].ljust(len(data), b"\0")


@pytest.mark.parametrize("fault", ["shrank", "changed"])
def test_a_shard_that_is_written_to_stops_the_engine(from_disk, fault):
    running, shard = from_disk
    shard.write_bytes(b"" if fault == "shrank" else zeroed(shard))
    status, body = running.ask(COMPLETIONS, request_for(COMPLETIONS))
    assert status == 500
    assert f"{shard} {fault} while in use" in body["error"]["message"]
    status, health = running.ask("/health")
    assert (status, health["error"]["message"]) == (503, body["error"]["message"])
    assert running.process.wait(PATIENCE) == 1


def test_a_shard_that_is_replaced_or_removed_is_still_read(server, from_disk):
    running, shard = from_disk
    other = shard.with_name("other")
    other.write_bytes(zeroed(shard))
    other.rename(shard)
    assert scored(running, length=9) == scored(server, length=9)
    shutil.rmtree(shard.parent)
    assert scored(running, 20, length=9) == scored(server, 20, length=9)
    assert running.metrics()["experts_read_from_disk_total"] > 0


# Limits on the process


def test_a_memory_cap_gives_the_same_logits_or_names_itself(tmp_path):
    command = [*logits_command(tmp_path), "--threads", 2]
    assert run(*command).returncode == 0
    expected = (tmp_path / "logits").read_bytes()
    statuses = set()
    for cap in (64, 72, 80, 96, 128, 192, 256, 4096):
        (tmp_path / "logits").unlink(missing_ok=True)
        done = run(*command, limits={resource.RLIMIT_AS: cap * MIB})
        statuses.add(done.returncode)
        if done.returncode == 0:
            assert (tmp_path / "logits").read_bytes() == expected
        elif "while loading shared libraries" not in done.stderr:
            assert re.search("error: .*ulimit -v", done.stderr), (cap, done.stderr)
    assert statuses - {127} == {0, 1}


def test_an_output_that_does_not_fit_leaves_no_file(tmp_path):
    done = run(*logits_command(tmp_path), limits={resource.RLIMIT_FSIZE: 4096})
    assert (done.returncode, "ulimit -f" in done.stderr) == (1, True)
    assert os.listdir(tmp_path) == ["tokens"]


def test_a_server_at_its_memory_cap_refuses_a_large_request_and_goes_on(server):
    # By its own count it has room, so it is the system that refuses.
    with Server("--memory", "4GiB", "--request-memory", "2GiB") as capped:
        assert scored(capped)[0] == scored(server)[0]
        status = Path(f"/proc/{capped.process.pid}/status").read_text()
        cap = 1024 * int(re.search(r"VmSize:\s*(\d+)", status)[1]) + 24 * MIB
        resource.prlimit(capped.process.pid, resource.RLIMIT_AS, (cap, cap))
        status, body = capped.ask("/tokenize", {"prompt": "a" * 20 * MIB})
        assert (status, body["error"]["code"]) == (503, "out_of_memory")
        assert scored(capped, 1)[0] == scored(server, 1)[0]


# Standard streams


def test_closed_standard_streams_do_not_become_the_servers_files():
    command = ["sh", "-c", 'exec "$0" serve "$1" --port 0 --threads 1 <&- >&-', BINARY, DEMO]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("Ready" in line for line in process.stderr)
            streams = [os.readlink(f"/proc/{process.pid}/fd/{number}") for number in (0, 1)]
        finally:
            process.kill()
    assert streams == ["/dev/null"] * 2


def test_a_server_outlives_the_reader_of_its_log():
    command = [BINARY, "serve", DEMO, "--port", "0", "--threads", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("Ready" in line for line in process.stderr)
            process.stderr.close()
            process.terminate()  # It logs that it is stopping.
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
