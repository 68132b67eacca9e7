"""Statements of the kind that Trino's users write, with Trino's answers, and a checker.

They are not part of this repository, so pytest collects this folder only when it is named.
$SANDBAR_DIALECT is the folder that holds check.py, cases.jsonl and workflows.jsonl.
"""

import os
import subprocess
import sys
from pathlib import Path

import object_stores
import pytest

from benchmarks.services.sandbar import write_catalog

DIALECT = Path(os.environ["SANDBAR_DIALECT"])
# Somewhat fewer than the workflows' queries that scan data files. The server answers the rest.
MIN_DISTRIBUTED = 35

both_protocols = pytest.mark.parametrize("protocol", ["flight", "trino"])


def check(server, name, protocol="flight"):
    cases = DIALECT / name
    uri = server.flight_uri if protocol == "flight" else server.http_uri
    command = [sys.executable, DIALECT / "check.py", f"--{protocol}={uri}", cases]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    print(done.stdout)
    count = len(cases.read_bytes().splitlines())
    assert done.stdout.splitlines()[-1] == f"{count} passed, 0 failed"


@both_protocols
def test_the_checker_passes_every_case(serve, warehouse, protocol):
    with serve(f"--warehouse={warehouse}") as server:
        check(server, "cases.jsonl", protocol)


@both_protocols
def test_every_workflow_passes_on_local_disk(serve, tmp_path, protocol):
    with serve(f"--conf={write_catalog(tmp_path, {})}") as server:
        check(server, "workflows.jsonl", protocol)


@pytest.mark.parametrize("workers", [0, 3])
def test_everything_passes_on_minio(serve, tmp_path, workers):
    with object_stores.minio(tmp_path / "minio") as store:
        properties = store.properties(store.endpoint, store.secret)
        properties["hive.metastore.catalog.dir"] = f"{store.roots[0]}/delta"
        with serve(f"--conf={write_catalog(tmp_path, properties)}", workers=workers) as server:
            check(server, "workflows.jsonl")
            if workers:
                # These read no table, so they show only that having workers changes nothing.
                check(server, "cases.jsonl")
                print(server.distributed_queries(), "statements ran on the workers")
                assert server.distributed_queries() >= MIN_DISTRIBUTED
