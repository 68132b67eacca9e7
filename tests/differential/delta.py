"""The generated rows as a Delta table, so that the same cases also go through a real scan."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from deltalake import write_deltalake

from benchmarks.services.sandbar import Sandbar
from tests.differential.generator import Case, Table, type_of

# Delta has no such types, or keeps no zone with each value.
UNSTORED = ("time_", "days_", "months_", "zoned_", "json_", "uuid_", "offset_", "address_")


def can_store(case: Case) -> bool:
    return bool(case.columns) and not any(name.startswith(UNSTORED) for name in case.columns)


def write_table(server: Sandbar, table: Table, cases: Sequence[Case], warehouse: Path) -> None:
    """A value that Sandbar got wrong here shows as a difference in the cases that read it.

    There is one file, as the order of rows decides which error comes first.
    """
    values = table.as_values(column for case in cases for column in case.columns)
    write_deltalake(warehouse / "awkward", server.query(f"SELECT * FROM {values} ORDER BY id"))


def scan(columns: Iterable[str]) -> str:
    """The casts give back lengths and precisions, which Delta does not keep."""
    casts = (f"CAST({name} AS {type_of(name)}) AS {name}" for name in sorted(set(columns)))
    return f"(SELECT {', '.join(['id', 'g', *casts])} FROM awkward) AS source"
