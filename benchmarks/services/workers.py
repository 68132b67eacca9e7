"""Real `sandbar worker` processes on free ports, and the faults that can befall them."""

import os
import re
import secrets
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.services.metrics import read_metrics
from benchmarks.services.process import run_service

READY = re.compile(r"^sandbar ready: worker=(\S+):(\d+)\n", re.MULTILINE)
CATALOG_OPTIONS = ("--conf=", "--warehouse=", "--allow-location=", "--set=")
SECRET = f"--set=cluster.secret={secrets.token_hex(32)}"
# These run any test or benchmark on a cluster, and with other settings on every node.
DEFAULT_WORKERS = int(os.environ.get("SANDBAR_WORKERS", "0"))
DEFAULT_SETTINGS = [f"--set={pair}" for pair in os.environ.get("SANDBAR_SETTINGS", "").split()]


class Worker:
    """It is running once it is made, and is stopped when `stack` closes."""

    def __init__(
        self,
        stack: ExitStack,
        command: Sequence[str | Path],
        log: Path,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._stack, self._command, self._environment = stack, command, environment
        self.log, self.port = log, 0
        self.restart()

    def restart(self) -> None:
        """Starts a new process, with a new log, on the port of the one that has ended."""
        command = [*self._command, f"--port={self.port}"]
        service = self._stack.enter_context(run_service(command, self.log, self._environment))
        self.process = service.process
        # A frozen process would not hear that it is to stop.
        self._stack.callback(self.process.send_signal, signal.SIGCONT)
        ready = service.wait_for(lambda: READY.search(self.log.read_text()))
        self.address, self.port = f"{ready[1]}:{ready[2]}", int(ready[2])

    def metrics(self) -> dict[str, float]:
        return read_metrics(self.port)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def terminate(self) -> None:
        """Asks it to drain. `process.wait()` waits for the end of that."""
        self.process.terminate()

    def freeze(self) -> None:
        """Its sockets stay open and fall silent, as when a machine is cut off."""
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)


@contextmanager
def run_workers(
    binary: Path,
    arguments: Sequence[str | Path],
    log_folder: Path,
    count: int,
    environment: Mapping[str, str] | None = None,
    pinned: bool = False,
) -> Iterator[list[Worker]]:
    """Each takes the catalog options among a server's `arguments`, and if `pinned` one core."""
    options = [option for option in arguments if str(option).startswith(CATALOG_OPTIONS)]
    cores = sorted(os.sched_getaffinity(0))
    with ExitStack() as stack:
        workers = []
        for number in range(count):
            pin = ["taskset", "--cpu-list", str(cores[number])] if pinned else []
            command = [*pin, binary, "worker", SECRET, *options]
            workers.append(Worker(stack, command, log_folder / f"worker-{number}.log", environment))
        yield workers


def cluster_options(workers: Sequence[Worker], forced: bool = True) -> list[str]:
    """Gives a server these workers, if any. If `forced`, even its smallest queries go to them."""
    if not workers:
        return []
    addresses = ",".join(worker.address for worker in workers)
    return [
        f"--set=cluster.workers={addresses}",
        SECRET,
        *["--set=cluster.min-scan-size=0B"] * forced,
    ]
