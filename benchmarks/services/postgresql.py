"""A new PostgreSQL cluster on a free loopback port."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.services.process import free_port, run_service
from benchmarks.workspace import require_program

DEBIAN_PROGRAMS = Path("/usr/lib/postgresql")


@contextmanager
def run_postgresql(log_folder: Path) -> Iterator[tuple[str, int]]:
    """Gives its URI and process id."""
    initdb = max(DEBIAN_PROGRAMS.glob("*/bin/initdb"), default=None) or require_program("initdb")
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as data:
        if user:
            shutil.chown(data, user)
        options = ["--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", data]
        subprocess.run([initdb, *options], check=True, user=user, stdout=subprocess.DEVNULL)
        port = free_port()
        options = ["-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", data]
        command: list[str | Path] = [initdb.with_name("postgres"), *options]
        with run_service(command, log_folder / "postgresql.log", user=user) as service:
            service.wait_for(lambda: "ready to accept connections" in service.log.read_text())
            yield f"postgresql://postgres@127.0.0.1:{port}/postgres", service.process.pid
