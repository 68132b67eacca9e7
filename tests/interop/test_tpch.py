"""The 22 TPC-H queries give DuckDB's answers through both protocols' real clients."""

import pytest
from adbc_driver_flightsql import dbapi

from benchmarks.answers import right_answers
from benchmarks.engines import arrow_rows
from benchmarks.events import as_text
from benchmarks.services.sandbar import parse_csv
from benchmarks.suites.tpch import tpch_workload
from benchmarks.suites.tpch_deletion_vectors import with_deletion_vectors
from benchmarks.workspace import Workspace

# Large enough that no query's answer is empty.
SCALE = 0.05


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("tpch"))


@pytest.fixture(scope="module", params=["plain", "deletion-vectors"])
def workload(request, workspace):
    plain = tpch_workload(workspace, SCALE)
    return plain if request.param == "plain" else with_deletion_vectors(workspace, plain)


@pytest.fixture(scope="module")
def answers(workload):
    return right_answers(workload)


@pytest.fixture(scope="module")
def tpch_server(serve, workload, cache_option):
    with serve(f"--warehouse={workload.folder}", cache_option) as server:
        yield server


@pytest.mark.parametrize("number", range(1, 23))
def test_query_through_psql_and_adbc(tpch_server, workload, answers, number):
    query = workload.queries[number - 1]
    answer = answers[query.name]
    assert any(cell for row in answer.rows for cell in row), "an empty answer proves little"

    through_psql = answer.difference(parse_csv(tpch_server.psql(query.sql)))
    with (
        dbapi.connect(tpch_server.flight_uri, autocommit=True) as client,
        client.cursor() as cursor,
    ):
        cursor.execute(query.sql)
        through_adbc = answer.difference(as_text(arrow_rows(cursor.fetch_arrow_table())))
    assert (through_psql, through_adbc) == (None, None)
