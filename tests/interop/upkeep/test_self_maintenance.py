"""What the server does, unasked, to the tables whose properties ask for it, and to no others."""

import json
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from deltalake import DeltaTable
from launched import wait_until
from peers import age, assert_peers_read, commits, connect, data_files
from table_log import Log
from tended import (
    MAINTAINER,
    OPTIMIZE,
    VACUUM,
    append_each,
    background_commits,
    proxied,
    redefine,
)


def rows(ids):
    return [(id_,) for id_ in ids]


def file_count(path):
    return len(DeltaTable(path).file_uris())


def create(tended, lake, properties, columns="id bigint"):
    tended.run(f"CREATE TABLE t ({columns}) WITH (location = '{lake}/t', {properties})")
    return lake / "t"


def test_only_tables_that_ask_are_found_and_compacted(start, lake):
    spark = {"delta.autoOptimize.autoCompact": "true"}
    append_each(lake / "asks", range(9), OPTIMIZE)
    append_each(lake / "plain", range(9))
    append_each(lake / "sparks", range(9), spark)
    append_each(lake / "declines", range(9), spark | {"sandbar.autoOptimize": "false"})
    with start() as tended:
        wait_until(lambda: file_count(lake / "asks") == 1)
        tended.run("INSERT INTO declines VALUES 9")
        tended.pass_rounds()
        assert [file_count(lake / it) for it in ("plain", "sparks", "declines")] == [9, 9, 10]

        (commit,) = background_commits(lake / "asks")
        assert {it["dataChange"] for it in commit["add"] + commit["remove"]} == {False}
        assert_peers_read(lake / "asks", rows(range(9)))
        columns = "operation, user_name, element_at(operation_parameters, 'auto') AS auto"
        history = tended.run(f'SELECT {columns} FROM "asks$history" ORDER BY version DESC')
        assert history[0] == ("OPTIMIZE", MAINTAINER, "true")
        listed = "SELECT query, state FROM system.runtime.queries WHERE protocol = 'maintenance'"
        assert tended.run(listed) == [("OPTIMIZE delta.default.asks", "FINISHED")]
        assert (tended.metric("tables"), tended.metric("commits_total")) == (1, 1)
        assert tended.metric("rewritten_bytes_total") == sum(it["size"] for it in commit["remove"])
        health = tended.health("asks")
        assert (health.maintenance_state, health.last_vacuumed) == ("IDLE", None)
        assert health.last_optimized
        assert tended.health("sparks").maintenance_state == "OFF"

        # Spark's property speaks to writers.
        tended.run("INSERT INTO sparks VALUES 9")
        wait_until(lambda: file_count(lake / "sparks") == 1)
        # Another process makes a table ask, and writes to one that does.
        redefine(lake / "plain", "metaData", lambda it: it | {"configuration": OPTIMIZE})
        append_each(lake / "asks", range(9, 18))
        wait_until(lambda: file_count(lake / "plain") == 1 and file_count(lake / "asks") <= 3)
        assert tended.metric("vacuums_total") == 0


def test_the_properties_are_set_checked_and_shown(start, lake):
    with start("--set=maintenance.enabled=false") as tended:
        path = create(tended, lake, "auto_optimize = true")
        tended.run("ALTER TABLE t SET PROPERTIES auto_vacuum = true")
        assert DeltaTable(path).metadata().configuration == OPTIMIZE | VACUUM
        assert Log(path).protocol == {"minReaderVersion": 1, "minWriterVersion": 2}
        shown = tended.connection.execute("SHOW CREATE TABLE t").fetchone()[0]
        assert "auto_optimize = true,\n   auto_vacuum = true" in shown
        with pytest.raises(Exception, match=r"'sandbar\.autoVacuum' must be true or false"):
            tended.run("ALTER TABLE t SET TBLPROPERTIES ('sandbar.autovacuum' = 'yes')")
        assert tended.health("t").maintenance_state == "DISABLED"
        tended.run("ALTER TABLE t SET PROPERTIES auto_optimize = DEFAULT, auto_vacuum = false")
        assert tended.health("t").maintenance_state == "OFF"
        assert tended.metric("rounds_total") == 0


