"""One cluster of three workers, whose tables lie in folders named after them."""

import uuid

import pytest
from peers import connect
from tables import Table

FILES, ROWS = 6, 600


@pytest.fixture(scope="session")
def cluster_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shares")


@pytest.fixture(scope="session")
def cluster(serve, cluster_folder):
    """Its table `numbers` has `n` from 0 to 599, in six files."""
    options = f"--warehouse={cluster_folder}", "--set=delta.unique-table-location=false"
    with serve(*options, workers=3) as server:
        numbers = Table(server, cluster_folder / "numbers")
        for start in range(0, ROWS, ROWS // FILES):
            numbers.append({"n": range(start, start + ROWS // FILES)})
        yield server


@pytest.fixture
def table(cluster, cluster_folder):
    return Table(cluster, cluster_folder / "default" / f"t_{uuid.uuid4().hex[:12]}")


class Session:
    """Runs statements in which `{}` stands for the test's table."""

    def __init__(self, table, connection):
        self.table, self.connection = table, connection

    def __call__(self, *statements):
        """Gives the last one's cursor."""
        named = (sql.replace("{}", self.table.name) for sql in statements)
        return [self.connection.execute(sql) for sql in named][-1]

    def on_workers(self, sql):
        before = self.table.server.distributed_queries()
        cursor = self(sql)
        assert self.table.server.distributed_queries() > before, "it ran on the coordinator alone"
        return cursor

    def rows(self, sql):
        return sorted(self.on_workers(sql))


@pytest.fixture
def run(table):
    with connect(table.server) as connection:
        yield Session(table, connection)
