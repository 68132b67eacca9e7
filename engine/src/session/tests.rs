//! What the `.slt` scripts cannot reach: parameters, column names, cancellation, and logs that
//! change or break while a session is open.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::array_value_to_string;
use futures::{StreamExt, TryStreamExt};
use sandbar_common::settings::{Settings, Sources};
use sandbar_common::{ErrorCode, Result};
use sandbar_sql_ext::time::timestamp_type;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Description, Engine, Outcome, Rows, ScalarValue, Session, SessionOptions, TransactionStatus,
    parse,
};

/// Noon UTC on 2025-01-01, in seconds.
const FIRST_COMMIT: u64 = 1_735_732_800;
const DAY: u64 = 86_400;

struct Fixture {
    session: Arc<Session>,
    warehouse: TempDir,
}

impl Fixture {
    /// Has an empty table `t`, whose version `n` has the columns `c0` to `cn`.
    async fn with_versions(count: u64) -> Self {
        let warehouse = TempDir::new().unwrap();
        let sources = Sources {
            warehouse: Some(warehouse.path().into()),
            ..Sources::default()
        };
        let engine = Engine::start(&Settings::load(&sources).unwrap())
            .await
            .unwrap();
        let session = engine.session(SessionOptions::default()).unwrap();
        let fixture = Self { session, warehouse };
        (0..count).for_each(|version| fixture.add_column(version));
        fixture
    }

    fn add_column(&self, version: u64) {
        let columns = (0..=version).map(|n| field(&format!("c{n}"), json!("long")));
        self.commit_schema("t", version, columns.collect());
    }

    fn commit_schema(&self, table: &str, version: u64, fields: Vec<Value>) {
        let protocol = json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}});
        let metadata = json!({"metaData": {
            "id": table,
            "description": "It's a table",
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json!({"type": "struct", "fields": fields}).to_string(),
            "partitionColumns": [],
            "configuration": {"delta.checkpointInterval": "5"},
        }});
        self.commit(table, version, &format!("{protocol}\n{metadata}\n"));
    }

    /// Commits are a day apart.
    fn commit(&self, table: &str, version: u64, actions: &str) {
        let log = self.warehouse.path().join(table).join("_delta_log");
        fs::create_dir_all(&log).unwrap();
        let path = log.join(format!("{version:020}.json"));
        fs::write(&path, actions).unwrap();
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(FIRST_COMMIT + version * DAY);
        fs::File::open(path).unwrap().set_modified(time).unwrap();
    }

    async fn command(&self, sql: &str) -> &'static str {
        match self
            .session
            .execute(&parse(sql).unwrap()[0], vec![])
            .await
            .unwrap()
        {
            Outcome::Done { command, .. } => command,
            Outcome::Rows(_) => panic!("{sql} gave rows"),
        }
    }

    async fn start(&self, sql: &str, parameters: &[ScalarValue]) -> Result<Rows> {
        match self
            .session
            .execute(&parse(sql)?[0], parameters.to_vec())
            .await?
        {
            Outcome::Rows(rows) => Ok(rows),
            Outcome::Done { .. } => panic!("{sql} gave no rows"),
        }
    }

    /// Each row's values, with `|` between them.
    async fn rows(&self, sql: &str, parameters: &[ScalarValue]) -> Vec<String> {
        let rows = self.start(sql, parameters).await.unwrap();
        let mut lines = Vec::new();
        for batch in rows.try_collect::<Vec<_>>().await.unwrap() {
            lines.extend((0..batch.num_rows()).map(|row| {
                let values = batch
                    .columns()
                    .iter()
                    .map(|c| array_value_to_string(c, row).unwrap());
                values.collect::<Vec<_>>().join("|")
            }));
        }
        lines
    }

    async fn column_names(&self, sql: &str, parameters: &[ScalarValue]) -> String {
        let schema = self.start(sql, parameters).await.unwrap().schema();
        schema
            .fields()
            .iter()
            .map(|field| field.name().as_str())
            .collect::<Vec<_>>()
            .join("|")
    }

    async fn describe(&self, sql: &str, declared: &[Option<DataType>]) -> Description {
        self.session
            .describe(&parse(sql).unwrap()[0], declared)
            .await
            .unwrap()
    }
}

