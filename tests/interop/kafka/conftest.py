"""A broker and a server for all tests, and a topic and a table for each."""

import uuid

import pytest
from ingesting import Pipe

from benchmarks.services.kafka import MockCluster


@pytest.fixture(scope="session")
def broker():
    with MockCluster() as broker:
        yield broker


@pytest.fixture(scope="session")
def lake(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lake")
    with serve(f"--warehouse={folder}", "--set=maintenance.interval=1s") as server:
        server.query("CREATE SCHEMA bronze")
        yield server, folder


@pytest.fixture
def pipe(binary, broker, lake, tmp_path):
    name = f"t_{uuid.uuid4().hex[:12]}"
    broker.create_topic(name, 4)
    return Pipe(binary, broker, *lake, name, tmp_path)
