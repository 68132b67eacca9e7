//! Starting and stopping `serve` and `demo`.

use std::fs;
use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::pin::pin;
use std::process::Command;

use futures::TryStreamExt;
use tonic::Code;

use crate::flight::{code, fetch, start};
use crate::harness::*;

/// What a server that refuses to start says.
fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(
        (output.status.code(), &output.stdout[..]),
        (Some(1), &b""[..]),
        "{output:?}"
    );
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn info_has_the_shape_of_trinos() {
    let info = Server::empty().info();
    assert_eq!(info["nodeVersion"]["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(info["starting"], false);
    assert_eq!(info["coordinator"], true);
    assert!(
        info["uptime"].as_str().unwrap().ends_with(['s', 'm']),
        "{info}"
    );
}

#[test]
fn a_bad_start_names_its_cause() {
    let warehouse = empty_folder();
    let serve = || {
        let mut command = sandbar("serve");
        command.arg("--warehouse").arg(warehouse.path());
        command
    };
    // An address reserved for documentation, which no machine can bind.
    let message = refusal(serve().args(FREE_PORTS).args(["--host", "192.0.2.1"]));
    assert!(message.contains("loopback"), "{message}");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let message =
        refusal(serve().args(["--pg-port", "0", "--http-port", "0", "--flight-port", &port]));
    assert!(
        message.contains(&port) && message.contains("--flight-port"),
        "{message}"
    );

    let message = refusal(
        serve()
            .args(FREE_PORTS)
            .args(["--set", "cache.max-sise=1GB"]),
    );
    assert!(message.contains("cache.max-size"), "{message}");
}

#[tokio::test]
async fn a_drain_refuses_new_work_and_finishes_what_runs() {
    let mut server = Server::patient();
    let (reading, idle, flight) = (
        server.postgres().await,
        server.postgres().await,
        &mut server.flight().await,
    );
    let mut rows = pin!(reading.simple_query_raw(LARGE_RESULT).await.unwrap());
    rows.try_next().await.unwrap();
    let unfetched = flight.execute("SELECT 1".to_owned(), None).await.unwrap();

    server.signal("TERM");
    let refused = eventually("a refusal", async || {
        idle.simple_query("SELECT 1").await.err()
    })
    .await;
    assert_eq!(sqlstate::<()>(Err(refused)), "57P01");
    assert_eq!(
        code(flight.execute("SELECT 1".to_owned(), None).await),
        Code::Unavailable
    );
    assert_eq!(server.info()["state"], "SHUTTING_DOWN");
    for address in [server.postgres_address, server.flight_address] {
        eventually("the port to close", async || {
            TcpStream::connect(address).err()
        })
        .await;
    }

    assert_eq!(fetch(flight, &unfetched).await.unwrap()[0].num_rows(), 1);
    let messages = rows
        .try_fold(0, async |count, _| Ok(count + 1))
        .await
        .unwrap();
    assert_eq!(
        messages,
        LARGE_RESULT_ROWS + 1,
        "the rows and the command's tag"
    );
    assert!(server.exited().await.success());
}

#[tokio::test]
async fn a_second_signal_ends_the_drain() {
    let mut server = Server::patient();
    let _running = start(&mut server.flight().await, ENDLESS_WORK).await;
    server.signal("TERM");
    eventually("the drain", async || {
        (server.info()["state"] == "SHUTTING_DOWN").then_some(())
    })
    .await;
    server.signal("INT");
    assert_eq!(server.exited().await.code(), Some(1));
}

#[tokio::test]
async fn the_demo_runs_what_it_suggests_and_leaves_nothing_behind() {
    let temporary = empty_folder();
    let mut server = Server::spawn(
        sandbar("demo")
            .args(["--scale", "0.001"])
            .env("TMPDIR", temporary.path()),
    );
    let client = server.postgres().await;
    assert!(!files_under(temporary.path()).is_empty());
    let history = "SELECT operation FROM web.\"clickstream$history\" ORDER BY version";
    assert_eq!(
        text_rows(&client, history).await,
        [&["CREATE TABLE"][..], &["WRITE"; 7], &["DELETE"]].concat()
    );
    let changes = "SELECT _change_type, count(*) FROM table_changes('web.clickstream', 7) GROUP BY 1 ORDER BY 1";
    assert_eq!(
        text_rows(&client, changes).await,
        ["delete|100", "insert|100"]
    );

    server.signal("TERM");
    assert!(server.exited().await.success());
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
    let mut greeting = String::new();
    server.stdout.read_to_string(&mut greeting).unwrap();
    let psql = format!(
        "psql -h 127.0.0.1 -p {} -d delta",
        server.postgres_address.port()
    );
    assert!(greeting.contains(&psql), "{greeting}");

    let other = Server::with_demo_data();
    let suggested: Vec<_> = greeting
        .lines()
        .filter(|line| line.ends_with(';'))
        .collect();
    assert!(!suggested.is_empty());
    for sql in suggested {
        assert!(
            !text_rows(&other.postgres().await, sql).await.is_empty(),
            "{sql}"
        );
    }
}

#[tokio::test]
async fn the_demo_makes_the_same_data_and_overwrites_nothing() {
    let warehouse = empty_folder();
    let mine = warehouse.path().join("tpch/notes.txt");
    fs::create_dir(mine.parent().unwrap()).unwrap();
    fs::write(&mine, "mine").unwrap();
    let again = Server::spawn(sandbar("demo").arg("--warehouse").arg(warehouse.path()));
    assert_eq!(files_under(mine.parent().unwrap()), [mine]);

    let first = Server::with_demo_data();
    let sql = "SELECT * FROM web.clickstream ORDER BY event_id";
    let rows = text_rows(&first.postgres().await, sql).await;
    assert_eq!(rows.len(), 6000);
    assert!(rows == text_rows(&again.postgres().await, sql).await);
}
