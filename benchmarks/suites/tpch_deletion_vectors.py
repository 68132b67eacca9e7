"""TPC-H as it is, and on the same files with one row in a hundred deleted by deletion vectors."""

import os
import random
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from benchmarks.data.deletion_vectors import delete_rows
from benchmarks.options import Options
from benchmarks.suites.tpch import tpch_workload
from benchmarks.workload import Suite, Workload
from benchmarks.workspace import Workspace


@contextmanager
def prepare(options: Options) -> Iterator[Suite]:
    plain = tpch_workload(options.workspace, options.scale)
    workloads = [plain, with_deletion_vectors(options.workspace, plain)]
    yield Suite(workloads, ["sandbar", "sandbar-cache-off", "duckdb-delta"])


def with_deletion_vectors(workspace: Workspace, plain: Workload) -> Workload:
    def make(folder: Path) -> None:
        for table in plain.tables:
            shutil.copytree(plain.folder / table, folder / table, copy_function=os.link)
            delete_rows(folder / table, _scattered_positions)

    name = f"{plain.name}-deletion-vectors"
    return replace(plain, name=name, folder=workspace.data(name, make), needs_delta_log=True)


def _scattered_positions(row_count: int) -> list[int]:
    # Row 0 gives even the smallest file a vector. It holds a region and a nation that no query
    # asks for, so no query loses its work.
    return [0, *random.Random(row_count).sample(range(row_count), row_count // 100)]
