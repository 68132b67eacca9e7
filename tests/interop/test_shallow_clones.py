"""A shallow clone is a log whose paths are absolute, and lead into another table."""

from urllib.parse import quote, unquote

import pytest
from adbc_driver_manager import Error
from deltalake import write_deltalake
from pyarrow import table as arrow_table

from benchmarks.data.deletion_vectors import PROTOCOL, delete_rows
from benchmarks.data.delta_log import replay, write_commit


def clone(source, target, scheme):
    """Clones a new table of ids 0 to 9 in partition `a b`, of which 0 and 1 are deleted."""
    rows = arrow_table({"id": range(10), "part": ["a b"] * 10})
    write_deltalake(source, rows, partition_by=["part"])
    delete_rows(source, lambda _: [0, 1])
    metadata, [add] = replay(source)
    [vector] = source.glob("deletion_vector_*.bin")
    add["path"] = scheme + quote(f"{source}/{unquote(add['path'])}", safe="/=")
    add["deletionVector"] |= {"storageType": "p", "pathOrInlineDv": scheme + quote(str(vector))}
    write_commit(target, 0, [{"protocol": PROTOCOL}, {"metaData": metadata}, {"add": add}])


@pytest.mark.parametrize("scheme", ["file://", "file:", ""])
def test_a_clone_reads_its_sources_files_and_deletion_vectors(table, scheme):
    clone(table.path.with_name(f"{table.name} source"), table.path, scheme)
    assert table.select("count(*), sum(id), min(part)") == [(8, 44, "a b")]
    assert table.select("id", "WHERE id < 3 AND part = 'a b'") == [(2,)]


@pytest.mark.parametrize("columns", ["id", "count(*)"])
def test_a_clone_of_a_table_outside_the_allowed_locations_is_refused(table, tmp_path, columns):
    clone(tmp_path / "source", table.path, "file://")
    with pytest.raises(Error, match="PERMISSION_DENIED"):
        table.select(columns)
