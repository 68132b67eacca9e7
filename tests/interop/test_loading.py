"""read_csv, read_json and read_parquet, on files as people save them."""

import bz2
import csv
import datetime as dt
import gzip
import io
import json
import lzma
import random
import uuid
from decimal import Decimal

import duckdb
import object_stores
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from peers import connect

from benchmarks.services.minio import BUCKET, upload

CLEAN = 'id,name,price,day\n1,Zoë,1.5,2024-01-31\n2,"a, ""b""\nc",1234.25,2024-02-03\n3,,,\n'
COLUMNS = ["id", "name", "price", "day"]
ROWS = [
    (1, "Zoë", 1.5, dt.date(2024, 1, 31)),
    (2, 'a, "b"\nc', 1234.25, dt.date(2024, 2, 3)),
    (3, None, None, None),
]
# More than the sample, so that a last row comes after it.
LONG = 60_000
FILLER = "x" * 80


class Loader:
    def __init__(self, connection, folder):
        self.connection, self.folder = connection, folder

    def save(self, content, name="f.csv"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def save_parquet(self, columns, name="f.parquet", **options):
        pq.write_table(pa.table(columns), self.save("", name), **options)
        return self.folder / name

    def run(self, sql):
        cursor = self.connection.execute(sql)
        self.columns = [column.name for column in cursor.description or []]
        return cursor.fetchall() if cursor.description else cursor.rowcount

    def read(self, function, path, options="", columns="*"):
        return self.run(
            f"SELECT {columns} FROM read_{function}('{path}'{options and ', '}{options})"
        )

    def csv(self, content, options="", columns="*"):
        return self.read("csv", self.save(content), options, columns)

    def json(self, content, options="", columns="*"):
        return self.read("json", self.save(content, "f.json"), options, columns)

    def table(self, columns):
        name = f"t_{uuid.uuid4().hex[:12]}"
        self.run(f"CREATE TABLE {name} ({columns})")
        return name


@pytest.fixture(scope="module")
def served(serve, tmp_path_factory):
    warehouse, files = tmp_path_factory.mktemp("tables"), tmp_path_factory.mktemp("files")
    options = f"--warehouse={warehouse}", f"--allow-location={files}", "--set=task.concurrency=4"
    with serve(*options) as server:
        yield server, files


@pytest.fixture
def load(served):
    server, files = served
    with connect(server) as connection:
        yield Loader(connection, files / uuid.uuid4().hex)


def fails(pattern):
    return pytest.raises(psycopg.DatabaseError, match=pattern)


def saved_with(days=("2024-01-31", "2024-02-03"), prices=("1.5", "1234.25"), **dialect):
    out = io.StringIO()
    rows = [COLUMNS, [1, "Zoë", prices[0], days[0]], [2, ROWS[1][1], prices[1], days[1]]]
    csv.writer(out, **dialect).writerows([*rows, [3, "", "", ""]])
    return out.getvalue()


SAVED = {
    "clean": CLEAN,
    "BOM": "\ufeff" + CLEAN,
    "UTF-16 with tabs": saved_with(delimiter="\t").encode("utf-16"),
    "CRLF": saved_with(),
    "CR": saved_with(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "no last line break": CLEAN.rstrip("\n"),
    "semicolons": saved_with(delimiter=";"),
    "decimal commas": saved_with(delimiter=";", prices=("1,5", "1.234,25")),
    "thousands": saved_with(prices=("1.50", "1,234.25")),
    "bars": saved_with(delimiter="|"),
    "header case and spaces": CLEAN.replace("id,name,price,day", "ID, Name ,PRICE,Day"),
    "spaces after commas": CLEAN.replace(',"a', ', "a').replace(",1.5,", ", 1.5, "),
    "empty rows": "\n\n" + CLEAN.replace("3,,,", ",,,\n\n  \n3,,,") + "\n,,,\n",
    "title": "Sales report\nJanuary\n\n" + CLEAN,
    "title with a comma": "Sales, January\n" + CLEAN,
    "two files end to end": CLEAN.replace("3,,,", "\ufeffid,name,price,day\n3,,,"),
    "padded title": "Sales report,,,\n,,,\n" + CLEAN,
    "Excel's note": "sep=;\n" + saved_with(delimiter=";"),
    "trailing delimiter": saved_with(lineterminator=",\n", quoting=csv.QUOTE_ALL),
    "day first": saved_with(days=("31/01/2024", "03/02/2024")),
    "month first": saved_with(days=("1/31/2024", "2/3/2024")),
    "dots": saved_with(days=("31.01.2024", "3.2.2024")),
    "slashes": saved_with(days=("2024/01/31", "2024/2/3")),
    "month names": saved_with(days=("Jan 31, 2024", "February 3, 2024")),
    "Oracle's dates": saved_with(days=("31-JAN-2024", "03-Feb-2024")),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_csv_file_as_it_is_saved_gives_the_clean_rows(load, content):
    assert (load.csv(content), load.columns) == (ROWS, COLUMNS)


@pytest.mark.parametrize(
    ("content", "message", "option", "rows"),
    [
        (
            "d\n01/02/2024\n",
            "column 'd'.*day or the month.*date_format",
            "date_format => '%d/%m/%Y'",
            [(dt.date(2024, 2, 1),)],
        ),
        ("d\n31/01/24\n", "two digits", "date_format => '%d/%m/%y'", [(dt.date(2024, 1, 31),)]),
        ('n\n"1,234"\n', "decimal_separator", "decimal_separator => '.'", [(1234,)]),
        ("n;m\n1,234;x\n", "decimal_separator", "decimal_separator => ','", [(1.234, "x")]),
        ("n;m\n1.234;x\n", "decimal_separator", "decimal_separator => ','", [(1234, "x")]),
        ("a,b\n1,x\n2\n", "line 3.*null_padding", "null_padding => true", [(1, "x"), (2, None)]),
        ("1,a\n2,b\n", "line 1: '1' looks like a value", "header => false", [(1, "a"), (2, "b")]),
        ("k,2024\na,1\n", "header => true", "header => true", [("a", 1)]),
        ("a,b;c\nd,e;f\n", "',' or by ';'.*delimiter", "delimiter => ';'", [("d,e", "f")]),
        (
            "People\nname,town\nAl,Rome\n",
            "line 2.*title.*skip => 1,",
            "skip => 1",
            [("Al", "Rome")],
        ),
        (b"a\nb\nZo\xeb\n", "line 3.*encoding", "encoding => 'latin1'", [("b",), ("Zoë",)]),
        ('a,b\n1,"x\n2,y\n', "line 2.*never closed", "quote => ''", [(1, '"x'), (2, "y")]),
        ('a,b\n1,"x\\"y"\n', "line 2.*escape", "escape => '\\'", [(1, 'x"y')]),
        (gzip.compress(b"a\n1\n", mtime=0), "compression", "compression => 'gzip'", [(1,)]),
    ],
    ids=lambda value: None if isinstance(value, str) and "=>" in value else "",
)
def test_doubt_is_a_message_with_the_option_that_settles_it(load, content, message, option, rows):
    with fails(f"BAD_FILE_FORMAT.*{message}"):
        load.csv(content)
    assert load.csv(content, option) == rows


@pytest.mark.parametrize(
    ("texts", "expected_type", "shown"),
    [
        (["00123", "45"], "varchar", None),
        (["+4930123", "45"], "varchar", None),
        (["9007199254740993", "-1"], "bigint", None),
        (["12345678901234567890123", "1"], "decimal(38,0)", None),
        (["1" * 39, "1"], "varchar", None),
        (["9007199254740993", "0.5"], "decimal(38,1)", ["9007199254740993.0", "0.5"]),
        (
            ["0.30000000000000004", "1e-7", "nan"],
            "double",
            ["3.0000000000000004E-1", "1.0E-7", "NaN"],
        ),
        (["1e999", "1"], "varchar", None),
        (["1", "n/a"], "varchar", None),
        (["TRUE", "false"], "boolean", ["true", "false"]),
        (["2024-02-30", "2024-01-01"], "varchar", None),
        (["1.2.3", "10.11.12"], "varchar", None),
        (["2024-01-01 00:00:00.123456789"], "varchar", None),
        (
            ["1/31/2024 2:05 PM", "2024-01-01"],
            "timestamp(6)",
            ["2024-01-31 14:05:00.000000", "2024-01-01 00:00:00.000000"],
        ),
        (
            ["2024-01-01T10:00:00.5+02:00", "2024-01-01T10:00Z"],
            "timestamp(6) with time zone",
            ["2024-01-01 08:00:00.500000 UTC", "2024-01-01 10:00:00.000000 UTC"],
        ),
    ],
)
def test_a_guessed_type_changes_no_value(load, texts, expected_type, shown):
    rows = load.csv("\n".join(["v", *texts]), columns="typeof(v), CAST(v AS varchar)")
    assert rows == [(expected_type, text) for text in shown or texts]


@pytest.mark.parametrize(("late", "kept"), [("007", "007"), ("1.5", 1.5), ("x", "x")])
def test_a_type_that_changes_after_the_sample_is_an_error(load, late, kept):
    path = load.save("n,s\n" + f'1,"{FILLER}\n"\n' * LONG + f"{late},last\n")
    with fails(
        rf"f.csv, line {2 * LONG + 2}, column 'n': '{late}' does not fit bigint.*sample_all"
    ):
        load.run(f"CREATE TABLE never AS SELECT * FROM read_csv('{path}')")
    with fails("TABLE_NOT_FOUND"):
        load.run("TABLE never")
    last = f"SELECT n FROM read_csv('{path}', sample_all => true) WHERE s = 'last'"
    assert load.run(last) == [(kept,)]


def test_random_fields_come_back_in_order_across_chunks(load):
    generator = random.Random(5)
    pieces = ["a", "é", '"', ",", "\n", "\r\n", " x", "😀" * 20]
    rows = [(n, "<" + "".join(generator.choices(pieces, k=8))) for n in range(20_000)]
    out = io.StringIO()
    csv.writer(out).writerows([("n", "text"), *rows])
    assert load.csv(out.getvalue()) == rows
    objects = [{"n": n, "text": text} for n, text in rows]
    assert load.json(json.dumps(objects, indent=1, ensure_ascii=False)) == rows


@pytest.mark.parametrize("row", ["1", "1,2,3"])
def test_a_row_of_another_width_is_an_error(load, row):
    with fails(r"f.csv, line 4: the header has 2 fields, and this row \d"):
        load.csv(f"a,b\r\n1,2\r\n3,4\r\n{row}\r\n")


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("smallint", "40000", "'40000' does not fit smallint"),
        ("integer", "1.5", "losing its fraction"),
        ("integer", "n/a", "null_string"),
        ("decimal(4, 2)", "123.4", r"does not fit decimal\(4,2\)"),
        ("decimal(4, 2)", "1.005", "losing digits"),
        ("real", "1e300", "does not fit real"),
        ("date", "2024-01-01 10:00", "losing its time"),
        ("timestamp", "2024-01-01 10:00+02:00", "losing its time zone"),
        ("integer NOT NULL", "", "NOT NULL"),
    ],
)
def test_a_value_that_the_table_cannot_hold_is_named(load, column, value, message):
    table = load.table(f"id integer, v {column}")
    good = "2024-01-01" if column in ("date", "timestamp") else "1"
    files = {
        "csv": load.save(f"id,v\n1,{good}\n2,{value}\n"),
        "json": load.save(f'\n{{"id": 1, "v": "{good}"}}\n{{"id": 2, "v": "{value}"}}', "f.json"),
    }
    for function, path in files.items():
        expected = message if function == "csv" or "null_string" not in message else "does not fit"
        for query in "(id, v) SELECT id + 0, v", "SELECT *":
            with fails(f"f.{function}, line 3, column 'v': .*{expected}"):
                load.run(f"INSERT INTO {table} {query} FROM read_{function}('{path}')")
    assert load.run(f'SELECT max(version) FROM "{table}$history"') == [(0,)]


def test_an_insert_reads_text_as_the_tables_types(load):
    table = load.table("zip varchar, n integer, price decimal(6, 2), day date")
    path = load.save("zip;n;price;day\n12345;007;1,50;31.01.2024\n1.10;3e0;NA;2024-02-01 00:00\n")
    assert (
        load.run(f"INSERT INTO {table} SELECT * FROM read_csv('{path}', null_string => 'NA')") == 2
    )
    assert load.run(f"SELECT * FROM {table} ORDER BY day") == [
        ("12345", 7, Decimal("1.50"), dt.date(2024, 1, 31)),
        ("1.10", 3, None, dt.date(2024, 2, 1)),
    ]
    swapped = load.save("n,zip,price,day\n1,2,3,2024-01-01\n")
    with fails("goes by position"):
        load.run(f"INSERT INTO {table} SELECT * FROM read_csv('{swapped}')")
    load.run(f"INSERT INTO {table} BY NAME SELECT * FROM read_csv('{swapped}')")
    assert load.run(f"SELECT zip FROM {table} WHERE n = 1") == [("2",)]


def test_whole_numbers_fit_an_integer_however_they_are_written(load):
    texts = ["12.00", "1e+05", "-1.50e2", ".0", "120e-1", "0.05e2", "9223372036854775807.0"]
    rows = load.csv("\n".join(["n", *texts]), "types => 'n bigint'")
    assert rows == [(int(Decimal(text)),) for text in texts]
    for text in "1e-1", "1e19", "1e2000000000":
        with fails("line 2, column 'n'"):
            load.csv(f"n\n{text}", "types => 'n bigint'")


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


@pytest.mark.parametrize(
    ("ending", "compress"),
    [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress), ("zst", zstd)],
)
def test_compressed_files_are_read_to_their_end(load, ending, compress):
    streams = compress(b"n\n1\n") + compress(b"2\n")
    assert load.read("csv", load.save(streams, f"f.csv.{ending}")) == [(1,), (2,)]
    with fails("cannot be decompressed"):
        load.read("csv", load.save(streams[:-4], f"f.csv.{ending}"))


