"""A Kafka broker on loopback: librdkafka's mock cluster, on a thread of this process.

It keeps only the last 5 MB of each partition, and writes no markers for transactions.
"""

import ctypes
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import confluent_kafka

BROKER_ID = 1
PRODUCER = 0


def _library() -> ctypes.CDLL:
    """confluent-kafka's own copy of librdkafka. The package does not wrap the mock's controls."""
    package = Path(confluent_kafka.__file__).parent
    library = ctypes.CDLL(str(next(package.glob("cimpl.*.so"))))
    library.rd_kafka_conf_new.restype = ctypes.c_void_p
    library.rd_kafka_new.restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    return library


class MockCluster:
    def __init__(self) -> None:
        self._library = library = _library()
        settings = ctypes.c_void_p(library.rd_kafka_conf_new())
        library.rd_kafka_conf_set(settings, b"log_level", b"0", None, 0)
        self._client = ctypes.c_void_p(library.rd_kafka_new(PRODUCER, settings, None, 0))
        self._cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(self._client, 1))
        self.address: str = self.control("cluster_bootstraps").decode()
        self.control("group_initial_rebalance_delay_ms", 0)
        self._producers: dict[str, confluent_kafka.Producer] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._producers.clear()
        self.control("cluster_destroy")
        self._library.rd_kafka_destroy(self._client)

    def control(self, name: str, *arguments: object) -> Any:
        """Calls a function of rdkafka_mock.h, such as `broker_set_down`."""
        return getattr(self._library, f"rd_kafka_mock_{name}")(self._cluster, *arguments)

    def create_topic(self, topic: str, partitions: int) -> None:
        self.control("topic_create", topic.encode(), partitions, 1)

    def delete_before(self, topic: str, partition: int, offset: int) -> None:
        """As retention would."""
        self.control("partition_delete_records", topic.encode(), partition, ctypes.c_int64(offset))

    def send(
        self,
        topic: str,
        messages: Iterable[bytes | None],
        partition: int = 0,
        compression: str = "lz4",
    ) -> None:
        """Returns once the broker has them, each once and in order."""
        if compression not in self._producers:
            self._producers[compression] = confluent_kafka.Producer(
                {
                    "bootstrap.servers": self.address,
                    "compression.type": compression,
                    "enable.idempotence": True,
                    "linger.ms": 20,
                    "queue.buffering.max.messages": 0,
                    "log_level": 0,
                }
            )
        producer = self._producers[compression]
        for message in messages:
            producer.produce(topic, message, partition=partition)
        if producer.flush(60):
            raise TimeoutError(f"the broker has not taken the messages for {topic}")