def test_a_trickle_is_rewritten_in_tiers_and_then_left_alone(start, lake):
    count = 32
    with start() as tended:
        path = create(tended, lake, "auto_optimize = true")
        for id_ in range(count):
            tended.run(f"INSERT INTO t VALUES {id_}")
            tended.pass_rounds(0)
        wait_until(lambda: file_count(path) <= 5)
        tended.pass_rounds(25)
        versions = len(commits(path))
        tended.pass_rounds()
        assert len(commits(path)) == versions
    added = [add for commit in background_commits(path) for add in commit["add"]]
    # Each rewrite at least doubles the file that a row is in.
    assert sum(json.loads(add["stats"])["numRecords"] for add in added) <= count * 5
    assert_peers_read(path, rows(range(count)))


def test_deleted_rows_are_purged_within_their_partitions(start, lake):
    with start() as tended:
        properties = "auto_optimize = true, deletion_vectors_enabled = true"
        path = create(tended, lake, f"{properties}, partitioned_by = ARRAY['p']", "id int, p int")
        tended.run("INSERT INTO t SELECT id, id / 100 FROM UNNEST(sequence(0, 199)) u(id)")
        tended.run("DELETE FROM t WHERE id < 10 OR id = 150")
        wait_until(lambda: background_commits(path))
        tended.pass_rounds()
    vectors = {
        it["partitionValues"]["p"]: it.get("deletionVector") for it in Log(path).files.values()
    }
    assert (vectors["0"], vectors["1"]["cardinality"]) == (None, 1)
    assert_peers_read(path, [(id_, id_ // 100) for id_ in range(10, 200) if id_ != 150])


def test_a_clustered_table_is_clustered(start, lake):
    with start() as tended:
        path = create(tended, lake, "clustered_by = ARRAY['id']")
        for ids in ("5, 1", "4, 0", "3, 2"):
            tended.run(f"INSERT INTO t VALUES {ids}")
        tended.run("ALTER TABLE t SET PROPERTIES auto_optimize = true")
        wait_until(lambda: background_commits(path))
        tended.pass_rounds()
    (commit,) = background_commits(path)
    assert commit["info"]["operationParameters"]["clusterBy"] == '["id"]'
    assert [add["clusteringProvider"] for add in commit["add"]] == ["liquid"]
    assert [row["id"] for row, _, _ in Log(path).rows()] == list(range(6))


def test_vacuum_keeps_the_longer_of_the_two_periods(start, lake):
    def table(name, days, properties):
        """It has one file that was removed `days` ago."""
        append_each(lake / name, [1, 2], properties)
        DeltaTable(lake / name).delete("id = 1")
        age(lake / name, days)

    def keeping(days):
        return VACUUM | {"delta.deletedFileRetentionDuration": f"interval {days} days"}

    table("expired", 8, VACUUM)
    table("expired_by_its_own", 31, keeping(30))
    table("kept_by_its_own", 8, keeping(30))
    table("kept_by_the_catalog", 6, keeping(1))
    table("never_asked", 99, OPTIMIZE | {"delta.autoOptimize.autoCompact": "true"})
    with start() as tended:
        wait_until(lambda: tended.metric("vacuums_total") == 4)
        tended.pass_rounds()
        assert (tended.metric("vacuums_total"), tended.metric("deleted_files_total")) == (4, 2)
    for path in lake.iterdir():
        assert len(data_files(path)) == (1 if path.name.startswith("expired") else 2), path.name
        assert_peers_read(path, [(2,)])


def test_a_short_period_spares_what_another_process_may_yet_commit(start, lake):
    path = lake / "t"
    append_each(path, [1, 2], VACUUM | {"delta.deletedFileRetentionDuration": "interval 0 hours"})
    DeltaTable(path).delete("id = 1")
    (live,) = DeltaTable(path).file_uris()
    for name, hours in (("pending", 1), ("abandoned", 25)):
        written = time.time() - hours * 3600
        os.utime(shutil.copy(live, path / f"{name}.parquet"), (written, written))
    with start("--set=delta.vacuum.min-retention=0s") as tended:
        wait_until(lambda: tended.metric("vacuums_total") > 1)
    assert data_files(path) == {os.path.basename(live), "pending.parquet"}


def test_an_open_transaction_is_given_way_to_and_commits(start, lake):
    append_each(lake / "t", [0], OPTIMIZE)
    with start() as tended, connect(tended.server) as other:
        other.execute("BEGIN")
        other.execute("SELECT count(*) FROM t")
        for id_ in range(1, 9):
            tended.run(f"INSERT INTO t VALUES {id_}")
        assert "open transaction" in tended.obstacle("t")
        other.execute("DELETE FROM t WHERE id = 0")
        other.execute("COMMIT")
        wait_until(lambda: file_count(lake / "t") == 1)
    assert_peers_read(lake / "t", rows(range(1, 9)))


def test_writers_never_lose_to_it_and_a_busy_server_does_not_starve_it(start, lake):
    done = threading.Event()

    def read():
        with connect(tended.server) as connection:
            while not done.is_set():
                with connection.transaction():
                    connection.execute("SELECT count(*) FROM t")

    with start() as tended, ThreadPoolExecutor() as pool:
        properties = "auto_optimize = true, deletion_vectors_enabled = true"
        path = create(tended, lake, properties, "id bigint, n bigint")
        tended.run("INSERT INTO t VALUES (0, 0)")
        readers, last = [pool.submit(read) for _ in range(2)], 0
        try:
            while len(background_commits(path)) < 4:
                last += 1
                tended.run(f"INSERT INTO t VALUES ({last}, 0), (-1, 0)")
                tended.run("DELETE FROM t WHERE id = -1")
                tended.run(
                    "MERGE INTO t USING (VALUES 0) s(id) ON t.id = s.id "
                    "WHEN MATCHED THEN UPDATE SET n = n + 1"
                )
        finally:
            done.set()
        for reader in readers:
            reader.result()
    assert_peers_read(path, [(0, last), *((id_, 0) for id_ in range(1, last + 1))])


def test_two_servers_and_an_outside_writer_share_a_table(start, lake):
    path = lake / "t"
    append_each(path, range(9), OPTIMIZE)
    with start(), start() as tended:
        append_each(path, range(9, 60))
        wait_until(lambda: file_count(path) <= 6)
        tended.pass_rounds()
    assert_peers_read(path, rows(range(60)))
    # A loser leaves no file behind.
    assert data_files(path) == {add["path"] for add in Log(path).all("add")}


def test_a_table_that_cannot_be_maintained_says_why_and_holds_up_no_other(start, lake):
    for name in ("damaged", "modern", "sound"):
        append_each(lake / name, range(9), OPTIMIZE)
    features = {"minWriterVersion": 7, "writerFeatures": ["tomorrow"]}
    redefine(lake / "modern", "protocol", lambda it: it | features)
    lost = lake / "damaged" / min(data_files(lake / "damaged"))
    lost.rename(lake / "aside")
    with start() as tended:
        assert "tomorrow" in tended.obstacle("modern")
        assert lost.name in tended.obstacle("damaged")
        wait_until(lambda: file_count(lake / "sound") == 1)
        tended.pass_rounds()
        assert tended.metric("tables_backing_off") == 2
        # The gaps between tries double, up to 32 rounds.
        assert tended.metric("backoffs_total") <= 2 * (5 + tended.metric("rounds_total") / 32)
        (lake / "aside").rename(lost)
        wait_until(lambda: tended.health("damaged").maintenance_state == "IDLE")
    assert file_count(lake / "damaged") == 1


def test_a_read_only_catalog_is_left_as_it_is(start, lake):
    append_each(lake / "t", range(9), OPTIMIZE | VACUUM)
    before = sorted(lake.rglob("*"))
    with start("--set=delta.security=READ_ONLY") as tended:
        assert "read-only" in tended.obstacle("t")
    assert sorted(lake.rglob("*")) == before


def test_a_search_reads_each_log_once_and_keeps_no_table(serve, lake, tmp_path):
    append_each(lake / "t", range(2))
    with proxied(serve, lake, tmp_path) as (tended, log_reads):
        tended.pass_rounds(2)
        assert log_reads()
        tended.pass_rounds()
        assert log_reads() == []
        tended.run("DESCRIBE t")
        assert log_reads()
