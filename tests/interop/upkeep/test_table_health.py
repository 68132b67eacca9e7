"""`system.table_health` agrees with the log, and its statements mend what it finds."""

import json

import psycopg
import pytest
from deltalake import DeltaTable
from peers import assert_peers_read, commits
from table_log import Log
from tended import append_each, proxied

FIXES = "small_file_fix", "deleted_row_fix", "checkpoint_fix"


def fixes(health):
    return [getattr(health, name) for name in FIXES]


def test_the_figures_are_the_logs_and_each_statement_mends_its_own(start, lake):
    path, name = lake / "odd", '''"select"."it's ""odd"""'''
    with start() as tended:
        tended.run('CREATE SCHEMA "select"')
        tended.run(
            f"CREATE TABLE {name} (id int, p int) WITH (location = '{path}', "
            "partitioned_by = ARRAY['p'], deletion_vectors_enabled = true)"
        )
        health = tended.health('it\'s "odd"')
        assert (health.small_file_share, health.deleted_row_share) == (0, 0)
        assert fixes(health) == [None] * 3
        for first, partition in ((0, 0), (10, 0), (20, 0), (30, 1)):
            ids = f"UNNEST(sequence({first}, {first + 9})) u(id)"
            tended.run(f"INSERT INTO {name} SELECT id, {partition} FROM {ids}")
        tended.run(f"DELETE FROM {name} WHERE id % 10 < 2")
        tended.run(f"ALTER TABLE {name} SET PROPERTIES checkpoint_interval = 4")

        health, files = tended.health('it\'s "odd"'), Log(path).files.values()
        assert (health.catalog_name, health.schema_name) == ("delta", "select")
        assert (health.version, health.files) == (len(commits(path)) - 1, len(files))
        assert health.bytes == sum(it["size"] for it in files)
        # The other partition's only file has none to be merged with.
        assert (health.small_files, health.small_file_share) == (3, 3 / 4)
        deleted = sum(it["deletionVector"]["cardinality"] for it in files)
        stored = sum(json.loads(it["stats"])["numRecords"] for it in files)
        assert (health.deleted_rows, health.deleted_row_share) == (deleted, deleted / stored)
        assert health.commits_since_checkpoint == len(commits(path))
        assert (health.maintenance_state, health.error) == ("OFF", None)

        for fix, figure in (
            ("checkpoint_fix", "commits_since_checkpoint"),
            ("deleted_row_fix", "deleted_row_share"),
            ("small_file_fix", "small_file_share"),
        ):
            tended.run(getattr(health, fix))
            mended = tended.health('it\'s "odd"')
            assert (getattr(mended, fix), getattr(mended, figure)) == (None, 0)
    assert_peers_read(path, [(id_, id_ // 30) for id_ in range(40) if id_ % 10 >= 2])


def test_checkpoints_are_shared_with_another_writer(start, lake):
    path = lake / "t"
    append_each(path, range(12))
    with start() as tended:
        assert tended.run("SELECT count(*) FROM t") == [(12,)]
        assert tended.health("t").checkpoint_fix == "ALTER TABLE delta.default.t EXECUTE checkpoint"
        DeltaTable(path, version=8).create_checkpoint()
        assert tended.health("t").commits_since_checkpoint == 3
        for _ in range(2):
            tended.run("ALTER TABLE t EXECUTE checkpoint")
        with pytest.raises(psycopg.Error, match="takes no arguments"):
            tended.run("ALTER TABLE t EXECUTE checkpoint(version => 3)")
    for commit in commits(path)[:-1]:
        commit.unlink()
    assert_peers_read(path, [(id_,) for id_ in range(12)])


def test_a_broken_table_has_its_error_and_only_tables_have_rows(start, lake):
    append_each(lake / "broken", [1])
    append_each(lake / "sound", [1])
    commits(lake / "broken")[0].write_text("{")
    with start() as tended:
        tended.run("CREATE VIEW v AS SELECT table_name, files, error FROM system.table_health")
        broken, sound = tended.run("TABLE v ORDER BY 1")
        assert (broken.files, broken.error.split(":")[0]) == (None, "DELTA_LAKE_INVALID_TABLE")
        assert sound == ("sound", 1, None)
        assert tended.run("TABLE system.table_health") == tended.run(
            "TABLE system.metadata.table_health"
        )


def test_a_filter_on_names_opens_no_other_log(serve, lake, tmp_path):
    append_each(lake / "wanted", [1])
    append_each(lake / "other", [1])
    with proxied(serve, lake, tmp_path, "--set=maintenance.enabled=false") as (tended, log_reads):
        assert tended.health("wanted").files == 1
        assert {read.split("/")[3] for read in log_reads()} == {"wanted"}


def test_it_tells_nothing_that_access_rules_hide(start, lake, tmp_path):
    rules = [
        {"table": "hidden", "privileges": []},
        {"table": "filtered", "privileges": ["SELECT"], "filter": "id = 1"},
        {"table": "masked", "privileges": ["SELECT"], "columns": [{"name": "id", "mask": "0"}]},
        {"table": "write_only", "privileges": ["INSERT"]},
        {"table": r"no_files\$files", "privileges": []},
        {"catalog": "delta", "privileges": ["SELECT"]},
    ]
    closed = ["filtered", "masked", "no_files", "write_only"]
    for name in (*closed, "hidden", "open"):
        append_each(lake / name, range(2))
    (tmp_path / "rules.json").write_text(json.dumps({"tables": rules}))
    options = "--set=access-control.name=file", f"--set=security.config-file={tmp_path}/rules.json"
    with start(*options) as tended:
        rows = {row.table_name: row for row in tended.run("TABLE system.table_health")}
    assert rows.pop("open").files == 2
    assert sorted(rows) == closed
    for row in rows.values():
        assert set(row[3:-1]) == {None}
        assert row.error.startswith("PERMISSION_DENIED")
