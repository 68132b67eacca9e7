"""Partition values, statistics and column mapping, as other engines read them from our files."""

import datetime as dt
import uuid
from collections import Counter
from decimal import Decimal

import pyarrow.parquet as pq
import pytest
from peers import assert_peers_read, connect, read_with_deltalake

TEXTS = ["a b", "a/b", "%", "100%25", "a+b", "k=v", "..", "é😀", "it's:#?\\", "x" * 300, None]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("written")


@pytest.fixture(scope="module")
def client(serve, folder):
    options = [f"--warehouse={folder}/warehouse", f"--allow-location={folder}"]
    with serve(*options, "--set=task.concurrency=4") as server, connect(server) as client:
        yield client


@pytest.fixture
def create(client, folder):
    """Makes table `t` in a new folder, and gives that."""

    def create(columns, *properties):
        path = folder / uuid.uuid4().hex
        client.execute("DROP TABLE IF EXISTS t")
        given = ", ".join([f"location = '{path}'", *properties])
        client.execute(f"CREATE TABLE t ({columns}) WITH ({given})")
        return path

    return create


@pytest.mark.parametrize("vectors", ["true", "false"])
def test_awkward_partition_values_survive_inserts_and_deletes(vectors, client, create):
    options = "partitioned_by = ARRAY['p']", f"deletion_vectors_enabled = {vectors}"
    path = create("id integer, p varchar", *options)
    rows = [(id_, text) for text in TEXTS for id_ in (1, 2, 3)]
    marks = ", ".join(["(%s, %s)"] * len(rows))
    client.execute(f"INSERT INTO t VALUES {marks}", [value for row in rows for value in row])
    for id_ in (1, 2):
        assert client.execute(f"DELETE FROM t WHERE id = {id_}").rowcount == len(TEXTS)
    left = [(3, text) for text in TEXTS]
    assert Counter(client.execute("SELECT * FROM t").fetchall()) == Counter(left)
    assert_peers_read(path, left, "id, p")


@pytest.mark.parametrize(
    ("sql_type", "literal", "value"),
    [
        ("date", "DATE '0001-01-01'", dt.date(1, 1, 1)),
        ("decimal(20,10)", "-0.0000000001", Decimal("-1E-10")),
        ("double", "1e300", 1e300),
        ("real", "REAL '-0.5'", -0.5),
        ("boolean", "false", False),
        ("tinyint", "-128", -128),
        (
            "timestamp(6)",
            "TIMESTAMP '2024-01-12 09:30:47.405423'",
            dt.datetime(2024, 1, 12, 9, 30, 47, 405423),
        ),
        (
            "timestamp(6) with time zone",
            "TIMESTAMP '2024-01-12 10:30:47.405423 +01:00'",
            dt.datetime(2024, 1, 12, 9, 30, 47, 405423, dt.UTC),
        ),
    ],
)
def test_a_partition_value_of_each_type_reads_back(sql_type, literal, value, client, create):
    path = create(f"id integer, p {sql_type}", "partitioned_by = ARRAY['p']")
    client.execute(f"INSERT INTO t VALUES (1, {literal}), (2, NULL)")
    rows = [(1, value), (2, None)]
    assert client.execute("SELECT * FROM t ORDER BY id").fetchall() == rows
    assert_peers_read(path, rows, "id, p")


@pytest.mark.parametrize(
    ("sql_type", "literal", "condition"),
    [
        ("timestamp(6)", "TIMESTAMP '2024-01-01 00:00:00.000500'", "> '2024-01-01 00:00:00.0001'"),
        ("timestamp(6)", "TIMESTAMP '1969-12-31 23:59:59.999500'", "< '1969-12-31 23:59:59.9999'"),
        ("varchar", f"'{'é' * 40}😀'", f"> '{'é' * 40}z'"),
        ("varchar", f"'{chr(0x10FFFF) * 20}'", f"> '{chr(0x10FFFF) * 19}'"),
        ("decimal(38,0)", "DECIMAL '9007199254740993'", "> 9007199254740992"),
        ("decimal(38,0)", f"DECIMAL '{'9' * 38}'", "> 0"),
        ("bigint", "9007199254740993", "> 9007199254740992"),
        ("real", "REAL '0.1'", "= CAST(0.1 AS real)"),
        ("double", "infinity()", "> 1e300"),
    ],
)
def test_no_reader_prunes_a_file_that_has_a_match(sql_type, literal, condition, client, create):
    path = create(f"id integer, v {sql_type}")
    client.execute(f"INSERT INTO t VALUES (1, {literal}), (2, NULL)")
    assert client.execute(f"SELECT id FROM t WHERE v {condition}").fetchall() == [(1,)]
    assert_peers_read(path, [(1,)], "id", f"WHERE v {condition}")
    assert_peers_read(path, [(2,)], "id", "WHERE v IS NULL")


@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_columns_have_their_ids_at_every_depth(mode, client, create):
    columns = (
        "id integer, p varchar, r row(a integer, l array(row(b varchar))), m map(varchar, real)"
    )
    path = create(columns, f"column_mapping_mode = '{mode}'", "partitioned_by = ARRAY['p']")
    client.execute(
        "INSERT INTO t VALUES (1, 'x', ROW(2, ARRAY[ROW('y')]), MAP(ARRAY['k'], ARRAY[REAL '1']))"
    )
    client.execute("ALTER TABLE t RENAME COLUMN id TO key")
    assert_peers_read(path, [(1, 2, "y")], "key, r.a, r.l[1]['b']")
    # DuckDB 1.5 reads a mapped partition column as NULL, also in deltalake's own tables.
    assert read_with_deltalake(path, "p") == {("x",): 1}
    [file] = path.glob("*/*.parquet")
    text = str(pq.ParquetFile(file).schema)
    assert [f"field_id={id_} col-" in text for id_ in range(1, 8)] == [True, False, *[True] * 5]


def test_only_the_matched_rows_of_a_file_with_many_pages_are_deleted(client, create):
    path = create("id bigint, v varchar", "deletion_vectors_enabled = true")
    client.execute("SET SESSION delta.parquet_writer_page_value_count = 1000")
    client.execute("SET SESSION delta.parquet_writer_row_group_size = '200kB'")
    client.execute(
        "INSERT INTO t SELECT id, 'text' || CAST(id / 10000 + 1 AS varchar) "
        "FROM (SELECT a * 1000 + b AS id "
        "FROM UNNEST(sequence(0, 49)) s(a), UNNEST(sequence(0, 999)) u(b)) ORDER BY id"
    )
    client.execute("RESET SESSION delta.parquet_writer_page_value_count")
    client.execute("RESET SESSION delta.parquet_writer_row_group_size")
    [file] = path.glob("*.parquet")
    assert pq.ParquetFile(file).num_row_groups > 1
    assert client.execute("DELETE FROM t WHERE v = 'text4'").rowcount == 10000
    left = read_with_deltalake(path, "id")
    assert left == Counter((id_,) for id_ in range(50000) if id_ // 10000 != 3)
