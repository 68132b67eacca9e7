"""A warehouse with one table of several files, and clusters over it."""

from contextlib import ExitStack

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from launched import launch
from node_checks import FILES, ROWS

from benchmarks.services.workers import SECRET, run_workers


@pytest.fixture(scope="session")
def numbers(tmp_path_factory):
    """The option for a warehouse whose table `numbers` has `n` from 0 to below ROWS."""
    folder = tmp_path_factory.mktemp("numbers")
    for file in range(FILES):
        rows = pa.table({"n": range(file, ROWS, FILES)})
        write_deltalake(folder / "numbers", rows, mode="append")
    return f"--warehouse={folder}"


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_workers(binary, numbers, stack, tmp_path_factory):
    def start(count, *settings):
        options = [numbers, *(f"--set={setting}" for setting in settings)]
        folder = tmp_path_factory.mktemp("workers")
        return stack.enter_context(run_workers(binary, options, folder, count))

    return start


@pytest.fixture
def start_server(binary, numbers, stack, tmp_path):
    """With the launcher's secret, as the workers have, unless a setting says otherwise."""

    def start(addresses, *settings):
        settings = [f"cluster.workers={','.join(addresses)}", "cluster.min-scan-size=0B", *settings]
        options = [numbers, SECRET, *(f"--set={setting}" for setting in settings)]
        return stack.enter_context(launch(binary, tmp_path, *options, workers=0))

    return start
