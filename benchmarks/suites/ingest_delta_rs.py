"""The peer of the `ingest` suite: a consumer on confluent-kafka, pyarrow and deltalake.

It reads in batches, parses each with one call, and writes on another thread while it reads on. Like
Sandbar, it commits the offsets with the rows. Unlike it, it has no way to set a bad message aside.

Run as a program, with a broker, a topic, a table and the number of partitions. It prints the
seconds that it took, without those of its imports.
"""

import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, TopicPartition
from deltalake import CommitProperties, DeltaTable, Transaction, WriterProperties, write_deltalake

APP_ID = "bench"
BATCH_MESSAGES = 5000
COMMIT_BYTES = 128 << 20
KAFKA_SETTINGS = {"fetch.queue.backoff.ms": "5", "fetch.wait.max.ms": "100"}
MESSAGE = pa.schema(
    {
        "id": pa.int64(),
        "ts": pa.string(),
        "user_id": pa.int64(),
        "event": pa.string(),
        "page": pa.string(),
        "country": pa.string(),
        "amount": pa.float64(),
    }
)
TIME = pa.timestamp("us", "UTC")
TABLE = MESSAGE.set(1, pa.field("ts", TIME)).append(pa.field("day", pa.date32()))


def parse(lines: bytes) -> pa.Table:
    options = pyarrow.json.ParseOptions(explicit_schema=MESSAGE, unexpected_field_behavior="ignore")
    rows = pyarrow.json.read_json(pa.BufferReader(lines), parse_options=options)
    day = pc.utf8_slice_codeunits(rows["ts"], 0, 10).cast(pa.date32())
    return rows.set_column(1, "ts", rows["ts"].cast(TIME)).append_column("day", day)


def commit(table: DeltaTable, batches: list[Future[pa.Table]], next_ones: dict[int, int]) -> None:
    offsets = [Transaction(f"{APP_ID}-{number}", at - 1) for number, at in next_ones.items()]
    write_deltalake(
        table,
        pa.concat_tables(batch.result() for batch in batches),
        mode="append",
        commit_properties=CommitProperties(app_transactions=offsets),
        writer_properties=WriterProperties(compression="SNAPPY"),
    )


def ingest(broker: str, topic: str, location: str, partition_count: int) -> None:
    table = DeltaTable(location)
    settings = {"bootstrap.servers": broker, "group.id": APP_ID, "enable.auto.commit": False}
    consumer = Consumer({**settings, "enable.auto.offset.store": False, **KAFKA_SETTINGS})
    partitions = [TopicPartition(topic, it, OFFSET_BEGINNING) for it in range(partition_count)]
    left = sum(consumer.get_watermark_offsets(it)[1] for it in partitions)
    consumer.assign(partitions)
    batches, size, commits = [], 0, []
    with ThreadPoolExecutor(1) as parser, ThreadPoolExecutor(1) as writer:
        while left:
            messages = consumer.consume(min(BATCH_MESSAGES, left), timeout=60)
            lines = b"\n".join(map(Message.value, messages))  # type: ignore[arg-type]
            batches.append(parser.submit(parse, lines))
            left, size = left - len(messages), size + len(lines)
            if size >= COMMIT_BYTES or not left:
                positions = consumer.position(partitions)
                next_ones = {it.partition: it.offset for it in positions if it.offset > 0}
                commits.append(writer.submit(commit, table, batches, next_ones))
                batches, size = [], 0
        for committed in commits:
            committed.result()


if __name__ == "__main__":
    started = time.perf_counter()
    ingest(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]))
    print(time.perf_counter() - started)
