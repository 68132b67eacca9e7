"""Two ingesters are killed at random moments, while their table is queried, followed and compacted.

`--ingest-kills 30` lands a million messages.
"""

import csv
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import pytest
from ingesting import wait_until

PARTITIONS = 8
# Of each partition's messages, so many are sent at a time, and the last of them is bad.
BURST = 250
MESSAGES_PER_KILL = 34_000


def message(partition, offset):
    if offset % BURST == BURST - 1:
        return b"bad %d %d" % (partition, offset)
    return b'{"id": %d, "at": "2024-03-0%d"}' % (offset * PARTITIONS + partition, 1 + offset % 2)


def produce(pipe, bursts, allowance):
    for burst in range(bursts):
        while burst >= allowance():
            time.sleep(0.02)
        for partition in range(PARTITIONS):
            offsets = range(burst * BURST, (burst + 1) * BURST)
            pipe.send(*(message(partition, it) for it in offsets), partition=partition)


def query(pipe, is_done):
    """Every snapshot has each partition's messages up to some offset, and each once."""
    sql = "SELECT count(*), count(DISTINCT id), max(kafka_offset) + 1 FROM {t} GROUP BY part"
    checked = 0
    while not is_done.wait(0.3):
        for rows, distinct, offsets in pipe.sql(sql):
            assert rows == distinct == offsets - offsets // BURST
            checked += 1
    return checked


def followed(path):
    """The ids of the whole commits, and the last of those."""
    ids, whole, version = [], 0, -1
    for id_, end in list(csv.reader(path.read_text().split("\n")[1:-1])):
        if end:
            whole, version = len(ids), int(end)
        else:
            ids.append(int(id_))
    return ids[:whole], version


@pytest.mark.timeout(900)
def test_each_message_lands_once(pipe, pytestconfig):
    kills, chance = pytestconfig.getoption("ingest_kills"), random.Random(11)
    bursts = kills * MESSAGES_PER_KILL // (BURST * PARTITIONS)
    pipe = replace(pipe, topic=f"{pipe.topic}_wide")
    pipe.broker.create_topic(pipe.topic, PARTITIONS)
    pipe.create(
        "id bigint, part integer, kafka_offset bigint, at varchar, day date",
        *("partitioned_by = ARRAY['day']", "change_data_feed_enabled = true"),
        "auto_optimize = true",
    )
    flags = [pipe.create_letters(), "--min_bytes_per_file=20000"]
    flags += ["-t", "part: kafka.partition", "-t", "kafka_offset: kafka.offset"]
    flags += ["-t", "day: substr(at, `0`, `10`)"]
    allowed, is_done, rows = [0], threading.Event(), pipe.scratch / "followed.csv"
    with ExitStack() as stack:
        follow = f"SELECT id FROM follow_changes('{pipe.table}', starting_version => 0)"
        command = [pipe.binary, "sql", f"--warehouse={pipe.warehouse}", "--format=csv", follow]
        follower = subprocess.Popen(command, stdout=stack.enter_context(rows.open("w")))
        stack.enter_context(follower)
        stack.callback(follower.kill)
        threads = stack.enter_context(ThreadPoolExecutor(2))
        stack.callback(is_done.set)
        stack.callback(allowed.append, bursts)
        producer = threads.submit(produce, pipe, bursts, lambda: allowed[-1])
        queries = threads.submit(query, pipe, is_done)

        def start():
            return stack.enter_context(pipe.running(*flags, latency=1))

        def commits(ingester):
            return ingester.log.read_text().count("Committed")

        ingesters = [start(), start()]
        for kill in range(kills):
            victim = chance.randrange(2)
            before = sum(map(commits, ingesters))
            allowed.append(bursts * (kill + 1) // (kills + 1))
            # So that it dies amid work, and not while the group waits for the last one killed.
            wait_until(ingesters[victim], lambda n=before: sum(map(commits, ingesters)) > n)
            time.sleep(chance.uniform(0, 0.3))
            ingesters[victim].process.kill()
            assert ingesters[victim].process.wait() == -9, ingesters[victim].log.read_text()
            ingesters[victim] = start()
        allowed.append(bursts)
        producer.result()
        last = bursts * BURST - 1
        wait_until(ingesters[0], lambda: all(pipe.offset(it) == last for it in range(PARTITIONS)))
        history = f'SELECT version, operation FROM bronze."{pipe.topic}$history"'
        wait_until(ingesters[1], lambda: "OPTIMIZE" in dict(pipe.sql(history)).values())
        version = max(pipe.sql(history))[0]
        wait_until(ingesters[0], lambda: follower.poll() or followed(rows)[1] >= version)
        is_done.set()
        assert queries.result() > 0

    offsets = [it for it in range(last + 1) if it % BURST != BURST - 1]
    expected = [it * PARTITIONS + partition for it in offsets for partition in range(PARTITIONS)]
    assert pipe.ids() == expected
    assert sorted(followed(rows)[0]) == expected
    letters = pipe.sql("SELECT from_utf8(from_base64(base64_bytes)) FROM {dead}")
    bad = (message(it, at) for it in range(PARTITIONS) for at in range(BURST - 1, last + 1, BURST))
    assert sorted(it.encode() for (it,) in letters) == sorted(bad)
    print(f"{len(expected):,} rows, {len(letters):,} letters, {kills} kills, {version} commits")
