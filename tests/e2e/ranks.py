"""Starts ranks over real MPI, on this host and on hosts made of network namespaces."""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
# Shared memory by plain copies, which containers allow, and no search for ssh.
ON_THIS_HOST = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_plm_rsh_agent": "false",
}
MARK = "LOCKSTEP_TEST_JOB"


def skip_without_mpi(program: Path) -> None:
    version = subprocess.run([program, "--version"], capture_output=True, text=True, check=True)
    if "without MPI" in version.stdout:
        pytest.skip("needs a program that was built with MPI")


def mpirun(*commands, flags=()) -> list:
    """A command that starts one rank for each of the given ones."""
    words = [word for command in commands for word in (":", "-n", "1", *command)]
    return [*MPIRUN, *flags, *words[1:]]


def environment_of(pid: int | str) -> list[str]:
    """Empty once the process has ended."""
    try:
        return Path(f"/proc/{pid}/environ").read_text(errors="replace").split("\0")
    except OSError:
        return []


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Job:
    """The processes that inherit a mark in their environment, whoever their parent has become."""

    def __init__(self) -> None:
        self.environment = {MARK: uuid.uuid4().hex}

    def processes(self) -> list[int]:
        mark = f"{MARK}={self.environment[MARK]}"
        pids = filter(str.isdigit, os.listdir("/proc"))
        return [int(pid) for pid in pids if mark in environment_of(pid)]

    def rank(self, number: int) -> int:
        mark = f"OMPI_COMM_WORLD_RANK={number}"
        (pid,) = (pid for pid in self.processes() if mark in environment_of(pid))
        return pid

    def kill(self) -> None:
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


class TwoHosts:
    """Each has its own network, host name and temporary folder. One link joins them."""

    NAMES = ("alpha", "beta")
    # Reserved for documentation. The namespaces have no other route.
    ADDRESSES = ("192.0.2.1", "192.0.2.2")
    LINK = "link0"

    def __init__(self, folder: Path) -> None:
        self.namespaces = [f"lockstep-{uuid.uuid4().hex[:8]}-{name}" for name in self.NAMES]
        self._folder = folder
        self._agent = folder / "agent"

    def connect(self) -> None:
        first, second = self.namespaces
        ip(
            "-n",
            first,
            "link",
            "add",
            self.LINK,
            "type",
            "veth",
            "peer",
            self.LINK,
            "netns",
            second,
        )
        cases = ""
        for name, address, space in zip(self.NAMES, self.ADDRESSES, self.namespaces, strict=True):
            ip("-n", space, "address", "add", f"{address}/24", "dev", self.LINK)
            ip("-n", space, "link", "set", self.LINK, "up")
            ip("-n", space, "link", "set", "lo", "up")
            (self._folder / name).mkdir()
            cases += f"  {address}) name={name} space={space} ;;\n"
        # Like ssh, it takes a host and the words of a shell command.
        self._agent.write_text(
            f"#!/bin/sh\ncase $1 in\n{cases}  *) exit 1 ;;\nesac\nshift\n"
            f'export TMPDIR="{self._folder}/$name" XDG_CACHE_HOME="{self._folder}/$name"\n'
            'exec ip netns exec "$space" unshare --uts sh -c "hostname $name; $*"\n'
        )
        self._agent.chmod(0o755)

    def command(self, *words) -> list:
        """Runs the words as one rank on each host, from a launcher on the first."""
        settings = {
            "plm_rsh_agent": self._agent,
            "pml": "ob1",
            "btl": "self,tcp",
            "btl_tcp_if_include": self.LINK,
            "oob_tcp_if_include": self.LINK,
        }
        flags = [word for setting in settings.items() for word in ("--mca", *setting)]
        launch = [*MPIRUN, *flags, "--host", ",".join(self.ADDRESSES), "-n", "2", *words]
        return [self._agent, self.ADDRESSES[0], "exec", shlex.join(map(str, launch))]

    def bytes_sent_by_the_second(self) -> int:
        counter = f"/sys/class/net/{self.LINK}/statistics/tx_bytes"
        return int(ip("netns", "exec", self.namespaces[1], "cat", counter))

    def cut_link(self) -> None:
        ip("-n", self.namespaces[1], "link", "set", self.LINK, "down")


def ip(*words: str) -> str:
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


@contextmanager
def two_hosts() -> Iterator[TwoHosts]:
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("hosts made of network namespaces need root and iproute2")
    with ExitStack() as cleanup:
        # A short path, because MPI puts sockets under it.
        hosts = TwoHosts(Path(cleanup.enter_context(tempfile.TemporaryDirectory())))
        try:
            for space in hosts.namespaces:
                ip("netns", "add", space)
                cleanup.callback(ip, "netns", "delete", space)
            ip("netns", "exec", hosts.namespaces[0], "unshare", "--uts", "true")
            hosts.connect()
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make hosts of network namespaces: {error.stderr.strip()}")
        yield hosts