def test_folders_patterns_and_lists(load):
    load.save("a,b\n1,x\n", "day=2024-01-01/part [1].csv")
    load.save("B;A\ny;2\n", "day=2024-01-02/deep/part.csv")
    load.save("a,b\n", "day=__HIVE_DEFAULT_PARTITION__/header.csv")
    for ignored in "_SUCCESS", ".part.crc", "_temporary/part.csv":
        load.save("junk", ignored)
    both = [(1, "x", dt.date(2024, 1, 1)), (2, "y", dt.date(2024, 1, 2))]
    assert sorted(load.read("csv", load.folder)) == both
    assert sorted(load.read("csv", f"{load.folder}/**/part*.csv")) == both
    assert load.read("csv", f"{load.folder}/*/* [1].csv") == both[:1]
    assert load.read("csv", f"{load.folder}/*/deep", columns='"$path"') == [
        (f"file://{load.folder}/day=2024-01-02/deep/part.csv",)
    ]
    first, second = load.save("a,b\n1,x\n", "1.csv"), load.save("a,c\n2,true\n", "2.csv")
    listed = f"SELECT * FROM read_csv(ARRAY['{first}', '{second}']{{}}) ORDER BY a"
    with fails("2.csv has a column 'c'.*union_by_name"):
        load.run(listed.format(""))
    assert load.run(listed.format(", union_by_name => true")) == [(1, "x", None), (2, None, True)]
    with fails("NOT_FOUND"):
        load.read("csv", f"{load.folder}/*.tsv")


