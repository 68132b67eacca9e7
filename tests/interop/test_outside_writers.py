"""Whatever another writer does to a table, the next statement sees it."""

import shutil

import pyarrow as pa
import pytest
from adbc_driver_manager import Error
from deltalake import DeltaTable, write_deltalake
from tables import create_table, field

from benchmarks.data.deletion_vectors import delete_rows
from benchmarks.data.delta_log import write_commit


def ids(table):
    found = [id_ for (id_,) in table.select("id", "ORDER BY id")]
    assert table.select("count(*)") == [(len(found),)]
    return found


def append_each(table, values):
    for value in values:
        table.append({"id": [value]})


def test_each_kind_of_commit_is_seen(table):
    table.append({"id": [1, 2]})
    assert ids(table) == [1, 2]
    table.append({"id": [3]})
    assert ids(table) == [1, 2, 3]
    DeltaTable(table.path).delete("id = 1")
    assert ids(table) == [2, 3]
    DeltaTable(table.path).update({"id": "20"}, predicate="id = 2")
    assert ids(table) == [3, 20]
    DeltaTable(table.path).optimize.compact()
    assert ids(table) == [3, 20]
    write_deltalake(table.path, pa.table({"id": [7]}), mode="overwrite")
    assert ids(table) == [7]
    DeltaTable(table.path).restore(1)
    assert ids(table) == [1, 2, 3]


def test_a_deletion_vector_on_a_file_that_was_read_is_seen(table):
    table.append({"id": [1, 2, 3]})
    assert ids(table) == [1, 2, 3]
    delete_rows(table.path, lambda _: [1])
    assert ids(table) == [1, 3]
    assert table.select("id", "FOR VERSION AS OF 0 ORDER BY id") == [(1,), (2,), (3,)]


def test_a_new_column_is_seen(table):
    table.append({"id": [1]})
    assert table.select("*") == [(1,)]
    table.append({"id": [2], "name": ["b"]}, schema_mode="merge")
    assert table.select("*", "ORDER BY id") == [(1, None), (2, "b")]


def test_commits_are_seen_when_the_log_before_their_checkpoint_is_gone(table):
    table.append({"id": [0]}, configuration={"delta.logRetentionDuration": "interval 0 days"})
    assert ids(table) == [0]
    append_each(table, [1, 2, 3])
    DeltaTable(table.path).create_checkpoint()
    DeltaTable(table.path).cleanup_metadata()
    assert not list(table.path.glob("_delta_log/*0[012].json"))
    assert ids(table) == [0, 1, 2, 3]


@pytest.mark.parametrize("checkpointed", [False, True], ids=["json", "checkpointed"])
@pytest.mark.parametrize("commits", [2, 3, 5], ids=["fewer", "as-many", "more"])
def test_a_table_rebuilt_in_its_folder_is_seen(table, commits, checkpointed):
    for values in (range(3), range(100, 100 + commits)):
        shutil.rmtree(table.path, ignore_errors=True)
        append_each(table, values)
        if checkpointed:
            DeltaTable(table.path).create_checkpoint()
        assert ids(table) == list(values)
        assert table.select("id", "FOR VERSION AS OF 0") == [(values[0],)]


def test_a_table_rebuilt_with_another_schema_is_seen(table):
    table.append({"id": [1]})
    assert table.select("*") == [(1,)]
    shutil.rmtree(table.path)
    table.append({"day": ["monday"], "id": ["one"]}, partition_by=["day"])
    assert table.select("*") == [("monday", "one")]


def test_a_table_rebuilt_with_the_same_file_names_and_sizes_is_seen(table):
    for value in (1, 2):
        shutil.rmtree(table.path, ignore_errors=True)
        add = table.write_file("part-0.parquet", {"id": [value]})
        write_commit(table.path, 0, [*create_table(field("id", "long")), add])
        assert ids(table) == [value]


def test_a_deleted_table_is_not_answered_from_memory(table):
    table.append({"id": [1]})
    assert ids(table) == [1]
    shutil.rmtree(table.path)
    with pytest.raises(Error, match="TABLE_NOT_FOUND"):
        table.select("id")
