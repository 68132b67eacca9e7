//! The Postgres wire, through `tokio-postgres`.

use std::pin::pin;
use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use futures::TryStreamExt;
use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use crate::harness::*;

#[tokio::test]
async fn text_results_are_in_postgres_formats() {
    let server = Server::empty();
    let client = server.postgres().await;
    let widest = "1234567890123456789012345678.9012345678";
    for (expression, expected) in [
        ("true", "t"),
        ("CAST(-128 AS tinyint)", "-128"),
        ("CAST('1e20' AS double)", "1e+20"),
        ("CAST('NaN' AS real)", "NaN"),
        (&format!("CAST('{widest}' AS decimal(38, 10))"), widest),
        ("'naïve'", "naïve"),
        ("X'00ff'", "\\x00ff"),
        ("DATE '0001-01-01'", "0001-01-01"),
        (
            "TIMESTAMP '9999-12-31 23:59:59.999999'",
            "9999-12-31 23:59:59.999999",
        ),
        ("INTERVAL '3' DAY", "3 days"),
        ("NULL", "NULL"),
        ("ARRAY[true, NULL]", "{t,NULL}"),
        (
            r#"ARRAY['a', '', 'null', 'b "c\"']"#,
            r#"{a,"","null","b \"c\\\""}"#,
        ),
        ("ARRAY[ARRAY[1], ARRAY[2, 3]]", "[[1],[2,3]]"),
        ("map(ARRAY['k'], ARRAY[1.50])", r#"{"k":1.50}"#),
    ] {
        assert_eq!(
            text_rows(&client, &format!("SELECT {expression}")).await,
            [expected]
        );
    }
}

async fn assert_echoes<T>(client: &Client, kind: Type, value: T)
where
    T: ToSql + Sync + PartialEq + for<'a> FromSql<'a>,
{
    let statement = client
        .prepare_typed("SELECT $1", std::slice::from_ref(&kind))
        .await
        .unwrap();
    assert_eq!(statement.columns()[0].type_(), &kind);
    for value in [Some(value), None] {
        let row = client.query_one(&statement, &[&value]).await.unwrap();
        assert_eq!(row.get::<_, Option<T>>(0), value);
    }
}

#[tokio::test]
async fn binary_values_come_back_as_they_went() {
    let server = Server::empty();
    let client = &server.postgres().await;
    let time: NaiveDateTime = "1969-07-20T20:17:40.000001".parse().unwrap();
    assert_echoes(client, Type::BOOL, true).await;
    assert_echoes(client, Type::INT2, i16::MIN).await;
    assert_echoes(client, Type::INT4, i32::MIN).await;
    assert_echoes(client, Type::INT8, i64::MAX).await;
    assert_echoes(client, Type::FLOAT4, 0.1f32).await;
    assert_echoes(client, Type::FLOAT8, f64::MIN_POSITIVE).await;
    assert_echoes(client, Type::TEXT, "'; DROP SCHEMA x; -- é".to_owned()).await;
    assert_echoes(client, Type::BYTEA, vec![0u8, 255]).await;
    assert_echoes(client, Type::DATE, time.date()).await;
    assert_echoes::<NaiveTime>(client, Type::TIME, time.time()).await;
    assert_echoes(client, Type::TIMESTAMP, time).await;
    assert_echoes(client, Type::TIMESTAMPTZ, time.and_utc()).await;
    assert_echoes(client, Type::INT8_ARRAY, vec![Some(1i64), None]).await;
    assert_echoes(client, Type::TEXT_ARRAY, Vec::<String>::new()).await;
}

#[tokio::test]
async fn a_table_has_postgres_types_and_infers_its_parameters() {
    let server = Server::with_demo_data();
    let client = server.postgres().await;
    let sql = "SELECT event_id, event_time, tags, device, properties, revenue FROM web.clickstream \
               WHERE event_date = $1 AND event_id > $2 ORDER BY event_id";
    let statement = client.prepare(sql).await.unwrap();
    assert_eq!(statement.params(), [Type::DATE, Type::INT8]);
    let types: Vec<_> = statement
        .columns()
        .iter()
        .map(|column| column.type_().name())
        .collect();
    assert_eq!(
        types,
        ["int8", "timestamptz", "_text", "json", "json", "numeric"]
    );

    let day = NaiveDate::from_ymd_opt(2025, 1, 3).unwrap();
    let rows = client.query(&statement, &[&day, &2990i64]).await.unwrap();
    let ids: Vec<i64> = rows.iter().map(|row| row.get(0)).collect();
    assert_eq!(ids, Vec::from_iter(2991..=3000));
    assert!(
        rows.iter()
            .all(|row| row.get::<_, DateTime<Utc>>(1).date_naive() == day)
    );

    let device = text_rows(&client, "SELECT device FROM web.clickstream LIMIT 1").await;
    let device: serde_json::Value = serde_json::from_str(&device[0]).unwrap();
    assert!(
        device["os"].is_string() && device["browser"].is_string(),
        "{device}"
    );
}

#[tokio::test]
async fn a_portal_gives_its_rows_in_parts() {
    let server = Server::empty();
    let mut client = server.postgres().await;
    let transaction = client.transaction().await.unwrap();
    let portal = transaction
        .bind("SELECT value FROM generate_series(1, 20000)", &[])
        .await
        .unwrap();
    let mut values: Vec<i64> = Vec::new();
    for (limit, expected) in [(2, 2), (10_000, 10_000), (10_000, 9_998), (5, 0)] {
        let rows = transaction.query_portal(&portal, limit).await.unwrap();
        assert_eq!(rows.len(), expected);
        values.extend(rows.iter().map(|row| row.get::<_, i64>(0)));
    }
    assert_eq!(values, Vec::from_iter(1..=20_000));
}

#[tokio::test]
async fn statements_in_one_message_run_up_to_the_first_error() {
    let server = Server::empty();
    let client = server.postgres().await;
    assert_eq!(
        text_rows(&client, "SELECT 1; ; SELECT ';'").await,
        ["1", ";"]
    );
    let script = "CREATE SCHEMA s1; SELECT * FROM nowhere; CREATE SCHEMA s2";
    assert_eq!(sqlstate(client.simple_query(script).await), "42P01");
    assert_eq!(
        sqlstate(client.simple_query("CREATE SCHEMA s3; SELEC").await),
        "42601"
    );
    assert_eq!(text_rows(&client, "SHOW SCHEMAS LIKE 's%'").await, ["s1"]);
    assert_eq!(
        sqlstate(client.prepare("SELECT 1; SELECT 2").await),
        "42601"
    );
}

#[tokio::test]
async fn a_prepared_command_acts_only_when_executed() {
    let server = Server::empty();
    let client = server.postgres().await;
    let create = client.prepare("CREATE SCHEMA once").await.unwrap();
    assert!(
        text_rows(&client, "SHOW SCHEMAS LIKE 'once'")
            .await
            .is_empty()
    );
    client.execute(&create, &[]).await.unwrap();
    assert_eq!(sqlstate(client.execute(&create, &[]).await), "42P06");
}

#[tokio::test]
async fn a_statement_whose_columns_changed_is_refused() {
    let server = Server::with_demo_data();
    let client = server.postgres().await;
    let statement = client.prepare("SELECT * FROM tpch.region").await.unwrap();
    let schema = server.warehouse().join("tpch");
    std::fs::remove_dir_all(schema.join("region")).unwrap();
    std::fs::rename(schema.join("nation"), schema.join("region")).unwrap();
    assert_eq!(sqlstate(client.query(&statement, &[]).await), "0A000");
    assert_eq!(
        client
            .query("SELECT * FROM tpch.region", &[])
            .await
            .unwrap()
            .len(),
        25
    );
}

#[tokio::test]
async fn startup_chooses_the_catalog_schema_and_zone() {
    let server = Server::with_demo_data();
    assert_eq!(
        sqlstate(connect(server.postgres_config().dbname("nope")).await),
        "3D000"
    );
    let options = "-c search_path=web --TimeZone=Asia/Tokyo";
    let client = connect(server.postgres_config().dbname("ada").options(options))
        .await
        .unwrap();
    let time = text_rows(&client, "SELECT min(event_time) FROM clickstream")
        .await
        .remove(0);
    assert!(
        time.starts_with("2025-01-02 09:0") && time.ends_with("+09"),
        "{time}"
    );
}

#[tokio::test]
async fn a_cancel_request_stops_the_query_and_keeps_the_session() {
    let server = Server::empty();
    let client = server.postgres().await;
    let mut query = pin!(client.simple_query(ENDLESS_WORK));
    // A request that overtakes the query finds nothing to cancel.
    let result = eventually("the cancel to land", async || {
        client.cancel_token().cancel_query(NoTls).await.unwrap();
        tokio::time::timeout(Duration::from_millis(50), &mut query)
            .await
            .ok()
    });
    assert_eq!(sqlstate(result.await), "57014");
    let next = eventually("the last cancel to pass", async || {
        client.simple_query("SELECT 1").await.ok()
    });
    assert_eq!(next.await.len(), 3);
}

#[tokio::test]
async fn a_slow_reader_holds_its_query_back() {
    let server = Server::empty();
    let (slow, fast) = (server.postgres().await, server.postgres().await);
    let mut stalled = pin!(slow.simple_query_raw(LARGE_RESULT).await.unwrap());
    stalled.try_next().await.unwrap();

    // By the time that the same query has run in full, the first would be over too, were it free.
    let messages = fast.simple_query_raw(LARGE_RESULT).await.unwrap();
    let count = messages.try_fold(0, async |count, message| {
        Ok(count + usize::from(matches!(message, SimpleQueryMessage::Row(_))))
    });
    assert_eq!(count.await.unwrap(), LARGE_RESULT_ROWS);
    slow.cancel_token().cancel_query(NoTls).await.unwrap();
    assert_eq!(
        sqlstate(stalled.try_for_each(async |_| Ok(())).await),
        "57014"
    );
}

#[tokio::test]
async fn a_cancelled_join_frees_its_thread() {
    let mut server = Server::patient();
    let client = server.postgres().await;
    let sides = "generate_series(1, 2000000) AS a, generate_series(1, 2000000) AS b";
    for condition in ["true", "a.value < b.value", "a.value % 2 = b.value % 2"] {
        let sql = format!("SELECT max(a.value * b.value) FROM {sides} WHERE {condition}");
        let mut query = pin!(client.simple_query(&sql));
        // The wait lets the join get to where it makes rows without reading any.
        let result = eventually("the cancel to land", async || {
            let result = tokio::time::timeout(Duration::from_millis(700), &mut query).await;
            if result.is_err() {
                client.cancel_token().cancel_query(NoTls).await.unwrap();
            }
            result.ok()
        });
        assert_eq!(sqlstate(result.await), "57014");
    }
    server.signal("TERM");
    assert!(server.exited().await.success());
}
