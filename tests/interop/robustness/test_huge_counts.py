"""A count in a Parquet footer reserves no memory, which under `ulimit -d` would end the server."""

import re
import resource
import struct

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

ROWS = pa.table({"id": [1, 2, 3]})
# In Thrift's compact protocol: a list of one structure and of 2^31 - 1, and that as an integer.
ONE_STRUCTURE, MANY_STRUCTURES = b"\x19\x1c", b"\x19\xfc\xff\xff\xff\xff\x07"
MANY = b"\xfe\xff\xff\xff\x0f"


def in_footer(data, old, new):
    (length,) = struct.unpack("<I", data[-8:-4])
    body, footer = data[: -8 - length], data[-8 - length : -8]
    assert old in footer
    footer = footer.replace(old, new, 1)
    return body + footer + struct.pack("<I", len(footer)) + b"PAR1"


def many_row_groups(data):
    three_rows = b"\x16\x06"
    return in_footer(data, three_rows + ONE_STRUCTURE, three_rows + MANY_STRUCTURES)


def many_fields(data):
    return in_footer(data, b"schema\x15\x02", b"schema\x15" + MANY)


def many_pages(data):
    at = data.index(ONE_STRUCTURE + b"\x16")
    return data[:at] + MANY_STRUCTURES + data[at + len(MANY_STRUCTURES) :]


def write_damaged(path, damage):
    write_deltalake(path, ROWS)
    [file], [commit] = path.glob("*.parquet"), path.glob("_delta_log/*.json")
    pq.write_table(ROWS, file, write_page_index=True, store_schema=False)
    file.write_bytes(damage(file.read_bytes()))
    commit.write_text(re.sub(r'"size":\d+', f'"size":{file.stat().st_size}', commit.read_text()))
    return file


def test_a_huge_count_fails_only_its_query(capped, tmp_path):
    with capped() as server, server.postgres() as connection:
        limit = server.status("VmData") + (8 << 30)
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (limit, limit))
        for damage in many_row_groups, many_fields, many_pages:
            file = write_damaged(tmp_path / "warehouse" / damage.__name__, damage)
            with pytest.raises(psycopg.Error, match=r"not valid Parquet.* is damaged"):
                connection.execute(f"SELECT id FROM {damage.__name__}")
            # Loading does without the page index.
            if damage is not many_pages:
                with pytest.raises(psycopg.Error, match=r"not valid Parquet.* is damaged"):
                    connection.execute(f"SELECT id FROM read_parquet('{file}')")
