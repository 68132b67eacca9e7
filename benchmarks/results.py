"""What was measured, in the shape that results.json has."""

import statistics
from dataclasses import dataclass, field


@dataclass
class QueryResult:
    seconds: list[float] = field(default_factory=list)
    """The first run, then each repeat. Empty if any of them did not finish."""
    problem: str | None = None
    """An error or a wrong answer, in any run."""

    @property
    def first(self) -> float | None:
        return self.seconds[0] if self.seconds else None

    @property
    def repeat(self) -> float | None:
        return statistics.median(self.seconds[1:]) if self.seconds else None


@dataclass
class EngineResult:
    queries: dict[str, QueryResult]
    version: str = "unknown"
    open_seconds: float | None = None
    """Opening or loading the tables, unless the first runs include it."""
    peak_memory_bytes: int = 0

    @property
    def firsts(self) -> list[float | None]:
        return [query.first for query in self.queries.values()]

    @property
    def repeats(self) -> list[float | None]:
        return [query.repeat for query in self.queries.values()]


@dataclass
class WorkloadResult:
    name: str
    queries: list[str]
    engines: dict[str, EngineResult]


def total(times: list[float | None]) -> float | None:
    """None if any time is missing: a sum over fewer queries would flatter the engine."""
    known = [time for time in times if time is not None]
    return sum(known) if len(known) == len(times) else None


def geometric_mean(times: list[float | None]) -> float | None:
    known = [time for time in times if time is not None]
    return statistics.geometric_mean(known) if len(known) == len(times) else None
