use std::sync::Arc;

use datafusion::arrow::array::StringArray;
use datafusion::common::{SchemaReference, TableReference};
use sandbar_common::ErrorCode::{self, *};

use crate::{
    Query, Relation, Show, Statement, TimeTravel, ends_statement, parse, parse_table_name,
};

fn one(sql: &str) -> Statement {
    let mut statements = parse(sql).unwrap_or_else(|error| panic!("{sql}: {error}"));
    assert_eq!(statements.len(), 1, "{sql}");
    statements.remove(0).statement
}

fn query(sql: &str) -> Arc<Query> {
    match one(sql) {
        Statement::Query(query) => query,
        other => panic!("{other:?}"),
    }
}

fn show(sql: &str) -> Show {
    match one(sql) {
        Statement::Show(show) => show,
        other => panic!("{other:?}"),
    }
}

/// The relations of a query, as text.
fn relations(sql: &str) -> Vec<String> {
    let describe = |relation: &Relation| match relation {
        Relation::Table { name, as_of, .. } => match as_of {
            None => name.to_string(),
            Some(TimeTravel::Version(version)) => format!("{name} version {}", version.0),
            Some(TimeTravel::Timestamp(time)) => format!("{name} time {}", time.0),
        },
        Relation::Function(call) => format!("{}/{}", call.name, call.arguments.len()),
    };
    query(sql).relations().iter().map(describe).collect()
}

#[track_caller]
fn assert_refused(sql: &str, code: ErrorCode, message: &str) {
    let start: String = sql.chars().take(80).collect();
    let Err(error) = parse(sql) else {
        panic!("accepted {start}");
    };
    assert_eq!(error.code(), code, "{start}: {error}");
    assert!(error.message().contains(message), "{start}: {error}");
}

#[test]
fn statements_are_split_by_tokens() {
    assert_eq!(parse("").unwrap().len(), 0);
    assert_eq!(parse(" ; -- a; b\n ;; /* ; */").unwrap().len(), 0);
    assert_eq!(
        parse("\u{feff}SELECT ';';\r\nSELECT \"a;b\" FROM t;")
            .unwrap()
            .len(),
        2
    );

    for complete in ["SELECT 1;", "SELECT 1; -- done", "SELECT ';' ;\n"] {
        assert!(ends_statement(complete), "{complete}");
    }
    for open in [
        "",
        "SELECT 1",
        "SELECT ';",
        "SELECT 1 -- ;",
        "SELECT /* ;",
        "SELECT \"a;",
        "SELECT $$;",
    ] {
        assert!(!ends_statement(open), "{open}");
    }
}

