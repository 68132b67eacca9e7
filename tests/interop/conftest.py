"""Fixtures that run the real binary, which $SANDBAR_BINARY names, on free loopback ports."""

import os
import uuid
from pathlib import Path

import pytest
from tables import Table

from benchmarks.services.sandbar import run_sandbar

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=15, help="how many servers test_kills.py kills")
    parser.addoption("--commits", type=int, default=80, help="commits of the 8 writers together")
    parser.addoption("--model-seeds", type=int, help="seeds for each layout of test_model.py")
    parser.addoption("--ingest-kills", type=int, default=3, help="30 lands a million messages")
    parser.addoption("--worker-kills", type=int, default=4, help="how many workers are killed")
    parser.addoption("--cluster-scale", type=float, help="all of TPC-H and TPC-DS on each cluster")


@pytest.fixture(scope="session")
def binary():
    path = os.environ.get("SANDBAR_BINARY")
    if not path:
        pytest.exit("Set SANDBAR_BINARY to the path of the sandbar binary", returncode=2)
    return Path(path).resolve()


@pytest.fixture(scope="session")
def serve(binary, tmp_path_factory):
    """`with serve(arguments, workers=3) as server`. Logs are in a `server` folder of pytest's."""

    def start(*arguments, **options):
        return run_sandbar(binary, arguments, tmp_path_factory.mktemp("server"), **options)

    return start


@pytest.fixture(scope="session", params=["256MB", "0B"], ids=["cache-on", "cache-off"])
def cache_option(request):
    return f"--set=cache.max-size={request.param}"


@pytest.fixture(scope="session")
def warehouse(tmp_path_factory):
    return tmp_path_factory.mktemp("warehouse")


@pytest.fixture(scope="session")
def server(serve, warehouse, cache_option):
    # More tasks than a small table has files, so that scans split files.
    with serve(f"--warehouse={warehouse}", "--set=task.concurrency=8", cache_option) as server:
        yield server


@pytest.fixture
def table(server, warehouse):
    """A name of the test's own in the running server's warehouse, with no folder yet."""
    return Table(server, warehouse / f"t_{uuid.uuid4().hex[:12]}")
