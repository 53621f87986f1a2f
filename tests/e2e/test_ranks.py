"""Several ranks over real MPI: one rank's bits, refusals, and the loss of a rank."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pytest
from ranks import ON_THIS_HOST, Job, cpu_seconds, mpirun, skip_without_mpi, two_hosts
from serving import (
    BINARY,
    COMPLETIONS,
    DEMO,
    PATIENCE,
    ROOT,
    Server,
    endless,
    request_for,
    run_program,
    wait_until,
)

LOCKSTEP = BINARY.resolve()
WRITE_SYNTHETIC = LOCKSTEP.parent / "tests" / "checkpoint" / "write_synthetic"
SMALL = ["--threads", "1", "--max-model-len", "1024"]
SAMPLED = ["--max-tokens", "12", "--ignore-eos", "--temperature", "1.5", "--seed", "7"]
# In steps of 140 rows, the first is split by rows at every size and the second by heads.
TOKENS = [3 + index * 37 % 500 for index in range(145)]
STEP = ["--max-num-batched-tokens", "140"]
FATES = [signal.SIGKILL, signal.SIGSTOP]
ENDS_WITHIN = 10  # seconds from the loss of a rank


@pytest.fixture(scope="module", autouse=True)
def mpi() -> None:
    skip_without_mpi(LOCKSTEP)


@pytest.fixture
def job(tmp_path, monkeypatch) -> Iterator[Job]:
    """Marks all that the test starts, and requires that none of it is left."""
    made = Job()
    for name, value in (made.environment | {"XDG_CACHE_HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    try:
        yield made
        wait_until(lambda: not made.processes())
    finally:
        made.kill()


pytestmark = pytest.mark.usefixtures("job")


def run_each(*commands, status=0) -> subprocess.CompletedProcess[str]:
    return run_program(mpirun(*commands), status, environment=ON_THIS_HOST)


class Logits:
    """The `logits` command on one model."""

    def __init__(self, model: Path, folder: Path) -> None:
        tokens, self._output = folder / "tokens.json", folder / "logits.safetensors"
        tokens.write_text(json.dumps(TOKENS))
        files = ["--tokens", tokens, "--output", self._output]
        self.command = [LOCKSTEP, "logits", model, *files, "--max-model-len", "1024", *STEP]
        run_program([*self.command, "--threads", "1"])
        self._expected = self._take()

    def _take(self) -> bytes:
        written = self._output.read_bytes()
        self._output.unlink()
        return written

    def equal_one_ranks(self) -> bool:
        return self._take() == self._expected


@pytest.fixture(scope="module")
def logits(tmp_path_factory) -> Logits:
    return Logits(DEMO, tmp_path_factory.mktemp("logits"))


def synthetic(folder: Path, **changes) -> Path:
    """Random weights in the demo model's shapes, but for the changes."""
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads((DEMO / "config.json").read_text()) | changes))
    run_program([WRITE_SYNTHETIC, config, folder / "model", 1])
    return folder / "model"


def generate(*flags, model=DEMO, program=LOCKSTEP) -> list:
    return [program, "generate", model, "--prompt", "Tell me a story.", *SMALL, *SAMPLED, *flags]


def layouts(done) -> list[str]:
    return re.findall(r"Rank \d+ on .*", done.stderr)


# One rank's bits


@pytest.mark.parametrize("ranks", [2, 4])
def test_logits_are_one_ranks(logits, ranks):
    done = run_program([*logits.command, "--threads", "1", "--tp", ranks])
    assert logits.equal_one_ranks()
    assert len(layouts(done)) == ranks


def test_eight_ranks_on_a_model_with_eight_groups(tmp_path):
    model = synthetic(tmp_path, num_attention_heads=8, o_groups=8, moe_intermediate_size=384)
    logits = Logits(model, tmp_path)
    done = run_program([*logits.command, "--threads", "1", "--tp", "8"])
    assert logits.equal_one_ranks()
    assert len(layouts(done)) == 8


def test_each_rank_may_have_its_own_isa_and_threads(logits):
    done = run_each(
        [*logits.command, "--threads", "2"],
        [*logits.command, "--threads", "1", "--isa", "portable"],
    )
    assert logits.equal_one_ranks()
    first, second = layouts(done)
    assert "2 threads" in first and "1 thread " in second and "portable" in second


def test_sampled_text_is_one_ranks_whatever_the_prompts_look_like():
    command = generate("--prompt", ":", "--prompt", "", "--prompt=-n", "--json")

    def replies(*flags):
        lines = map(json.loads, run_program([*command, *flags]).stdout.splitlines())
        return sorted((line["token_ids"], line["text"]) for line in lines)

    expected = replies()
    assert len(expected) == 4
    assert replies("--tp", "2") == expected


def test_chat_reads_a_pipe():
    command = [LOCKSTEP, "chat", DEMO, *SMALL, *SAMPLED]
    lines = "Hello! My name is Ada.\nWhat is my name?\n"
    expected = run_program(command, text=lines).stdout
    assert expected.strip()
    assert run_program([*command, "--tp", "2"], text=lines).stdout == expected


