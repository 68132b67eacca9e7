"""Asks Trino and Sandbar. Expressions share a statement, which is halved while it fails."""

import http.client
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
from adbc_driver_manager import Error as AdbcError

from benchmarks.services.sandbar import Sandbar
from benchmarks.sql import quote_text
from benchmarks.workspace import SetupError, digest
from tests.differential.answers import Answer, Failure, Rows, from_arrow, from_trino
from tests.differential.generator import Case, Shape, Table

BATCH_SIZE = 8
ERROR_NAME = re.compile(r"\[FlightSQL\] ([A-Z_]+): (.*)", re.DOTALL)
Reply = dict[str, Any]
"""From Trino: `columns` and `data`, or `error` with a name and a message."""
Source = Callable[[Iterable[str]], str]
"""Gives a relation that has these columns of the table."""


def statement(cases: Sequence[Case], source: Source, pattern: str = "{0}") -> str:
    sql = cases[0].shape.value.format(", ".join(pattern.format(case.sql) for case in cases))
    return sql.replace("$rows", source(column for case in cases for column in case.columns))


def batches(cases: Iterable[Case]) -> Iterator[list[Case]]:
    def kind(case: Case) -> tuple[str, str]:
        return case.zone, case.shape.name

    for _, group in itertools.groupby(sorted(cases, key=kind), kind):
        alike = list(group)
        size = 1 if alike[0].shape is Shape.QUERY else BATCH_SIZE
        yield from (alike[start : start + size] for start in range(0, len(alike), size))


def _halves(cases: Sequence[Case]) -> tuple[Sequence[Case], Sequence[Case]]:
    return cases[: len(cases) // 2], cases[len(cases) // 2 :]


@dataclass
class RecordedTrino:
    """Keeps every reply in a file, and needs the server only for what is not there yet."""

    path: Path
    table: Table
    port: Callable[[], int]
    replies: dict[str, Reply] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        with self.path.open() as lines:
            self.replies.update(map(json.loads, lines))

    def answers(self, cases: Sequence[Case]) -> dict[Case, Answer]:
        for batch in batches(case for case in cases if self._key(case) not in self.replies):
            self._record(batch)
        return {case: _trino_answer(self.replies[self._key(case)]) for case in cases}

    def _key(self, case: Case) -> str:
        return digest(f"{case.zone} {statement([case], self.table.as_values)}")

    def _record(self, cases: Sequence[Case]) -> None:
        reply = _ask_trino(self.port(), statement(cases, self.table.as_values), cases[0].zone)
        if "error" in reply and len(cases) > 1:
            for half in _halves(cases):
                self._record(half)
            return
        with self.path.open("a") as lines:
            for place, case in enumerate(cases, 1):
                own = reply
                if "error" not in reply and case.shape is not Shape.QUERY:
                    data = [[row[place]] for row in reply["data"]]
                    own = {"columns": [reply["columns"][place]], "data": data}
                self.replies[self._key(case)] = own
                print(json.dumps([self._key(case), own]), file=lines)


def _ask_trino(port: int, sql: str, zone: str) -> Reply:
    headers = {
        "X-Trino-User": "differential",
        "X-Trino-Time-Zone": zone,
        "X-Trino-Client-Capabilities": "PARAMETRIC_DATETIME",
    }
    data: list[Any] = []
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/v1/statement", sql.encode(), headers)
        while True:
            page = json.load(connection.getresponse())
            if error := page.get("error"):
                if error["errorName"] in ("SERVER_STARTING_UP", "NO_NODES_AVAILABLE"):
                    raise SetupError(f"Trino is not ready: {error['message']}")
                return {"error": [error["errorName"], error.get("message", "")]}
            data += page.get("data", [])
            if "nextUri" not in page:
                return {"columns": page["columns"], "data": data}
            connection.request("GET", urlsplit(page["nextUri"]).path, headers=headers)


def _trino_answer(reply: Reply) -> Answer:
    if "error" in reply:
        return Failure(*reply["error"])
    signatures = [column["typeSignature"] for column in reply["columns"]]
    rows = [list(map(from_trino, row, signatures)) for row in reply["data"]]
    # The protocol spells a decimal's type with a space, and `typeof` does not.
    types = (re.sub(r"(?<=\d), (?=\d)", ",", column["type"]) for column in reply["columns"])
    return Rows([name.lower() for name in types], rows)


def ask_sandbar(server: Sandbar, cases: Sequence[Case], source: Source) -> dict[Case, Answer]:
    server.query(f"SET TIME ZONE {quote_text(cases[0].zone)}")
    try:
        if cases[0].shape is Shape.QUERY:
            return {cases[0]: _query_answer(server, statement(cases, source))}
        rows = _rows(server.query(statement(cases, source, "{0}, typeof({0})")))
    except (AdbcError, pa.ArrowException, OSError) as error:
        if len(cases) == 1:
            named = ERROR_NAME.search(str(error))
            return {cases[0]: Failure(*named.groups()) if named else Failure("", str(error))}
        first, second = (ask_sandbar(server, half, source) for half in _halves(cases))
        return first | second
    return {
        case: Rows([rows[0][2 * place]], [[row[2 * place - 1]] for row in rows])
        for place, case in enumerate(cases, 1)
    }


def _query_answer(server: Sandbar, sql: str) -> Rows:
    table = server.query(sql)
    names = [f"c{index}" for index in range(table.num_columns)]
    # The outer join gives a row even where the query has none.
    [types] = _rows(
        server.query(
            f"SELECT {', '.join(f'typeof({name})' for name in names)} FROM (VALUES 1) "
            f"LEFT JOIN ({sql}) AS answer ({', '.join(names)}) ON false"
        )
    )
    return Rows(types, _rows(table))


def _rows(table: pa.Table) -> list[list[Any]]:
    return [list(map(from_arrow, row)) for row in zip(*table.columns, strict=True)]
