"""Turns the lines of `templates/*.txt` into cases.

In a template:

- `{{a;b}}` makes a template for each choice, and `<<a;b>>` picks one at random.
- `$name` is a value from that pool or group of `values`, as a constant or a column. `$Name` keeps
  to one pool of the group throughout the case.
- A leading `3x` makes three times as many cases.
- In queries, `$t` and `$u` are tables of `id`, `g` (a few groups), `n` (small integers), `s`
  (text), and `x` and `y`, whose type changes from case to case. `$rows` is the table of all
  columns, and `@name` is one of them.

Each template has its own random stream, so editing one leaves the other cases as they were.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache
from pathlib import Path
from random import Random

from tests.differential.values import GROUPS, NESTED, POOLS

ROWS = 20
SESSION_ZONES = ("UTC", "UTC", "America/New_York", "Asia/Kathmandu")
EVERY_CHOICE = re.compile(r"\{\{(.*?)\}\}")
ONE_CHOICE = re.compile(r"<<(.*?)>>")
SLOT = re.compile(r"[$@](?!rows)([A-Za-z]{3,})")
COLUMN = re.compile(rf"\b(?:{'|'.join(POOLS)})_\d\b")
COLUMNS_PER_POOL = 4


class Shape(Enum):
    """The statement around a case's SQL. `$rows` is the table of all columns."""

    CONSTANT = "SELECT 0, {}"
    COLUMN = "SELECT id, {} FROM $rows ORDER BY id"
    WHOLE = "SELECT 0, {} FROM $rows"
    GROUPED = "SELECT g, {} FROM $rows GROUP BY g ORDER BY g"
    QUERY = "{}"


@dataclass(frozen=True)
class Case:
    family: str
    template: str
    shape: Shape
    sql: str
    zone: str

    @property
    def is_ordered(self) -> bool:
        return self.family != "queries"

    @property
    def columns(self) -> list[str]:
        return sorted(set(COLUMN.findall(self.sql)))


@dataclass(frozen=True)
class Table:
    """The rows that cases on columns read: `id`, `g`, and a few columns from each pool."""

    seed: int

    def literals(self, column: str) -> Sequence[str]:
        return _shuffled(self.seed, column)

    def as_values(self, columns: Iterable[str]) -> str:
        names = sorted(set(columns))
        cells = [
            [str(row) for row in range(ROWS)],
            [str(row % 5 or "NULL") for row in range(ROWS)],
            *([f"CAST({it} AS {type_of(name)})" for it in self.literals(name)] for name in names),
        ]
        rows = ", ".join(f"({', '.join(row)})" for row in zip(*cells, strict=True))
        return f"(VALUES {rows}) AS source ({', '.join(['id', 'g', *names])})"


def type_of(column: str) -> str:
    return POOLS[column.rpartition("_")[0]].type


@cache
def _shuffled(seed: int, column: str) -> Sequence[str]:
    literals = [*POOLS[column.rpartition("_")[0]].literals, "NULL"]
    random = Random(f"{seed} {column}")
    random.shuffle(literals)
    return random.sample((literals * ROWS)[:ROWS], ROWS)


def generate(seed: int) -> Iterator[Case]:
    for path in sorted(Path(__file__).with_name("templates").glob("*.txt")):
        for line in path.read_text(encoding="utf-8").splitlines():
            if not line or line.startswith("#"):
                continue
            weighted = re.fullmatch(r"(\d+)x (.*)", line)
            times, text = (int(weighted[1]), weighted[2]) if weighted else (1, line)
            for template in _expand(text):
                random = Random(f"{seed} {template}")
                cases = (case for _ in range(times) for case in _cases(path.stem, template, random))
                yield from dict.fromkeys(cases)


def _expand(template: str) -> Iterator[str]:
    if found := EVERY_CHOICE.search(template):
        for choice in found[1].split(";"):
            yield from _expand(template[: found.start()] + choice + template[found.end() :])
    else:
        yield template


def _cases(family: str, template: str, random: Random) -> Iterator[Case]:
    def case(shape: Shape, column_share: float, pattern: str = "{}") -> Case:
        sql = pattern.format(_fill(template, random, column_share))
        zone = random.choice(SESSION_ZONES) if family.startswith("datetime") else "UTC"
        return Case(family, template, shape, sql, zone)

    if family.endswith("queries"):
        yield case(Shape.QUERY, 0)
    elif family == "aggregates":
        yield case(Shape.WHOLE, 1)
        yield case(Shape.GROUPED, 1)
    elif family == "windows":
        yield case(Shape.COLUMN, 1)
    else:
        yield case(Shape.CONSTANT, 0)
        yield case(Shape.CONSTANT, 0)
        # Without TRY, one row that fails hides the answers of all the others.
        on_columns = case(Shape.COLUMN, 0.7, "try({})" if random.random() < 0.8 else "{}")
        if on_columns.columns:
            yield on_columns


def _fill(template: str, random: Random, column_share: float) -> str:
    """The first slot is a column if any may be; each later one is with that probability."""
    kept: dict[str, str] = {}
    slots = 0

    def value(slot: re.Match[str], may_nest: bool = True) -> str:
        nonlocal slots
        name = slot[1].lower()
        pool = random.choice(GROUPS.get(name, [name]))
        if slot[1] != name:
            pool = kept.setdefault(name, pool)
        elif may_nest and pool in NESTED and column_share < 1 and random.random() < 0.1:
            return SLOT.sub(lambda inner: value(inner, False), random.choice(NESTED[pool]))
        slots += 1
        if slot[0][0] == "@" or (column_share and (slots == 1 or random.random() < column_share)):
            return f"{pool}_{slots % COLUMNS_PER_POOL}"
        return POOLS[pool].null if random.random() < 0.04 else random.choice(POOLS[pool].literals)

    key = random.choice(GROUPS["key"])
    sql = ONE_CHOICE.sub(lambda choices: random.choice(choices[1].split(";")), template)
    sql = SLOT.sub(value, sql)
    for name, first, rows in (("t", 0, "id < 14"), ("u", 2, "id > 9")):
        columns = f"small_{first} AS n, short_{first} AS s, {key}_{first} AS x"
        table = f"(SELECT id, g, {columns}, {key}_{first + 1} AS y FROM $rows WHERE {rows})"
        sql = re.sub(rf"\${name}\b", table, sql)
    return sql
