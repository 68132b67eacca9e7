"""The least that a statement costs: `SELECT 1`, and a filtered aggregate on a small table."""

import datetime as dt
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from deltalake import write_deltalake

from benchmarks.options import Options
from benchmarks.workload import Query, Suite, Workload

ROWS = 10_000
QUERIES = (
    Query("select-1", "SELECT 1"),
    Query(
        "filtered-aggregate",
        "SELECT count(*), sum(amount) FROM orders "
        "WHERE status = 'open' AND day >= DATE '2025-07-01'",
    ),
)


@contextmanager
def prepare(options: Options) -> Iterator[Suite]:
    folder = options.workspace.data("round-trip", _write_orders)
    workload = Workload("round-trip", folder, ("orders",), QUERIES)
    yield Suite([workload], ["postgresql", "sandbar", "sandbar-pyarrow", "sandbar-postgres"])


def _write_orders(folder: Path) -> None:
    ids = range(ROWS)
    columns = {
        "id": ids,
        "day": [dt.date(2025, 1, 1) + dt.timedelta(days=n * 37 % 365) for n in ids],
        "status": [("open", "paid", "sent")[n % 3] for n in ids],
        "amount": [n * 7919 % 1000 for n in ids],
    }
    write_deltalake(folder / "orders", pa.table(columns))
