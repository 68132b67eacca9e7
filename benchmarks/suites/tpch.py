"""The 22 TPC-H queries on local Delta tables."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal

from benchmarks.data.tpch import TABLES, write_tpch
from benchmarks.options import Options
from benchmarks.workload import Query, Suite, Workload
from benchmarks.workspace import PACKAGE, Workspace

ENGINES = ["sandbar", "sandbar-cache-off", "duckdb-delta", "duckdb-parquet", "duckdb-memory"]


@contextmanager
def prepare(options: Options) -> Iterator[Suite]:
    yield Suite([tpch_workload(options.workspace, options.scale)], ENGINES)


def tpch_workload(workspace: Workspace, scale: float) -> Workload:
    name = f"tpch-sf{scale:g}"
    folder = workspace.data(name, lambda folder: write_tpch(folder, scale))
    return Workload(name, folder, TABLES, tuple(_query(number, scale) for number in range(1, 23)))


def _query(number: int, scale: float) -> Query:
    # The specification sets Q11's fraction to 0.0001 divided by the scale factor.
    fraction = round(Decimal("0.0001") / Decimal(str(scale)), 10)
    sql = (PACKAGE / f"queries/tpch/q{number:02}.sql").read_text().format(fraction=f"{fraction:f}")
    _, _, order_by = sql.partition("ORDER BY")
    return Query(f"q{number}", sql, tuple(re.findall(r"\b[a-z_]+\b", order_by)))