#[test]
fn names_are_folded_even_in_quotes() {
    let sql = r#"SELECT 1 FROM Delta."Sales"."ÜBER ""x""", `Spark`"#;
    assert_eq!(relations(sql), [r#"delta.sales.über "x""#, "spark"]);
    assert_eq!(
        parse_table_name(r#"S."A.b""#),
        Ok(TableReference::partial("s", "a.b"))
    );
    assert_eq!(parse_table_name("a b").unwrap_err().code(), SyntaxError);
}

#[test]
fn time_travel_has_trinos_and_sparks_spellings() {
    for (clause, expected) in [
        ("FOR VERSION AS OF 3", "t version 3"),
        ("version as of 1 + 2 x", "t version 1 + 2"),
        ("FOR /* c */ SYSTEM_VERSION AS OF ? AS x", "t version $1"),
        (
            "FOR TIMESTAMP AS OF DATE '2024-01-01' before",
            "t time DATE '2024-01-01'",
        ),
        ("TIMESTAMP AS OF '2024-01-01'", "t time '2024-01-01'"),
        ("FOR SYSTEM_TIME AS OF now()", "t time now()"),
        ("changes", "t"),
    ] {
        assert_eq!(
            relations(&format!("SELECT * FROM t {clause} WHERE true")),
            [expected]
        );
    }
    assert_eq!(
        relations("SELECT version AS of, 'VERSION AS OF 1' FROM t"),
        ["t"]
    );
}

#[test]
fn time_travel_is_never_ignored() {
    let with = "WITH t AS (SELECT 1) SELECT * FROM t FOR VERSION AS OF 1";
    assert_refused(with, NotSupported, "Time travel needs a table");
    assert_refused(
        "SELECT * FROM (SELECT 1) FOR VERSION AS OF 1",
        SyntaxError,
        "",
    );
    assert_refused("SELECT * FROM t x FOR VERSION AS OF 1", SyntaxError, "");
    assert_refused("SELECT * FROM range(3) VERSION AS OF 1", SyntaxError, "");
    assert_refused("DESCRIBE t FOR VERSION AS OF 1", SyntaxError, "");
    assert_refused(
        "SELECT * FROM t VERSION AS OF id",
        ExpressionNotConstant,
        "the column id",
    );
    assert_refused(
        "SELECT * FROM t VERSION AS OF (SELECT 1)",
        ExpressionNotConstant,
        "subquery",
    );
}

#[test]
fn with_queries_hide_tables_only_where_they_are_in_scope() {
    for (sql, expected) in [
        (
            "WITH t AS (SELECT * FROM t) SELECT * FROM t, s.t",
            &["t", "s.t"][..],
        ),
        (
            "WITH a AS (SELECT * FROM b), b AS (SELECT * FROM a) SELECT * FROM a, b",
            &["b"],
        ),
        (
            "WITH RECURSIVE r AS (SELECT * FROM t UNION SELECT * FROM r) SELECT * FROM r",
            &["t"],
        ),
        (
            "SELECT * FROM (WITH a AS (SELECT 1) SELECT * FROM a) x, a",
            &["a"],
        ),
        (
            "WITH a AS (SELECT 1) SELECT (SELECT 1 FROM a), (SELECT 1 FROM b)",
            &["b"],
        ),
        (
            "SELECT * FROM TABLE(system.f(a => 1)), g(1, 2)",
            &["system.f/1", "g/2"],
        ),
    ] {
        assert_eq!(relations(sql), expected, "{sql}");
    }
}

#[test]
fn parameters_are_counted_for_each_statement() {
    let statements = parse("SELECT ?, '?', ?; SELECT $3, $1; CALL p(?); SELECT 1").unwrap();
    let counts: Vec<_> = statements
        .iter()
        .map(|it| it.statement.parameter_count())
        .collect();
    assert_eq!(counts, [2, 3, 1, 0]);
    assert_refused("SELECT ?, $1", InvalidParameterUsage, "cannot mix");
    assert_refused("SELECT $65536", InvalidParameterUsage, "at most 65535");
    assert_refused("SELECT $0", SyntaxError, "found $0");
    assert_refused("SELECT $path FROM t", SyntaxError, "needs double quotes");
    assert_refused("SELECT :name", NotSupported, "Named parameters");
}

#[test]
fn show_and_describe() {
    let table = || TableReference::partial("s", "t");
    let columns = |table| Show::Columns { table, like: None };
    assert_eq!(show("DESC s.t"), columns(table()));
    assert_eq!(show("DESCRIBE TABLE s.t"), columns(table()));
    assert_eq!(show("SHOW COLUMNS IN s.t"), columns(table()));
    assert_eq!(
        show("DESCRIBE history"),
        columns(TableReference::bare("history"))
    );
    assert_eq!(
        show("DESCRIBE detail.t"),
        columns(TableReference::partial("detail", "t"))
    );
    assert_eq!(show("DESCRIBE DETAIL s.t"), Show::Detail(table()));
    assert_eq!(
        show("DESCRIBE HISTORY s.t LIMIT 3"),
        Show::History {
            table: table(),
            limit: Some(3)
        }
    );
    assert_eq!(show("SHOW STATS FOR s.t"), Show::Stats(table()));
    let schema = SchemaReference::Full {
        catalog: "c".into(),
        schema: "s".into(),
    };
    assert_eq!(
        show("SHOW TABLES FROM C.S"),
        Show::Tables {
            schema: Some(schema),
            like: None
        }
    );
    assert_eq!(show("SHOW TIME ZONE"), Show::Variable("timezone".into()));
}

#[test]
fn a_like_pattern_has_no_escape_character_unless_given_one() {
    let names = ["a_b", "axb", r"a\b", "a#b"];
    for (clause, expected) in [
        ("'a_b'", &names[..]),
        ("'a#_b' ESCAPE '#'", &["a_b"]),
        ("'a##%' ESCAPE '#'", &["a#b"]),
        (r"'a\b'", &[r"a\b"]),
        (r"'a\_b' ESCAPE '\'", &["a_b"]),
    ] {
        let Show::Catalogs { like: Some(like) } = show(&format!("SHOW CATALOGS LIKE {clause}"))
        else {
            panic!("{clause}");
        };
        let matches = like.matches(&StringArray::from(names.to_vec())).unwrap();
        let found: Vec<_> = matches
            .values()
            .set_indices()
            .map(|index| names[index])
            .collect();
        assert_eq!(found, expected, "{clause}");
    }
    assert_refused(
        "SHOW TABLES LIKE 'a#b' ESCAPE '#'",
        InvalidFunctionArgument,
        "followed by",
    );
    assert_refused(
        "SHOW TABLES LIKE 'a' ESCAPE '##'",
        InvalidFunctionArgument,
        "single character",
    );
}

#[test]
fn what_we_do_not_run_is_refused_by_name() {
    for (sql, name) in [
        (
            "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'x'",
            "CREATE EXTERNAL TABLE",
        ),
        (
            "create or replace materialized view v as select 1",
            "CREATE OR REPLACE MATERIALIZED VIEW",
        ),
        ("COPY (SELECT 1) TO 'x.csv'", "COPY"),
        ("EXPLAIN ANALYZE COPY t TO 'x.csv'", "COPY"),
        ("COPY t FROM PROGRAM 'ls'", "COPY"),
        ("COPY t FROM STDIN (ON_ERROR ignore)", "ON_ERROR"),
        ("DECLARE c SCROLL CURSOR FOR SELECT 1", "SCROLL"),
        ("FETCH BACKWARD 1 FROM c", "BACKWARD"),
        (
            "EXPLAIN ANALYZE INSERT INTO t VALUES (1)",
            "EXPLAIN ANALYZE",
        ),
        ("EXPLAIN ANALYZE CREATE SCHEMA s", "only for queries"),
        ("EXPLAIN EXPLAIN SELECT 1", "only for queries"),
        ("EXPLAIN (FORMAT JSON) SELECT 1", "no option"),
        ("EXPLAIN (FORMAT TEXT, TYPE IO) SELECT 1", "no option"),
        ("SELECT 1 INTO t", "SELECT INTO"),
        ("SELECT 1 UNION (SELECT 1 INTO t)", "SELECT INTO"),
        ("WITH w AS (DELETE FROM t) SELECT 1", "DELETE"),
        ("WITH w AS (SELECT 1) INSERT INTO t SELECT 1", "INSERT"),
        ("SELECT * FROM 'file:///x.parquet'", "path or URL"),
        ("PREPARE p FROM EXECUTE q", "EXECUTE"),
        ("SELECT * FROM t FOR UPDATE", "FOR UPDATE"),
        ("SELECT 'a' COLLATE x", "'a' COLLATE x"),
        ("SELECT 2 ^ 3", "Operator ^"),
        ("SHOW CREATE FUNCTION f", "SHOW CREATE FUNCTION"),
        ("DROP TABLE t CASCADE", "CASCADE"),
        ("LISTEN s", "LISTEN"),
        ("BEGIN ISOLATION LEVEL SERIALIZABLE", "SERIALIZABLE"),
    ] {
        assert_refused(sql, NotSupported, name);
    }
}

#[test]
fn a_syntax_error_gives_its_position() {
    for (sql, message) in [
        ("SELEC 1", "line 1:1: Expected a statement, found selec"),
        (
            "SELECT 1;\nSELECT a, FROM t",
            "line 2:11: Expected an expression, found from",
        ),
        (
            "USE a b",
            "line 1:7: Expected the end of the statement, found b",
        ),
        (
            "SELECT 1 FROM (SELECT a, b FROM (SELECT c, d + FROM t) u) v",
            "line 1:48: Expected an expression, found from",
        ),
        ("SELECT 'a", "line 1:8: Unterminated string literal"),
    ] {
        assert_eq!(
            parse(sql).unwrap_err().to_string(),
            format!("SYNTAX_ERROR: {message}")
        );
    }
}

#[test]
fn large_but_sane_statements_parse() {
    let list = (0..50_000)
        .map(|n| n.to_string())
        .collect::<Vec<_>>()
        .join(", ");
    query(&format!("SELECT 1 FROM t WHERE a IN ({list})"));
    query(&format!("SELECT 1{}", " UNION ALL SELECT 1".repeat(1_000)));
    query(&format!(
        "SELECT 1 FROM t WHERE a = 0{}",
        " OR a = 1".repeat(1_500)
    ));
    query(&format!(
        "SELECT CASE{} END",
        " WHEN a = 1 THEN 2".repeat(5_000)
    ));
    query(&format!(
        "{}SELECT 1{}",
        "SELECT * FROM (".repeat(100),
        ") t".repeat(100)
    ));
}

/// Each of these would overflow this thread's stack, or not finish.
#[test]
fn statements_beyond_the_limits_are_refused() {
    let nested =
        |open: &str, close: &str, n| format!("SELECT {}1{}", open.repeat(n), close.repeat(n));
    let doubling = (1..40).map(|n| format!(", w{n} AS (SELECT 1 FROM w{0} a, w{0} b)", n - 1));
    for sql in [
        format!("SELECT '{}'", "x".repeat(2_000_000)),
        nested("(", ")", 129),
        nested("", " + 1", 100_000),
        nested("", "::int", 100_000),
        nested("", " UNION SELECT 1", 10_000),
        nested("- ", "", 10_000),
        nested("CASE WHEN ", " THEN 1 END", 10_000),
        nested("INTERVAL ", "", 10_000),
        format!("SELECT CAST(1 AS {}int", "ARRAY<".repeat(10_000)),
        format!("SELECT 1::int{}", "[]".repeat(10_000)),
        format!("SELECT a{}", ".b".repeat(10_000)),
        format!("SELECT 1 FROM t{}", ", t".repeat(256)),
        format!(
            "WITH w0 AS (SELECT 1){} SELECT 1",
            doubling.collect::<String>()
        ),
    ] {
        assert_refused(&sql, QueryTextTooLarge, "");
    }
    assert_refused(
        &(nested("", " + 1", 100_000) + " +"),
        SyntaxError,
        "Expected an expression",
    );
    assert_refused(&nested("CAST(", " AS)", 60), SyntaxError, "");
}
