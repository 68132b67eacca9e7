"""What a worker reports to the runner. It must load in every environment: no packages here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

TextRow = list[str | None]


@dataclass(frozen=True)
class Opened:
    version: str
    seconds: float


@dataclass(frozen=True)
class Ran:
    query: str
    seconds: float
    answers: list[list[TextRow]]
    """Each client's rows."""
    peak_memory_bytes: int


@dataclass(frozen=True)
class Failed:
    query: str
    error: str


Event = Opened | Ran | Failed


def as_text(rows: Iterable[Sequence[object]]) -> list[TextRow]:
    """Text is the one form that every client can give, psql included."""
    return [[None if value is None else str(value) for value in row] for row in rows]