def test_only_allowed_locations_are_read(load, tmp_path):
    secret = tmp_path / "secret.csv"
    secret.write_text("a\n1\n")
    load.save("a\n2\n", "links/f.csv")
    (load.folder / "links/link.csv").symlink_to(secret)
    climbing = f"{load.folder}/{'../' * len(load.folder.parts)}{secret}"
    for path in secret, f"{tmp_path}/*.csv", f"{load.folder}/links", climbing, "/*":
        with fails("PERMISSION_DENIED"):
            load.read("csv", path)
    write_deltalake(load.folder / "table", pa.table({"x": [1]}))
    for path in "table", "table/*.parquet":
        with fails("is a Delta table"):
            load.read("parquet", load.folder / path)


OBJECTS = [dict(zip(COLUMNS, row, strict=True)) for row in ROWS]
LINES = "".join(json.dumps(row, default=str) + "\n" for row in OBJECTS)


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        "\ufeff" + LINES.replace("}\n", "}\r\n\r\n"),
        LINES.encode("utf-16"),
        LINES.replace('"id"', '"ID"', 1).replace(', "name": null', ""),
        json.dumps(OBJECTS, default=str, indent=2),
        "".join(json.dumps(row, default=str, indent=2) for row in OBJECTS),
    ],
    ids=["lines", "BOM and CRLF", "UTF-16", "case and gaps", "array", "indented"],
)
def test_a_json_file_as_it_is_saved_gives_the_clean_rows(load, content):
    assert (load.json(content), load.columns) == (ROWS, COLUMNS)


