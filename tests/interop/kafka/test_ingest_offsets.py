"""Where an ingest starts, and how it goes on when things change around it."""

import re
import socket
import struct
from urllib.request import urlopen

import pyarrow as pa
from deltalake import CommitProperties, Transaction, write_deltalake
from ingesting import APP, wait_for_log, wait_until

from benchmarks.services.kafka import BROKER_ID
from benchmarks.services.metrics import parse_metrics

ASSIGNED = "has given us the partitions"


def test_it_takes_over_from_kafka_delta_ingests_offsets(pipe):
    pipe.create()
    pipe.send_ids(range(4))
    pipe.send_ids([10, 11], partition=1)
    offsets = CommitProperties(app_transactions=[Transaction("a-0", 2), Transaction("a-1", 0)])
    rows = pa.table({"id": [0, 1, 2, 10]})
    write_deltalake(pipe.folder(), rows, mode="append", commit_properties=offsets)
    pipe.ingest("-a", "a")
    assert pipe.ids() == [0, 1, 2, 3, 10, 11]
    assert [pipe.offset(it, "a") for it in range(3)] == [3, 1, None]


def test_offsets_survive_checkpoints_and_compaction(pipe):
    pipe.create()
    pipe.send_ids([-1], partition=1)
    pipe.ingest()
    pipe.send_ids(range(12))
    pipe.ingest("--max_messages_per_batch=1", "--min_bytes_per_file=1")
    assert list(pipe.folder().glob("_delta_log/*10.checkpoint.parquet"))
    pipe.sql("ALTER TABLE {t} EXECUTE optimize")
    pipe.ingest()
    assert pipe.ids() == list(range(-1, 12))


def test_latest_is_decided_once(pipe):
    """A crash before the first rows are committed must not move the start."""
    pipe.create()
    pipe.send_ids([0])
    with pipe.running("-o", "latest", latency=300) as ingester:
        wait_for_log(ingester, "Ingesting topic")
        pipe.send_ids([1])
        pipe.send_ids([2], partition=1)
        ingester.process.kill()
    pipe.ingest("-o", "latest")
    assert pipe.ids() == [1, 2]


def test_seek_offsets_only_ever_starts_a_partition(pipe):
    pipe.create()
    pipe.send_ids(range(4))
    for _ in range(2):
        pipe.ingest('--seek_offsets={"0":1}')
    pipe.send_ids([4, 5])
    assert "would skip messages" in pipe.refusal('--seek_offsets={"0":4}')
    assert pipe.ids() == [2, 3]


def test_messages_that_retention_has_taken_are_skipped_only_when_asked(pipe):
    pipe.create()
    pipe.send_ids([0])
    pipe.ingest()
    pipe.send_ids([1, 2])
    pipe.send_ids([3])
    pipe.broker.delete_before(pipe.topic, 0, 3)
    error = pipe.refusal()
    assert "deleted offsets 1 to 2" in error
    pipe.ingest(*re.search(r"(--seek_offsets) '(.*)'", error).groups())
    assert pipe.ids() == [0, 3]


def test_the_offsets_of_another_topic_are_not_taken_for_ours(pipe):
    pipe.create()
    offsets = CommitProperties(app_transactions=[Transaction(f"{APP}-0", 50)])
    write_deltalake(pipe.folder(), pa.table({"id": [1]}), mode="append", commit_properties=offsets)
    assert "another --app_id" in pipe.refusal()


def test_offsets_that_would_expire_are_refused(pipe):
    expiry = "delta.setTransactionRetentionDuration"
    pipe.create("id bigint", f"extra_properties = MAP(ARRAY['{expiry}'], ARRAY['interval 1 day'])")
    assert expiry in pipe.refusal()


def send_commit_marker(pipe):
    """What a broker writes after a transaction's messages. The mock does not, so we produce it."""
    record = bytes([0, 0, 0, 8]) + struct.pack(">hh", 0, 1) + bytes([12, 0, 0, 0, 0, 0, 0, 0])
    is_control = 0x30
    batch = struct.pack(">ibIhiqqqhii", 0, 2, 0, is_control, 0, 0, 0, -1, -1, -1, 1)
    batch += bytes([2 * len(record)]) + record
    batch = struct.pack(">qi", 0, len(batch)) + batch
    topic = struct.pack(">h", len(pipe.topic)) + pipe.topic.encode()
    request = struct.pack(">hhihhhii", 0, 3, 1, -1, -1, 1, 1000, 1) + topic
    request += struct.pack(">iii", 1, 0, len(batch)) + batch
    host, port = pipe.broker.address.split(":")
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        assert connection.recv(4)


