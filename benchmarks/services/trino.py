"""A one-node Trino from conda-forge, with a `delta` catalog on local files."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.machine import memory_bytes
from benchmarks.services.process import (
    delta_catalog_properties,
    free_port,
    http_get,
    run_service,
    write_properties,
)

JVM_OPTIONS = (
    "-server",
    "-XX:+UseG1GC",
    "-XX:G1HeapRegionSize=32M",
    "-XX:ReservedCodeCacheSize=512M",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djdk.attach.allowAttachSelf=true",
    "-Daws.disableEc2Metadata=true",
    "-Dcom.amazonaws.sdk.disableEc2Metadata=true",
    "-Duser.timezone=UTC",
    "-Dfile.encoding=UTF-8",
)


@dataclass(frozen=True)
class Trino:
    pid: int
    port: int


@contextmanager
def run_trino(prefix: Path, folder: Path) -> Iterator[Trino]:
    home, port = prefix / "opt/trino-server", free_port()
    _configure(home, folder, port)
    # `run` replaces the launcher with the JVM, which keeps the process id.
    folders = [f"--etc-dir={folder / 'etc'}", f"--data-dir={folder / 'data'}"]
    command = [sys.executable, str(home / "bin/launcher.py"), *folders, "run"]
    path = {"PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    with run_service(command, folder / "trino.log", path) as service:
        service.wait_for(lambda: b'"starting":false' in (http_get(port, "/v1/info") or b""))
        yield Trino(service.process.pid, port)


def _configure(home: Path, folder: Path, port: int) -> None:
    etc, plugins = folder / "etc", folder / "plugin"
    plugins.mkdir()
    (plugins / "delta-lake").symlink_to(home / "plugin/delta-lake")
    # The same share of the machine as Sandbar takes by default.
    heap_mb = memory_bytes() * 70 // 100 // 2**20
    query_memory = f"{heap_mb * 65 // 100}MB"
    node = {
        "node.environment": "bench",
        "node.id": "bench",
        "node.bind-ip": "127.0.0.1",
        "node.internal-address": "127.0.0.1",
    }
    config = {
        "coordinator": "true",
        "node-scheduler.include-coordinator": "true",
        "http-server.http.port": port,
        "discovery.uri": f"http://127.0.0.1:{port}",
        "plugin.dir": plugins,
        "query.max-memory": query_memory,
        "query.max-memory-per-node": query_memory,
    }
    write_properties(etc / "node.properties", node)
    write_properties(etc / "config.properties", config)
    write_properties(etc / "catalog/delta.properties", delta_catalog_properties(folder / "store"))
    (etc / "jvm.config").write_text("\n".join([f"-Xmx{heap_mb}M", *JVM_OPTIONS, ""]))
