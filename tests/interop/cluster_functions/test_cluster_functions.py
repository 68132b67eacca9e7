"""The differential test's expressions give the same answers on workers as on one node.

This takes every twelfth batch of them. With SANDBAR_BATCH_STEP=1 it takes all.
"""

import os
import re

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tests.differential.answers import Failure
from tests.differential.engines import ask_sandbar, batches, statement
from tests.differential.generator import ROWS, Shape, Table, generate, type_of
from tests.differential.verdicts import differing_rows

STEP = int(os.environ.get("SANDBAR_BATCH_STEP", "12"))
FILES = 4
TABLE = Table(seed=1)
CASES = [case for case in generate(TABLE.seed) if case.columns]
FAMILIES = sorted({case.family for case in CASES})
FAULTS = ("", "GENERIC_INTERNAL_ERROR", "REMOTE_TASK_ERROR", "REMOTE_HOST_GONE")


@pytest.fixture(scope="module")
def servers(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("functions")
    for first in range(FILES):
        ids = pa.array(range(first, ROWS, FILES), pa.int32())
        write_deltalake(folder / "ids", pa.table({"id": ids}), mode="append")
    warehouse = f"--warehouse={folder}"
    with serve(warehouse, workers=0) as alone, serve(warehouse, workers=2) as cluster:
        yield alone, cluster


def source(columns):
    """Delta lacks some of the types, so each value is chosen by the id that is scanned."""
    items = ["id", "nullif(id % 5, 0) AS g"]
    for name in sorted(set(columns)):
        values = ", ".join(f"CAST({it} AS {type_of(name)})" for it in TABLE.literals(name))
        items.append(f"ARRAY[{values}][id + 1] AS {name}")
    # So small a scan has one partition, over which nothing would be planned in parts.
    ids = " UNION ALL ".join(f"SELECT id FROM ids WHERE id % 2 = {half}" for half in (0, 1))
    return f"(SELECT {', '.join(items)} FROM ({ids})) AS source"


def agree(case, expected, found):
    if isinstance(expected, Failure) or isinstance(found, Failure):
        # Where rows fail in different ways, either error may come first.
        both_fail = isinstance(expected, Failure) and isinstance(found, Failure)
        return both_fail and (found.name == expected.name or found.name not in FAULTS)
    return expected.types == found.types and not differing_rows(case, expected, found)


def runs_on_workers(cluster, cases):
    """Whether the operator that computes these expressions is below the network in EXPLAIN."""
    sql = statement(cases, source).removesuffix(" ORDER BY id")
    plan = "\n".join(cluster.query(f"EXPLAIN {sql}").columns[-1].to_pylist())
    coordinator, network, workers = plan.partition("Network")
    match cases[0].family:
        case "aggregates":
            return "Aggregate" in workers
        case "windows":
            return "Window" in workers or any("PARTITION BY" not in it.sql for it in cases)
    return bool(network) and not re.search(r"ProjectionExec: .*\(", coordinator)


@pytest.mark.parametrize("family", FAMILIES)
def test_workers_give_the_answers_of_one_node(servers, family):
    _, cluster = servers
    differences, kept_back = [], []
    before = cluster.distributed_queries()
    for batch in list(batches(case for case in CASES if case.family == family))[::STEP]:
        expected, found = (ask_sandbar(server, batch, source) for server in servers)
        differences += [
            (case.sql, expected[case], found[case])
            for case in batch
            if not agree(case, expected[case], found[case])
        ]
        answered = [case for case in batch if not isinstance(expected[case], Failure)]
        if (
            answered
            and batch[0].shape is not Shape.QUERY
            and not runs_on_workers(cluster, answered)
        ):
            kept_back.append([case.sql for case in answered])
    assert differences == []
    assert kept_back == []
    assert cluster.distributed_queries() > before