def test_json_keeps_its_nesting_and_its_digits(load):
    content = """
        {"big": 18446744073709551616, "code": "007", "mixed": 1, "u": {"tags": [{"k": 1}, null]}}
        {"big": 1, "code": "8", "mixed": {"a": [2]}, "u": {"tags": [], "on": true}}
    """
    columns = "big, code, mixed, typeof(u), element_at(u.tags, 1).k"
    row_type = 'row(tags array(row(k bigint)), "on" boolean)'
    rows = load.json(content, columns=columns)
    assert [(*row[:3], row[3].replace('"', ""), row[4]) for row in rows] == [
        (2**64, "007", "1", row_type.replace('"', ""), 1),
        (1, "8", '{"a": [2]}', row_type.replace('"', ""), None),
    ]
    declared = "types => 'm map(varchar, array(date))'"
    assert load.json('{"m": {"K": ["2024-01-01"]}}', declared, "m['K'][1]") == [
        (dt.date(2024, 1, 1),)
    ]
    with fails("line 2, column 'm': 'x' does not fit date"):
        load.json('{"m": {"K": [], "L": [null]}}\n{"m": {"K": ["x"]}}', declared)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1}\n{"a": 2,}\n', "line 2: .*not valid JSON"),
        ('{"a": 1}\n{"a": 2', "line 2: .*not valid JSON"),
        ('[{"a": 1},\n{"a": 2}', "line 2: the file ends before its array"),
        ('{"a": 1}\n7\n', "line 2: a row must be a JSON object"),
        ('{"a": 1, "A": 2}', "line 1: Key 'A' is in one object twice"),
        ('{"a": "\\ud800"}', "line 1, column 'a'"),
        (f'{{"a": "{FILLER}"}}\n' * LONG + '{"b": 1}', f"line {LONG + 1}: Key 'b'.*sample_all"),
    ],
    ids=["comma", "cut", "open array", "no object", "twice", "surrogate", "late key"],
)
def test_faulty_json_is_named(load, content, message):
    with fails(message):
        load.json(content)


