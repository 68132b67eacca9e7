"""Deletes rows by deletion vector, as the Delta protocol lays it out. deltalake cannot yet."""

import base64
import json
import struct
import time
import uuid
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

from pyroaring import BitMap64

from benchmarks.data.delta_log import Action, latest_version, replay, write_commit

FILE_FORMAT_VERSION = b"\x01"
PORTABLE_BITMAP_MAGIC = 1681511377
# Z85 is Python's base 85 with another alphabet.
TO_Z85 = bytes.maketrans(
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
)
PROTOCOL = {
    "minReaderVersion": 3,
    "minWriterVersion": 7,
    "readerFeatures": ["deletionVectors"],
    "writerFeatures": ["appendOnly", "deletionVectors", "invariants"],
}


def delete_rows(table: Path, positions: Callable[[int], Iterable[int]]) -> None:
    """Commits a vector on every file of a table that has none, nor any other table feature.

    `positions` is given a file's row count and names the rows to delete from it.
    """
    metadata, files = replay(table)
    metadata["configuration"]["delta.enableDeletionVectors"] = "true"
    now = time.time_ns() // 10**6
    actions: list[Action] = [
        {"commitInfo": {"timestamp": now, "operation": "DELETE"}},
        {"protocol": PROTOCOL},
        {"metaData": metadata},
    ]
    for add in files:
        stats = json.loads(add["stats"]) | {"tightBounds": False}
        vector = _write_vector(table, BitMap64(positions(stats["numRecords"])))
        remove = {key: add[key] for key in ("path", "partitionValues", "size")}
        actions += [
            {"remove": remove | {"deletionTimestamp": now, "dataChange": True}},
            {"add": add | {"stats": json.dumps(stats), "deletionVector": vector}},
        ]
    write_commit(table, latest_version(table) + 1, actions)


def _write_vector(table: Path, rows: BitMap64) -> Action:
    data = struct.pack("<I", PORTABLE_BITMAP_MAGIC) + rows.serialize()
    size, checksum = struct.pack(">I", len(data)), struct.pack(">I", zlib.crc32(data))
    name = uuid.uuid4()
    (table / f"deletion_vector_{name}.bin").write_bytes(
        FILE_FORMAT_VERSION + size + data + checksum
    )
    return {
        "storageType": "u",
        "pathOrInlineDv": base64.b85encode(name.bytes).translate(TO_Z85).decode(),
        "offset": len(FILE_FORMAT_VERSION),
        "sizeInBytes": len(data),
        "cardinality": len(rows),
    }
