//! `sandbar sql`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::harness::*;

const AWKWARD: &str = "SELECT 'a,\"b\"' AS s, '' AS e, CAST(NULL AS varchar) AS n, true AS b, \
     CAST('99999999999999999999999999999999999.999' AS decimal(38, 3)) AS d, \
     CAST('Infinity' AS double) AS f, TIMESTAMP '2024-01-12 09:30:47.405423' AS t, ARRAY[1, 2] AS s";

fn sql(warehouse: &TempDir) -> Command {
    let mut command = sandbar("sql");
    command.arg("--warehouse").arg(warehouse.path());
    command
}

/// The exit code, stdout and stderr.
fn run(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code().unwrap(),
        text(output.stdout),
        text(output.stderr),
    )
}

fn printed(command: &mut Command) -> String {
    let (code, stdout, stderr) = run(command);
    assert_eq!((code, stderr.as_str()), (0, ""));
    stdout
}

#[test]
fn a_table_aligns_wide_and_tall_values() {
    let script = "CREATE SCHEMA s; SELECT * FROM (VALUES (1, '日本', 'x'), \
                  (200, 'a' || chr(10) || chr(9), NULL)) AS t (n, text, last)";
    let expected = [
        "CREATE SCHEMA",
        "   n | text | last",
        "-----+------+------",
        "   1 | 日本 | x",
        " 200 | a    | NULL",
        "     | \\t   | ",
        "(2 rows)",
    ];
    assert_eq!(
        printed(sql(&empty_folder()).arg(script))
            .lines()
            .collect::<Vec<_>>(),
        expected
    );
}

#[test]
fn csv_is_exact() {
    assert_eq!(
        printed(sql(&empty_folder()).args(["--format", "csv", AWKWARD])),
        "s,e,n,b,d,f,t,s\n\"a,\"\"b\"\"\",\"\",,true,99999999999999999999999999999999999.999,\
         Infinity,2024-01-12 09:30:47.405423,\"[1,2]\"\n"
    );
}

#[test]
fn json_is_exact() {
    let expected = concat!(
        r#"{"s":"a,\"b\"","e":"","n":null,"b":true,"d":99999999999999999999999999999999999.999,"#,
        r#""f":"Infinity","t":"2024-01-12 09:30:47.405423","s_2":[1,2]}"#,
        "\n"
    );
    assert_eq!(
        printed(sql(&empty_folder()).args(["--format", "json", AWKWARD])),
        expected
    );
}

#[test]
fn a_script_comes_from_a_file_or_stdin_however_it_was_saved() {
    let warehouse = demo_warehouse();
    let path = warehouse.path().join("script.sql");
    let script = "\u{feff}-- regions\r\nUSE tpch;\r\n\r\nSELECT count(*) AS n, length('a\r\nb') AS l\r\nFROM region";
    fs::write(&path, script).unwrap();
    assert_eq!(
        printed(sql(&warehouse).args(["--format", "csv", "-f"]).arg(&path)),
        "n,l\n5,3\n"
    );
    let piped = File::open(&path).unwrap();
    assert_eq!(
        printed(sql(&warehouse).args(["--format", "csv"]).stdin(piped)),
        "n,l\n5,3\n"
    );

    fs::write(&path, b"\xff\xfeS\0").unwrap();
    let (code, _, stderr) = run(sql(&warehouse).arg("-f").arg(&path));
    assert!(
        code == 1 && stderr.contains("script.sql") && stderr.contains("UTF-8"),
        "{stderr}"
    );
}

#[test]
fn the_first_error_stops_a_script() {
    let warehouse = empty_folder();
    let (code, stdout, stderr) =
        run(sql(&warehouse).arg("CREATE SCHEMA s1; SELECT * FROM nowhere; CREATE SCHEMA s2"));
    assert_eq!((code, stdout.as_str()), (1, "CREATE SCHEMA\n"));
    assert!(
        stderr.starts_with("error: TABLE_NOT_FOUND: Statement 2:"),
        "{stderr}"
    );
    let schemas = printed(sql(&warehouse).args(["--format", "csv", "SHOW SCHEMAS LIKE 's%'"]));
    assert_eq!(schemas, "Schema\ns1\n");
    assert_eq!(
        run(sql(&warehouse).args(["--format", "xml", "SELECT 1"])).0,
        2
    );
}

#[test]
fn output_streams_and_ends_quietly_when_its_reader_leaves() {
    let warehouse = empty_folder();
    for format in ["table", "csv", "json"] {
        let mut command = sql(&warehouse);
        command
            .args(["--format", format, ENDLESS_ROWS])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert_eq!(lines.take(10).count(), 10);
        let output = child.wait_with_output().unwrap();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{output:?}"
        );
    }
}
