"""What a new user gets wrong, and what one who knows Postgres asks about the session."""

import json

import psycopg
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from launched import launch

ACTIVITY = "SELECT pid, usename, datname, state, query FROM pg_stat_activity ORDER BY pid"
ENDLESS = "DECLARE c CURSOR WITH HOLD FOR SELECT * FROM generate_series(1, 1000000000000)"


def test_a_table_given_as_the_warehouse_is_pointed_out(binary, tmp_path):
    write_deltalake(tmp_path / "warehouse", pa.table({"id": [1]}))
    with launch(binary, tmp_path) as server:
        assert "is itself a Delta table" in server.log.read_text()


def test_activity_shows_the_running_statements_that_the_user_may_see(binary, tmp_path):
    rules = tmp_path / "rules.json"
    everything = {"user": "admin", "allow": ["execute", "view"]}
    rules.write_text(json.dumps({"queries": [everything, {"allow": ["execute"]}]}))
    options = ["--set=access-control.name=file", f"--set=security.config-file={rules}"]
    with (
        launch(binary, tmp_path, *options) as server,
        server.postgres("ada") as ada,
        server.postgres("admin") as admin,
        server.postgres("eve") as eve,
    ):

        def row(connection, query):
            return (connection.info.backend_pid, connection.info.user, "delta", "active", query)

        assert ada.execute("SELECT pg_backend_pid()").fetchall() == [(ada.info.backend_pid,)]
        ada.execute(ENDLESS)
        assert admin.execute(ACTIVITY).fetchall() == [row(ada, ENDLESS), row(admin, ACTIVITY)]
        assert eve.execute(ACTIVITY).fetchall() == [row(eve, ACTIVITY)]


def test_temporary_tables_stop_at_their_limit_and_have_room_again_when_dropped(binary, tmp_path):
    create = "CREATE TEMP TABLE {} AS SELECT random() AS x FROM generate_series(1, 80000)"
    limit = "--set=session.max-temporary-size=1MB"
    with launch(binary, tmp_path, limit) as server, server.postgres() as connection:
        connection.execute(create.format("first"))
        with pytest.raises(psycopg.Error, match=r"EXCEEDED_SPILL_LIMIT.*max-temporary-size"):
            connection.execute(create.format("second"))
        connection.execute("DROP TABLE first")
        connection.execute(create.format("second"))
        assert connection.execute("SELECT count(*) FROM second").fetchall() == [(80000,)]