def test_deep_json_is_kept_as_text(load):
    assert load.json('{"a": ' + "[" * 100_000 + "]" * 100_000 + "}", columns="cardinality(a)") == [
        (1,)
    ]


def test_parquet_gives_duckdbs_rows(load):
    moments = [dt.datetime(1, 1, 1), dt.datetime(9999, 12, 31, 2), None]
    columns = {
        "U64": pa.array([2**64 - 1, 0, None], pa.uint64()),
        "s": pa.array(["a", "a", None]).dictionary_encode(),
        "n": [Decimal("1.50"), None, Decimal("-2.25")],
        "ns": pa.array([1000, None, -1000], pa.timestamp("ns")),
        "ms": pa.array(moments, pa.timestamp("ms")),
        "row": [{"X": [1, None]}, None, {"X": [2]}],
    }
    path = load.save_parquet(columns, row_group_size=1)
    query = f"SELECT u64, s, n, ns, ms, \"row\".x[1] FROM read_parquet('{path}') ORDER BY u64"
    assert load.run(query) == duckdb.sql(query).fetchall()
    assert load.read("parquet", path, columns="count(*)") == [(3,)]
    spark = load.save_parquet({"t": moments}, "int96.parquet", use_deprecated_int96_timestamps=True)
    assert load.read("parquet", spark, columns="CAST(t AS timestamp(6))") == [(m,) for m in moments]


