"""A property: no cluster changes a query's rows. $SANDBAR_SEEDS chooses other seeds."""

import itertools
import random
from contextlib import ExitStack
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
from clusters import CLUSTERS, start_cluster
from random_runs import (
    QUERIES_PER_SEED,
    difference,
    load_tables,
    open_peer,
    seeds,
    supported_queries,
)

from benchmarks.sql import quote_text

MOST_FILES = 12


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("random")


@pytest.fixture(scope="module")
def one_node(serve, folder):
    with serve(f"--warehouse={folder}", workers=0) as server:
        yield server


@pytest.fixture(scope="module")
def clusters(serve, folder):
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(start_cluster(serve, name, f"--warehouse={folder}"))
            for name in CLUSTERS
        }


def local_copies(table, folder, peer, servers):
    """The same rows where no worker can read them: in a temporary table, and in a loose file."""
    temporary, loose = f"{table.sql}_temporary", f"{table.sql}_loose"
    file = folder / f"{loose}.parquet"
    pq.write_table(peer.table(table.sql).to_arrow_table(), file)
    servers[0].query(f"CREATE VIEW {loose} AS SELECT * FROM read_parquet({quote_text(file)})")
    for server in servers:
        server.query(f"CREATE TEMPORARY TABLE {temporary} AS SELECT * FROM {table.sql}")
    for name in (temporary, loose):
        peer.sql(f"CREATE VIEW {name} AS FROM {table.sql}")
        yield replace(table, sql=name)


@pytest.mark.parametrize("seed", seeds("0"))
def test_rows_equal_one_nodes(one_node, clusters, folder, seed):
    rng, peer = random.Random(seed), open_peer()
    tables = list(load_tables(rng, folder, seed, peer, MOST_FILES))
    tables += local_copies(tables[-1], folder, peer, [one_node, *clusters.values()])

    def fault(generator, relation, cluster):
        """Describes the smallest part of the query that goes wrong, if the whole does."""
        sql, (_, settings) = generator.text(relation), CLUSTERS[cluster]
        disabled = "all" if "optimizer.disabled-rules=all" in settings else ""
        check = (disabled, sql, one_node.query(sql), relation.is_ordered)
        if not (problem := difference(clusters[cluster], *check)):
            return None
        smaller = (fault(generator, part, cluster) for part in relation.inputs)
        return next(filter(None, smaller), f"{sql}\n  {problem}\n  on {cluster}")

    def distributed():
        return sum(server.distributed_queries() for server in clusters.values())

    before, queries = distributed(), supported_queries(seed, tables, peer, one_node)
    faults = [
        fault(generator, query, cluster)
        for generator, query in itertools.islice(queries, QUERIES_PER_SEED)
        for cluster in clusters
    ]
    if any(faults):
        pytest.fail("\n\n".join(filter(None, faults)), pytrace=False)
    assert len(faults) == QUERIES_PER_SEED * len(clusters), "too many queries were refused"
    # The others read no file, or only what the coordinator alone can read.
    assert distributed() - before > len(faults) / 2
