"""What queries cost a cluster, and the tables that show it."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from benchmarks.report import markdown_table, milliseconds


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    server_cpu: float
    worker_cpus: tuple[float, ...]
    distributed: float
    """How many of the queries were large enough for the workers."""
    sent_bytes: float
    """By workers, to each other and to the server."""
    cache_hits: float
    cache_misses: float
    cached_bytes: float
    """The most that all caches held together. This is a level, so it is never summed."""

    @property
    def cpu(self) -> float:
        return self.server_cpu + sum(self.worker_cpus)

    def __add__(self, other: "Cost") -> "Cost":
        return self._combine(other, operator.add)

    def __sub__(self, other: "Cost") -> "Cost":
        return self._combine(other, operator.sub)

    def _combine(self, other: "Cost", by: Callable[[float, float], float]) -> "Cost":
        return Cost(
            by(self.seconds, other.seconds),
            by(self.server_cpu, other.server_cpu),
            tuple(map(by, self.worker_cpus, other.worker_cpus)),
            by(self.distributed, other.distributed),
            by(self.sent_bytes, other.sent_bytes),
            by(self.cache_hits, other.cache_hits),
            by(self.cache_misses, other.cache_misses),
            max(self.cached_bytes, other.cached_bytes),
        )


Costs = dict[str, Cost]
"""By query."""


def write_cluster_report(results: dict[str, Costs], baselines: dict[str, Costs]) -> str:
    """Both are by layout. A baseline is what the one node cost that took turns with that layout."""
    totals = {name: _total(costs) for name, costs in results.items()}
    first = next(iter(totals.values()))
    summary = [["Layout", *_figures(first, first), "Busiest in each query"]]
    for name, total in totals.items():
        # A query waits for its own busiest worker, even if that is another one each time.
        busiest = sum(max(cost.worker_cpus, default=0) for cost in results[name].values())
        figures = _figures(total, _total(baselines[name]))
        summary.append([name, *figures.values(), _share(busiest, total)])
    parts = [markdown_table(summary)]
    if {"pinned-1", "pinned-2"} <= totals.keys():
        speedup = totals["pinned-1"].seconds / totals["pinned-2"].seconds
        ceiling = totals["pinned-1"].seconds / _total(baselines["pinned-1"]).seconds
        parts.append(
            f"Two workers on a core each are {speedup:.2f} times as fast as one. "
            f"One node with all the cores, and nothing to send, is {ceiling:.2f} times as fast."
        )
    for name, costs in results.items():
        rows = [
            [query, *_figures(cost, baselines[name][query]).values()]
            for query, cost in costs.items()
        ]
        parts += [f"#### {name}", markdown_table([["Query", *summary[0][1:-1]], *rows])]
    return "\n\n".join(parts)


def _total(costs: Costs) -> Cost:
    return reduce(operator.add, costs.values())


def _figures(cost: Cost, one_node: Cost) -> dict[str, str]:
    lookups = cost.cache_hits + cost.cache_misses
    return {
        "Distributed": f"{cost.distributed:.0f}",
        "Time, ms": milliseconds(cost.seconds),
        "CPU, ms": milliseconds(cost.cpu),
        "Against one node": f"{cost.cpu / one_node.cpu:.2f}x",
        "Server's CPU, ms": milliseconds(cost.server_cpu),
        "Sent, MiB": f"{cost.sent_bytes / 2**20:,.1f}",
        "Cache hits": f"{cost.cache_hits / lookups:.1%}" if lookups else "",
        "Cached, MiB": f"{cost.cached_bytes / 2**20:,.0f}",
        "Busiest worker": _share(max(cost.worker_cpus, default=0), cost),
    }


def _share(cpu: float, cost: Cost) -> str:
    """As a multiple of the mean worker's."""
    workers = cost.worker_cpus
    return f"{cpu * len(workers) / sum(workers):.2f}x" if cost.distributed else ""
