"""Small queries on a table of 100,000 files in 1,000 commits, where the log is the cost."""

from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.data.big_log import day_of, write_big_log
from benchmarks.options import Options
from benchmarks.workload import Query, Suite, Workload

QUERIES = (
    Query("point-lookup", "SELECT id, amount, day FROM events WHERE id = 6543210"),
    Query("partition-sum", f"SELECT sum(amount) FROM events WHERE day = DATE '{day_of(321)}'"),
    Query("count", "SELECT count(*) FROM events"),
)


@contextmanager
def prepare(options: Options) -> Iterator[Suite]:
    folder = options.workspace.data("big-log", lambda folder: write_big_log(folder / "events"))
    workload = Workload(
        "big-log", folder, ("events",), QUERIES, needs_delta_log=True, process_per_query=True
    )
    yield Suite([workload], ["sandbar-postgres", "sandbar-pyarrow", "sandbar", "delta-rs"])
