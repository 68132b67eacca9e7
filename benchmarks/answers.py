"""The right answers, from DuckDB with its delta extension, and what counts as giving them."""

import itertools
import json
from dataclasses import asdict, dataclass
from decimal import Decimal, InvalidOperation
from pathlib import Path

import pyarrow as pa

from benchmarks.engines import arrow_rows
from benchmarks.engines.duckdb import delta_connection
from benchmarks.events import TextRow, as_text
from benchmarks.workload import Query, Workload
from benchmarks.workspace import digest

# Doubles that are summed in another order differ in their last digits.
DOUBLE_TOLERANCE = Decimal("1e-11")
# No average or quotient in the suites has a coarser scale in Trino.
COARSEST_ROUNDING = -2


@dataclass(frozen=True)
class Answer:
    rows: list[TextRow]
    kinds: list[str]
    """Of each column: `text`, `exact` for integers and decimals, or `double`."""
    order_by: list[int]
    roundings: int = 1

    def difference(self, rows: list[TextRow]) -> str | None:
        """How `rows` differ from this answer, if they do."""
        if len(rows) != len(self.rows):
            return f"expected {len(self.rows)} rows, got {len(rows)}"
        if rows and len(rows[0]) != len(self.kinds):
            return f"expected {len(self.kinds)} columns, got {len(rows[0])}"
        remaining = iter(rows)
        try:
            for _, ties in itertools.groupby(self.rows, self._order_key):
                expected = sorted(ties, key=self._sort_key)
                actual = sorted(itertools.islice(remaining, len(expected)), key=self._sort_key)
                for want, got in zip(expected, actual, strict=True):
                    same = list(map(self._same_value, self.kinds, want, got))
                    if not all(same):
                        return f"in column {same.index(False) + 1}, expected {want}, got {got}"
        except InvalidOperation:
            return "expected a number, got something else"
        return None

    def _order_key(self, row: TextRow) -> TextRow:
        return [row[index] for index in self.order_by]

    def _sort_key(self, row: TextRow) -> list[tuple[()] | tuple[str | Decimal]]:
        """Doubles come last, as rounding may change their order."""
        cells = sorted(zip(self.kinds, row, strict=True), key=lambda cell: cell[0] == "double")
        return [
            () if value is None else (value if kind == "text" else Decimal(value),)
            for kind, value in cells
        ]

    def _same_value(self, kind: str, expected: str | None, actual: str | None) -> bool:
        if kind == "text" or expected is None or actual is None:
            return expected == actual
        want, got = Decimal(expected), Decimal(actual)
        if kind == "exact":
            return want == got
        # DuckDB averages and divides decimals as doubles. Trino rounds them to a decimal scale.
        last_digit = got.as_tuple().exponent
        if not isinstance(last_digit, int):
            return str(want) == str(got)
        rounding = Decimal("0.5").scaleb(min(last_digit, COARSEST_ROUNDING))
        return abs(want - got) <= rounding * self.roundings + abs(want) * DOUBLE_TOLERANCE


def right_answers(workload: Workload) -> dict[str, Answer]:
    """Kept beside the data that they come from, and so remade with it."""
    kept = workload.folder / ".answers"
    paths = {query: kept / f"{digest(repr(query))}.json" for query in workload.queries}
    if missing := [query for query, path in paths.items() if not path.exists()]:
        kept.mkdir(exist_ok=True)
        with delta_connection(kept) as duckdb:
            for table in workload.tables:
                duckdb.open_table(table, str(workload.folder / table))
            for query in missing:
                _save(answer_of(query, duckdb.execute(query.text(for_duckdb=True))), paths[query])
    return {query.name: Answer(**json.loads(path.read_text())) for query, path in paths.items()}


def answer_of(query: Query, table: pa.Table) -> Answer:
    kinds = [_kind(field.type) for field in table.schema]
    places = {str(place + 1): place for place in range(table.num_columns)}
    places |= {name.lower(): table.column_names.index(name) for name in table.column_names}
    order_by = [places[key] for key in itertools.takewhile(places.__contains__, query.order_by)]
    return Answer(as_text(arrow_rows(table)), kinds, order_by, query.roundings)


def _kind(data_type: pa.DataType) -> str:
    if pa.types.is_floating(data_type):
        return "double"
    return "exact" if pa.types.is_integer(data_type) or pa.types.is_decimal(data_type) else "text"


def _save(answer: Answer, path: Path) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(asdict(answer)))
    partial.replace(path)