def test_parquet_values_that_would_change_are_named(load):
    path = load.save_parquet({"id": [1, 2, 3], "v": [1.0, 2.0, 2.5]}, row_group_size=2)
    table = load.table("id tinyint, v integer")
    with fails("f.parquet, row 3, column 'v': 2.5 does not fit integer"):
        load.run(f"INSERT INTO {table} SELECT * FROM read_parquet('{path}')")
    nanos = load.save_parquet({"t": pa.array([1000, 1001], pa.timestamp("ns"))}, "nanos.parquet")
    with fails("row 2, column 't': .*nanoseconds"):
        load.read("parquet", nanos)
    assert len(load.read("parquet", nanos, "types => 't timestamp'")) == 2

    load.save_parquet({"a": pa.array([1], pa.int32()), "b": ["x"]}, "all/1.parquet")
    load.save_parquet({"B": ["y"], "a": [2**40]}, "all/2.parquet")
    assert sorted(load.read("parquet", load.folder / "all")) == [(1, "x"), (2**40, "y")]
    load.save_parquet({"a": ["z"], "b": ["z"]}, "all/3.parquet")
    with fails("Column 'a' is varchar in .*3.parquet, and bigint"):
        load.read("parquet", load.folder / "all")
    for content in "x", CLEAN, path.read_bytes()[:-9]:
        with fails("is not valid Parquet"):
            load.read("parquet", load.save(content, "broken.parquet"))


def test_damaged_parquet_is_never_an_internal_error(load):
    columns = {"n": list(range(50)), "s": ["a", "bc"] * 25, "a": [[1, None], None] * 25}
    whole = load.save_parquet(columns, compression="none", store_schema=False).read_bytes()
    generator, codes = random.Random(7), set()
    for _ in range(200):
        damaged = bytearray(whole)
        damaged[generator.randrange(len(whole))] = generator.choice([0, 1, 127, 255])
        try:
            load.read("parquet", load.save(bytes(damaged), "damaged.parquet"))
        except psycopg.DatabaseError as error:
            codes.add(str(error).split(":")[0])
    assert codes == {"BAD_FILE_FORMAT"}


@pytest.mark.parametrize("kind", ["minio", "azurite"])
def test_files_on_an_object_store(serve, tmp_path, kind):
    local = Loader(None, tmp_path / "local")
    local.save(gzip.compress(CLEAN.encode()), "a b/f.csv.gz")
    local.save_parquet({"x": [1, 2]})
    (tmp_path / kind).mkdir()
    with getattr(object_stores, kind)(tmp_path / kind) as store:
        upload(local.folder, store.files, f"{BUCKET}/in")
        properties, root = store.properties(store.endpoint, store.secret), store.roots[0]
        options = [f"--set={key}={value}" for key, value in properties.items()]
        with (
            serve(
                f"--warehouse={tmp_path / 'tables'}", f"--allow-location={root}/in", *options
            ) as server,
            connect(server) as connection,
        ):
            load = Loader(connection, None)
            assert load.read("csv", f"{root}/in/*/*.gz") == ROWS
            assert load.read("parquet", f"{root}/in/f.parquet") == [(1,), (2,)]
            with fails("PERMISSION_DENIED"):
                load.read("csv", f"{root}/*")