fn field(name: &str, data_type: Value) -> Value {
    json!({"name": name, "type": data_type, "nullable": true, "metadata": {}})
}

#[tokio::test]
async fn columns_have_trinos_names() {
    let fixture = Fixture::with_versions(2).await;
    for (sql, names) in [
        (
            r#"SELECT C0, c0, c1 + 1, 2 AS "Two", 3 AS two FROM t"#,
            "C0|c0|_col2|Two|two",
        ),
        ("SELECT *, c0, -c0 FROM t", "c0|c1|c0|_col3"),
        ("SELECT a.c0, b.c0 FROM t a, t b", "c0|c0"),
        (
            r#"SELECT 1, * FROM (SELECT 2, c0 AS "Id" FROM t)"#,
            "_col0|_col1|Id",
        ),
        ("SELECT 1 AS A, 2 UNION SELECT 1 AS B, 2 AS C", "A|_col1"),
        ("VALUES (1, 2)", "_col0|_col1"),
        (r#"SELECT "$PATH", * FROM t"#, "$PATH|c0|c1"),
        ("DESCRIBE t", "Column|Type|Extra|Comment"),
        ("SHOW TABLES", "Table"),
        ("EXPLAIN SELECT 1", "Query Plan"),
    ] {
        assert_eq!(fixture.column_names(sql, &[]).await, names, "{sql}");
        let described = fixture.describe(sql, &[]).await.columns;
        assert_eq!(
            described,
            Some(fixture.start(sql, &[]).await.unwrap().schema()),
            "{sql}"
        );
    }
}

#[tokio::test]
async fn parameters_take_their_types_from_where_they_stand() {
    use DataType::{Boolean, Date32, Int32, Int64, Utf8, Utf8View};
    let fixture = Fixture::with_versions(1).await;
    for (sql, declared, types) in [
        (
            "SELECT ? FROM t WHERE c0 = ? LIMIT ?",
            vec![],
            vec![Utf8, Int64, Int64],
        ),
        (
            "SELECT $2::date, lower($3) WHERE $1",
            vec![],
            vec![Boolean, Date32, Utf8View],
        ),
        (
            "SELECT $1 FROM t WHERE c0 IN (SELECT 1 WHERE 2 > $1)",
            vec![],
            vec![Int32],
        ),
        (
            "SELECT * FROM t WHERE c0 = $1",
            vec![Some(Int32)],
            vec![Int32],
        ),
        (
            "EXPLAIN SELECT * FROM t FOR VERSION AS OF ?",
            vec![],
            vec![Int64],
        ),
        (
            "SELECT * FROM t TIMESTAMP AS OF ?",
            vec![],
            vec![timestamp_type(Some("UTC"))],
        ),
        ("SELECT * FROM generate_series(1, ?)", vec![], vec![Int64]),
        (
            "CALL system.unregister_table(?, ?)",
            vec![None],
            vec![Utf8, Utf8],
        ),
    ] {
        assert_eq!(
            fixture.describe(sql, &declared).await.parameters,
            types,
            "{sql}"
        );
    }
}

#[tokio::test]
async fn parameters_are_values_and_never_text_of_the_statement() {
    let fixture = Fixture::with_versions(0).await;
    let sql = "SELECT $1, value + $2, ARRAY[$2] FROM range($3) ORDER BY 2 DESC LIMIT $2";
    let values = ["'; --".into(), 2i64.into(), 5i16.into()];
    assert_eq!(
        fixture.rows(sql, &values).await,
        ["'; --|6|[2]", "'; --|5|[2]"]
    );
    let declared = values.each_ref().map(|value| Some(value.data_type()));
    let described = fixture.describe(sql, &declared).await.columns;
    assert_eq!(
        described,
        Some(fixture.start(sql, &values).await.unwrap().schema())
    );
}

#[tokio::test]
async fn describing_a_command_does_not_run_it() {
    let fixture = Fixture::with_versions(0).await;
    assert!(
        fixture
            .describe("CREATE SCHEMA s", &[])
            .await
            .columns
            .is_none()
    );
    assert_eq!(fixture.command("CREATE SCHEMA s").await, "CREATE SCHEMA");
}

#[tokio::test]
async fn each_version_has_its_own_columns() {
    let fixture = Fixture::with_versions(3).await;
    let sql = "SELECT * FROM t FOR VERSION AS OF ? a, t VERSION AS OF ? + 1 b, t";
    let names = fixture.column_names(sql, &[0i16.into(), 0i64.into()]).await;
    assert_eq!(names, "c0|c0|c1|c0|c1|c2");
}

#[tokio::test]
async fn a_point_in_time_without_a_zone_is_in_the_sessions() {
    let fixture = Fixture::with_versions(4).await;
    let second_commit = ((FIRST_COMMIT + DAY) * 1_000_000) as i64;
    let zoned = |micros| {
        vec![ScalarValue::TimestampMicrosecond(
            Some(micros),
            Some("+09:00".into()),
        )]
    };
    let local = vec![ScalarValue::TimestampMicrosecond(Some(second_commit), None)];
    for (zone, time, parameters, version) in [
        ("UTC", "TIMESTAMP '2025-01-02 12:00:00'", vec![], 1),
        ("UTC", "TIMESTAMP '2025-01-02 11:59:59.999'", vec![], 0),
        (
            "UTC",
            "TIMESTAMP '2025-01-02 12:00 Europe/Berlin'",
            vec![],
            0,
        ),
        ("UTC", "'2025-01-02T07:00:00-05:00'", vec![], 1),
        ("UTC", "DATE '2025-01-04' - INTERVAL '1' DAY", vec![], 1),
        ("UTC", "?", zoned(second_commit), 1),
        ("UTC", "?", zoned(second_commit - 1000), 0),
        ("UTC", "?", local.clone(), 1),
        ("Asia/Tokyo", "?", local, 0),
        ("Asia/Tokyo", "'2025-01-02 21:00'", vec![], 1),
        (
            "Asia/Tokyo",
            "TIMESTAMP '2025-01-02 12:00:00 UTC'",
            vec![],
            1,
        ),
        ("+13:00", "DATE '2025-01-03'", vec![], 0),
    ] {
        fixture.command(&format!("SET TIME ZONE '{zone}'")).await;
        let sql = format!("SELECT * FROM t FOR TIMESTAMP AS OF {time}");
        let names = fixture.column_names(&sql, &parameters).await;
        assert!(
            names.ends_with(&format!("c{version}")),
            "{time} in {zone} gave {names}"
        );
    }
}

#[tokio::test]
async fn a_transaction_keeps_the_snapshots_that_it_has_read() {
    let fixture = Fixture::with_versions(1).await;
    fixture.command("BEGIN").await;
    assert_eq!(fixture.column_names("SELECT * FROM t", &[]).await, "c0");
    fixture.add_column(1);
    assert_eq!(
        fixture
            .column_names("SELECT * FROM delta.default.T", &[])
            .await,
        "c0"
    );
    assert_eq!(fixture.command("COMMIT").await, "COMMIT");
    assert_eq!(fixture.column_names("SELECT * FROM t", &[]).await, "c0|c1");
}

#[tokio::test]
async fn committing_a_failed_transaction_rolls_it_back() {
    let fixture = Fixture::with_versions(0).await;
    fixture.command("BEGIN").await;
    assert_eq!(
        fixture.session.transaction_status(),
        TransactionStatus::Open
    );
    assert!(fixture.start("SELECT * FROM nothing", &[]).await.is_err());
    assert_eq!(
        fixture.session.transaction_status(),
        TransactionStatus::Failed
    );
    assert_eq!(fixture.command("COMMIT").await, "ROLLBACK");
    assert_eq!(
        fixture.session.transaction_status(),
        TransactionStatus::Idle
    );
}

#[tokio::test]
async fn cancellation_ends_a_running_query_and_spares_the_next() {
    let fixture = Fixture::with_versions(0).await;
    let mut rows = fixture
        .start("SELECT * FROM range(9000000000000000000)", &[])
        .await
        .unwrap();
    assert!(rows.next().await.unwrap().is_ok());
    fixture.session.cancel();
    let error = rows.try_collect::<Vec<_>>().await.unwrap_err();
    assert_eq!(error.code(), ErrorCode::UserCanceled);
    assert_eq!(fixture.rows("SELECT 1", &[]).await, ["1"]);
}

#[tokio::test]
async fn now_is_each_statements_own() {
    let fixture = Fixture::with_versions(0).await;
    assert_ne!(
        fixture.rows("SELECT now()", &[]).await,
        fixture.rows("SELECT now()", &[]).await
    );
}

#[tokio::test]
async fn a_broken_table_is_listed_and_hides_no_other() {
    let fixture = Fixture::with_versions(1).await;
    fixture.commit("broken", 0, "not JSON");
    assert!(fixture.start("DESCRIBE broken", &[]).await.is_err());
    let list = |table| {
        format!("SELECT table_name FROM information_schema.{table} WHERE table_schema = 'default'")
    };
    assert_eq!(fixture.rows(&list("tables"), &[]).await, ["broken", "t"]);
    assert_eq!(fixture.rows(&list("columns"), &[]).await, ["t"]);
}

#[tokio::test]
async fn a_table_is_shown_and_read_whatever_the_case_of_its_names() {
    let fixture = Fixture::with_versions(0).await;
    let point = json!({"type": "struct", "fields": [field("X", json!("double"))]});
    let points = json!({"type": "array", "elementType": point, "containsNull": true});
    let key = json!({"name": "Order", "type": "long", "nullable": false, "metadata": {"comment": "a 'key'"}});
    fixture.commit_schema(
        "m",
        0,
        vec![key, field("My Point", point), field("Path", points)],
    );

    let sql = r#"SELECT "order", m."MY POINT".x, path[1].x FROM m"#;
    assert_eq!(fixture.column_names(sql, &[]).await, "order|x|_col2");
    assert_eq!(
        fixture.rows("SHOW COLUMNS FROM m LIKE 'o%'", &[]).await,
        ["order|bigint||a 'key'"]
    );
    let expected = r#"CREATE TABLE delta.default.m (
   "order" bigint NOT NULL COMMENT 'a ''key''',
   "my point" row(x double),
   path array(row(x double))
)
COMMENT 'It''s a table'
WITH (
   checkpoint_interval = 5,
   location = "#;
    let shown = fixture.rows("SHOW CREATE TABLE m", &[]).await.concat();
    assert!(shown.starts_with(expected), "{shown}");
}

/// The planner recurses once for each link, on the query threads' stacks.
#[tokio::test]
async fn statements_near_the_nesting_limits_run() {
    let fixture = Fixture::with_versions(0).await;
    let casts = format!("SELECT 1{}", "::bigint".repeat(1_990));
    assert_eq!(fixture.rows(&casts, &[]).await, ["1"]);
    let subqueries = format!(
        "{}SELECT 1{}",
        "SELECT * FROM (".repeat(127),
        ") t".repeat(127)
    );
    assert_eq!(fixture.rows(&subqueries, &[]).await, ["1"]);
    let unions = format!(
        "SELECT count(*) FROM (SELECT 1{})",
        " UNION ALL SELECT 1".repeat(499)
    );
    assert_eq!(fixture.rows(&unions, &[]).await, ["500"]);
}