def test_verify_compares_two_ranks_with_one():
    report = run_program([LOCKSTEP, "verify", DEMO, "--threads", "1", "--tp", "2"]).stdout
    for case in ("tp2-plain", "tp2-by-rows", "tp2-k1-prefix-cache", "tp2-k3-disk-cache"):
        assert re.search(rf"^{case} +passed", report, re.MULTILINE), report


def test_a_program_written_for_the_first_release_runs_on_two_ranks():
    run_each(*[[LOCKSTEP.parent / "tests" / "compat" / "client", DEMO]] * 2)


def test_two_hosts_over_tcp_give_one_ranks_bits(logits):
    expected = run_program(generate()).stdout
    with two_hosts() as hosts:
        done = run_program(hosts.command(*logits.command, "--threads", "1"))
        assert logits.equal_one_ranks()
        assert [line.split()[3] for line in layouts(done)] == ["alpha,", "beta,"]
        # Its half of the logits alone is this much.
        vocabulary = json.loads((DEMO / "config.json").read_text())["vocab_size"]
        assert hosts.bytes_sent_by_the_second() > len(TOKENS) * vocabulary * 4 / 2
        assert run_program(hosts.command(*generate())).stdout == expected


def test_the_projection_counts_what_the_engine_sends():
    steps = ["--prompt-tokens", "64", "--decode-tokens", "4", "--depth", "200", "--runs", "1"]
    report = run_program(
        [LOCKSTEP, "bench", DEMO, "--threads", "1", "--tp", "2", *steps, "--json"]
    ).stdout
    tool = [sys.executable, ROOT / "tools" / "projection.py", "--config", DEMO / "config.json"]
    for measured, rows in zip(json.loads(report)["results"], (64, 1), strict=True):
        counted = json.loads(
            run_program([*tool, "--tp", "2", "--rows", rows, "--depth", "200"]).stdout
        )
        assert measured["collectives_per_token"] * rows == counted["collectives"]
        assert measured["bytes_sent_per_token"] * rows == counted["bytes_sent"]


# Refusals


def assert_refused(done, words):
    assert words in done.stderr
    assert done.stdout == "" and "Memory plan" not in done.stderr


def test_a_size_that_does_not_divide_the_groups_is_refused():
    words = "--tp 3 does not divide this model's 4 output groups. Choose from 1, 2, 4."
    assert_refused(run_program(generate("--tp", "3"), status=1), words)
    assert_refused(run_each(*[generate()] * 3, status=1), words)


def test_a_size_of_zero_is_wrong_usage():
    assert_refused(run_program(generate("--tp", "0"), status=2), "--tp")


def test_a_size_other_than_the_launchers_is_refused():
    done = run_each(*[generate("--tp", "4")] * 2, status=1)
    assert_refused(done, "--tp is 4, but the launcher started 2 ranks")


def test_another_precision_is_refused():
    done = run_each(generate(), generate("--precision", "f32"), status=1)
    assert_refused(done, "precision: rank 0 has int8, and rank 1 has f32")


def test_other_weights_are_refused(tmp_path):
    done = run_each(generate(), generate(model=synthetic(tmp_path)), status=1)
    assert_refused(done, "the ranks differ in their weights")


def test_another_version_is_refused(tmp_path):
    version = re.findall(r"\d+\.\d+\.\d+", run_program([LOCKSTEP, "--version"]).stdout)[0]
    ours, theirs = (f"{text}\0".encode() for text in (version, re.sub(r"\d", "9", version)))
    other = tmp_path / "lockstep"
    other.write_bytes(LOCKSTEP.read_bytes().replace(ours, theirs))
    other.chmod(0o755)
    done = run_each(generate(), generate(program=other), status=1)
    assert_refused(done, f"the ranks differ in their version: rank 0 has {version}")


def test_a_rank_without_the_demo_model_ends_the_run():
    hiding = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', DEMO]
    if subprocess.run([*hiding, "true"], capture_output=True).returncode != 0:
        pytest.skip("hiding a folder from one process needs a mount namespace")
    command = [LOCKSTEP, "generate", "--prompt", "Hi", *SMALL]
    assert_refused(run_each(command, [*hiding, *command], status=1), "the demo model is not at")


def test_a_missing_mpirun_is_named(tmp_path):
    done = run_program(generate("--tp", "2"), status=1, environment={"PATH": str(tmp_path)})
    assert_refused(done, "needs Open MPI's mpirun")


# Serving


@pytest.fixture
def pair(job) -> Iterator[Server]:
    with Server("--tp", "2", "--shutdown-timeout", PATIENCE) as server:
        yield server


def text_of(events) -> str:
    return "".join(event["choices"][0]["text"] for event in events)


