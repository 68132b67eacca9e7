"""TPC-H and TPC-DS give one node's answers on a cluster, with their tables on MinIO.

By default the tables are tiny and each cluster gets a few of the queries. `--cluster-scale 1`
gives every query to every cluster.
"""

import os
from dataclasses import replace
from pathlib import Path

import object_stores
import pytest
from clusters import CLUSTERS, on_workers, start_cluster
from deltalake import DeltaTable, write_deltalake

from benchmarks.answers import answer_of
from benchmarks.engines import arrow_rows
from benchmarks.events import as_text
from benchmarks.services.minio import BUCKET, upload
from benchmarks.suites.tpcds import tpcds_workload
from benchmarks.suites.tpch import tpch_workload
from benchmarks.suites.tpch_deletion_vectors import with_deletion_vectors
from benchmarks.workspace import Workspace

QUICK_SCALE = 0.01
# A cluster of the quick run gets every so many of the queries.
QUICK_STEPS = {"tpch": 3, "tpcds": 25}
FILES = 7


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with object_stores.minio(tmp_path_factory.mktemp("minio")) as store:
        yield store


def in_many_files(workspace, workload):
    """The generators make one file of a small table, which would leave most workers idle."""

    def make(folder):
        for table in workload.tables:
            rows = DeltaTable(workload.folder / table).to_pyarrow_dataset().to_table()
            step = max(len(rows) // FILES + 1, 100)
            for start in range(0, max(len(rows), 1), step):
                write_deltalake(folder / table, rows.slice(start, step), mode="append")

    name = f"{workload.name}-many-files"
    return replace(workload, name=name, folder=workspace.data(name, make))


@pytest.fixture(scope="module", params=["tpch", "tpcds"])
def suite(request):
    return request.param


@pytest.fixture(scope="module")
def workload(suite, pytestconfig, tmp_path_factory):
    scale = pytestconfig.getoption("cluster_scale") or QUICK_SCALE
    kept = os.environ.get("SANDBAR_BENCH_DIR")
    workspace = Workspace(Path(kept) if kept else tmp_path_factory.mktemp(suite))
    if suite == "tpcds":
        return in_many_files(workspace, tpcds_workload(workspace, scale))
    plain = in_many_files(workspace, tpch_workload(workspace, scale))
    return with_deletion_vectors(workspace, plain)


@pytest.fixture(scope="module")
def catalog_options(store, workload):
    for table in workload.tables:
        upload(workload.folder / table, store.files, f"{BUCKET}/{workload.name}/{table}")
    return store.warehouse_options(workload.name)


@pytest.fixture(scope="module")
def one_node(serve, catalog_options):
    with serve(*catalog_options, workers=0) as server:
        yield server


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("cluster", CLUSTERS)
def test_a_cluster_gives_one_nodes_answers(
    serve, pytestconfig, suite, workload, catalog_options, one_node, cluster
):
    queries, faults = workload.queries, []
    if not pytestconfig.getoption("cluster_scale"):
        queries = queries[list(CLUSTERS).index(cluster) :: QUICK_STEPS[suite]]
    with start_cluster(serve, cluster, *catalog_options) as server:
        for query in queries:
            answer = answer_of(query, one_node.query(query.sql))
            try:
                with on_workers(server):
                    problem = answer.difference(as_text(arrow_rows(server.query(query.sql))))
            except Exception as error:  # The client has several kinds, and all are listed.
                problem = str(error)
            if problem:
                faults.append(f"{query.name}: {problem}")
        assert "Stage" in str(server.query(f"EXPLAIN {queries[0].sql}").to_pylist())
    assert not faults, "\n".join(faults)
