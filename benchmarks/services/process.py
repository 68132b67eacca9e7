"""Runs a server for the length of a `with` block."""

import http.client
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from benchmarks.workspace import SetupError

Found = TypeVar("Found")
START_TIMEOUT_SECONDS = 300
STOP_TIMEOUT_SECONDS = 15


@dataclass(frozen=True)
class Service:
    process: subprocess.Popen[bytes]
    log: Path

    def wait_for(self, probe: Callable[[], Found | None]) -> Found:
        """The first thing that `probe` finds. Fails, with the log, if the server ends first."""
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            if found := probe():
                return found
            time.sleep(0.02)
        output = self.log.read_text(errors="replace")[-4000:]
        raise SetupError(f"{self.log.stem} did not start:\n{output}")


@contextmanager
def run_service(
    command: Sequence[str | Path],
    log: Path,
    environment: Mapping[str, str] | None = None,
    user: str | None = None,
) -> Iterator[Service]:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            user=user,
            env={**os.environ, "AWS_EC2_METADATA_DISABLED": "true", **(environment or {})},
        )
    try:
        yield Service(process, log)
    finally:
        process.terminate()
        try:
            process.wait(STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def free_port() -> int:
    """For servers that cannot bind port 0 and report the outcome."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def http_get(port: int, path: str) -> bytes | None:
    """The body of a successful response from a server on loopback, else None."""
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.read() if response.status == http.HTTPStatus.OK else None
    except OSError:
        return None


def write_properties(path: Path, properties: Mapping[str, object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))


def delta_catalog_properties(metastore: Path) -> dict[str, str]:
    """A catalog on a file metastore that can register tables, for Trino and Sandbar alike."""
    metastore.mkdir(parents=True, exist_ok=True)
    return {
        "connector.name": "delta_lake",
        "hive.metastore": "file",
        "hive.metastore.catalog.dir": metastore.as_uri(),
        "delta.register-table-procedure.enabled": "true",
    }
