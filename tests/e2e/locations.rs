//! SQL reaches only the warehouse and the locations that the server was told to allow.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use tokio_postgres::{Client, Error};

use crate::harness::*;

const PERMISSION_DENIED: &str = "42501";

async fn register(client: &Client, table: &str, location: &Path) -> Result<u64, Error> {
    let call = "CALL delta.system.register_table('default', $1, $2)";
    client
        .execute(call, &[&table, &location.to_str().unwrap()])
        .await
}

#[tokio::test]
async fn only_allowed_locations_can_be_named() {
    let outside = demo_warehouse();
    let allowed = outside.path().join("tpch/part");
    let server = Server::on(
        empty_folder(),
        &["--allow-location", allowed.to_str().unwrap()],
    );
    let client = server.postgres().await;
    register(&client, "part", &allowed).await.unwrap();
    assert_eq!(
        text_rows(&client, "SELECT count(p_name) FROM part").await,
        ["2000"]
    );

    let link = server.warehouse().join("link");
    symlink(outside.path().join("tpch/region"), &link).unwrap();
    let same_prefix = outside.path().join("tpch/partsupp");
    for location in [same_prefix, allowed.join("../region"), link] {
        let refused = register(&client, "other", &location).await;
        assert_eq!(
            sqlstate(refused),
            PERMISSION_DENIED,
            "{}",
            location.display()
        );
    }
    let create = format!(
        "CREATE SCHEMA s WITH (location = '{}')",
        outside.path().display()
    );
    assert_eq!(
        sqlstate(client.simple_query(&create).await),
        PERMISSION_DENIED
    );
}

#[tokio::test]
async fn a_table_cannot_lead_outside() {
    let outside = empty_folder();
    let server = Server::with_demo_data();
    let client = server.postgres().await;
    let move_out = |table: &str| {
        let files = files_under(&server.warehouse().join("tpch").join(table));
        let file = files
            .into_iter()
            .find(|file| file.extension().unwrap() == "parquet")
            .unwrap();
        let moved = outside.path().join(file.file_name().unwrap());
        fs::rename(&file, &moved).unwrap();
        (file, moved)
    };

    let (file, moved) = move_out("region");
    symlink(moved, file).unwrap();
    assert_eq!(
        sqlstate(client.simple_query("SELECT * FROM tpch.region").await),
        PERMISSION_DENIED
    );

    let (file, moved) = move_out("nation");
    let commit = file.with_file_name("_delta_log/00000000000000000001.json");
    let name = file.file_name().unwrap().to_str().unwrap();
    let url = url::Url::from_file_path(moved).unwrap();
    fs::write(
        &commit,
        fs::read_to_string(&commit)
            .unwrap()
            .replace(name, url.as_str()),
    )
    .unwrap();
    assert_eq!(
        sqlstate(client.simple_query("SELECT * FROM tpch.nation").await),
        PERMISSION_DENIED
    );
}
