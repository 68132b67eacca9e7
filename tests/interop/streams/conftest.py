"""One server for this folder's tests, and for each test a table name of its own."""

import uuid

import pytest
from launched import launch


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("server") / "warehouse"


@pytest.fixture(scope="module")
def lake(binary, folder):
    with launch(binary, folder.parent) as server:
        yield server


@pytest.fixture
def location(folder):
    """`location(name)` is the folder of a table that the server has made."""
    return lambda name: next((folder / "default").glob(f"{name}-*"))


@pytest.fixture
def name():
    return f"t_{uuid.uuid4().hex[:12]}"


@pytest.fixture
def run(lake):
    """`run(sql)` gives the rows, on a connection that sets nothing."""
    with lake.postgres() as connection:

        def run_sql(sql):
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

        yield run_sql