def test_sigterm_lets_a_reply_finish_and_it_is_one_ranks(pair):
    request = request_for(COMPLETIONS, limit=150, ignore_eos=True, temperature=1, seed=3)
    with Server() as alone:
        expected = text_of(alone.stream(COMPLETIONS, request))
    with pair.streaming(COMPLETIONS, request) as events:
        first = next(events)
        pair.process.terminate()
        assert text_of([first, *events]) == expected
    assert pair.process.wait(PATIENCE) == 0, pair.log()


TWO_SOCKETS = {"HWLOC_SYNTHETIC": "package:2 numa:1 core:2 pu:1"}


def plan_in(text: str) -> str:
    return re.search(r"Memory plan.*?\n  total[^\n]*", text, re.S)[0]


def test_serve_starts_a_rank_on_each_numa_node_and_inspect_prints_its_plan():
    flags = ["--memory", "1GiB"]
    inspected = run_program([LOCKSTEP, "inspect", DEMO, *flags], environment=TWO_SOCKETS).stdout
    if "4 threads" not in inspected:
        pytest.skip("a CPU quota allows too few threads")
    request = request_for(COMPLETIONS, limit=4)
    with Server() as alone, Server(*flags, threads=None, environment=TWO_SOCKETS) as server:
        replies = [each.post(COMPLETIONS, request)["choices"] for each in (alone, server)]
        log = server.log()
    assert replies[0] == replies[1]
    assert re.findall(r"CPUs (\S+), node (\d)", log) == [("0-1", "0"), ("2-3", "1")]
    assert plan_in(log) == plan_in(inspected)


def test_serve_keeps_to_one_rank_if_told_to_or_without_mpirun(tmp_path):
    for flags, path in ((["--tp", 1], {}), (["--threads", 4], {}), ([], {"PATH": str(tmp_path)})):
        with Server(*flags, threads=None, environment=TWO_SOCKETS | path) as server:
            assert "Memory plan, within" in server.log()


def test_idle_ranks_burn_no_core(pair, job):
    pair.post(COMPLETIONS, request_for(COMPLETIONS, limit=4))
    processes = job.processes()
    assert job.rank(0) in processes and job.rank(1) in processes
    before = sum(map(cpu_seconds, processes))
    time.sleep(2)
    assert sum(map(cpu_seconds, processes)) - before < 0.2


def assert_ends_in_time(process, job, start):
    assert process.wait(PATIENCE) != 0
    wait_until(lambda: not job.processes())
    assert time.monotonic() - start < ENDS_WITHIN


@pytest.mark.parametrize("fate", FATES, ids=lambda fate: fate.name)
@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_lost_while_idle_ends_the_server(pair, job, rank, fate):
    start = time.monotonic()
    os.kill(job.rank(rank), fate)
    assert_ends_in_time(pair.process, job, start)
    assert f"rank {rank} was lost" in pair.log()
    with pytest.raises(ConnectionError):
        pair.ask("/health")


@pytest.mark.parametrize("fate", FATES, ids=lambda fate: fate.name)
def test_a_rank_lost_in_mid_reply_fails_the_request(pair, job, fate):
    with pair.streaming(COMPLETIONS, endless()) as events:
        next(events)
        start = time.monotonic()
        os.kill(job.rank(1), fate)
        last = next(event for event in events if "error" in event)
    assert "rank 1 was lost" in last["error"]["message"]
    assert_ends_in_time(pair.process, job, start)


def test_a_cut_link_ends_the_ranks_on_both_hosts(job, tmp_path):
    log = tmp_path / "log"
    with two_hosts() as hosts, log.open("w") as output:
        command = hosts.command(LOCKSTEP, "serve", DEMO, "--port", "0", *SMALL)
        launcher = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=output)
        try:
            wait_until(lambda: "Ready" in log.read_text())
            ranks = {job.rank(0), job.rank(1)}
            start = time.monotonic()
            hosts.cut_link()
            wait_until(lambda: ranks.isdisjoint(job.processes()))
            assert time.monotonic() - start < ENDS_WITHIN
            assert "rank 1 was lost" in log.read_text()
        finally:
            # Whether the launcher waits for a host that it cannot reach is its own affair.
            job.kill()
            launcher.wait()


def test_ranks_that_were_all_suspended_go_on(pair, job):
    processes = job.processes()
    ranks = [job.rank(0), job.rank(1)]
    for pid in ranks:
        os.kill(pid, signal.SIGSTOP)
    time.sleep(5.5)
    for pid in ranks:
        os.kill(pid, signal.SIGCONT)
        time.sleep(0.2)
    pair.post(COMPLETIONS, request_for(COMPLETIONS, limit=4))
    assert job.processes() == processes


def test_killing_the_launcher_leaves_nothing_behind(job):
    with tempfile.TemporaryDirectory() as folder:
        with Server("--tp", "2", environment={"TMPDIR": folder}) as server:
            start = time.monotonic()
            server.process.kill()
            assert_ends_in_time(server.process, job, start)
        assert not list(Path(folder).glob("lockstep-*"))