def test_the_markers_of_transactions_are_passed(pipe):
    pipe.create()
    for ids in [[0, 1], [2]]:
        pipe.send_ids(ids)
        send_commit_marker(pipe)
    pipe.ingest()
    assert (pipe.ids(), pipe.offset()) == ([0, 1, 2], 4)


def test_lag_is_a_metric_and_sigterm_commits_what_was_read(pipe):
    pipe.create()
    pipe.send({"id": 0}, None, b"junk", {"id": 1})
    flags = [pipe.create_letters(), "--metrics_port=0", "--min_bytes_per_file=20"]
    with pipe.running(*flags, latency=300) as ingester:
        url = wait_until(ingester, lambda: re.search(r"http://\S+", ingester.log.read_text()))[0]

        def metric(name):
            with urlopen(url) as page:
                return parse_metrics(page.read().decode()).get(f"sandbar_ingest_{name}")

        wait_until(ingester, lambda: metric("rows_total") == 2)
        assert (metric("dead_letters_total"), metric("tombstones_total")) == (1, 1)
        assert metric('lag{partition="0"}') == 0
        pipe.send({"id": 2, "new": 1})
        wait_for_log(ingester, "Keys that the table lacks")
        wait_until(ingester, lambda: metric('lag{partition="0"}') == 1)
        assert pipe.ids() == [0, 1]
    assert (ingester.process.returncode, pipe.ids()) == (0, [0, 1, 2])


def test_a_table_that_is_altered_is_followed_and_one_that_is_replaced_is_not(pipe):
    pipe.create()
    with pipe.running(latency=2) as ingester:
        pipe.send({"id": 1, "name": "a"})
        wait_for_log(ingester, "Keys that the table lacks")
        pipe.sql("ALTER TABLE {t} ADD COLUMN name varchar")
        wait_until(ingester, lambda: pipe.ids() == [1])
        pipe.send({"id": 2, "name": "b"})
        wait_until(ingester, lambda: pipe.ids() == [1, 2])
        assert pipe.sql("SELECT name FROM {t} WHERE id = 2") == [("b",)]
        pipe.folder().rename(pipe.scratch / "old")
        write_deltalake(pipe.folder(), pa.table({"id": [0]}))
        pipe.send_ids([3])
        assert ingester.process.wait(60) == 1
    assert "Another table has taken the place" in ingester.log.read_text()
    assert pipe.ids() == [0]


def test_an_outage_of_the_broker_is_waited_out(pipe):
    pipe.create()
    with pipe.running("-K", "reconnect.backoff.max.ms=200") as ingester:
        pipe.send_ids([1])
        wait_until(ingester, lambda: pipe.ids() == [1])
        pipe.broker.control("broker_set_down", BROKER_ID)
        try:
            wait_for_log(ingester, "Connection refused")
        finally:
            pipe.broker.control("broker_set_up", BROKER_ID)
        pipe.send_ids([2])
        wait_until(ingester, lambda: pipe.ids() == [1, 2])


def test_a_rebalance_commits_first(pipe):
    pipe.create()
    pipe.send({"id": 1, "new": 1})
    with pipe.running(latency=300) as first:
        wait_for_log(first, "Keys that the table lacks")
        with pipe.running(latency=300) as second:
            wait_for_log(second, ASSIGNED)
            assert pipe.ids() == [1]
    assert pipe.ids() == [1]


def test_a_zombie_cannot_commit_what_another_has(pipe):
    """One in another group is a member that does not know that it has been replaced."""
    pipe.create()
    flag = pipe.create_letters()
    pipe.send({"id": 1, "new": 1}, b"junk")
    with pipe.running(flag, latency=300) as zombie:
        wait_for_log(zombie, "Keys that the table lacks")
        pipe.ingest(flag)
    assert "TRANSACTION_CONFLICT" in zombie.log.read_text()
    assert (pipe.ids(), pipe.sql("SELECT count(*) FROM {dead}")) == ([1], [(1,)])
