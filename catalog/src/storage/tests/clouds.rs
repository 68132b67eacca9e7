//! What the clouds' clients send, seen by a server on loopback that replies from a script.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread::JoinHandle;

use bytes::Bytes;
use sandbar_common::Result;

use super::{read, storage, table};
use crate::testing::Sandbox;

const FILE: (&str, &str) = ("200 OK", "content");
const S3_KEYS: [(&str, &str); 3] = [
    ("s3.region", "eu-west-1"),
    ("s3.aws-access-key", "KEYID"),
    ("s3.aws-secret-key", "hunter2"),
];

/// The server's URL, and in the end the requests that it got, in lower case.
fn serve(replies: &[(&'static str, &'static str)]) -> (String, JoinHandle<Vec<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let answer = move |(status, body): (&str, &str)| {
        let (mut socket, _) = listener.accept().unwrap();
        let mut request = String::new();
        while !is_whole(&request) {
            let mut buffer = [0; 4096];
            let count = socket.read(&mut buffer).unwrap();
            assert!(count > 0, "{request}");
            request += &String::from_utf8_lossy(&buffer[..count]).to_lowercase();
        }
        let headers =
            "connection: close\r\netag: \"1\"\r\nlast-modified: Thu, 01 Jan 2026 00:00:00 GMT";
        let length = body.len();
        write!(
            socket,
            "HTTP/1.1 {status}\r\n{headers}\r\ncontent-length: {length}\r\n\r\n{body}"
        )
        .unwrap();
        request
    };
    let replies = replies.to_vec();
    (
        url,
        std::thread::spawn(move || replies.into_iter().map(answer).collect()),
    )
}

fn is_whole(request: &str) -> bool {
    request.split_once("\r\n\r\n").is_some_and(|(head, body)| {
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: "));
        body.len() >= length.map_or(0, |length| length.parse().unwrap())
    })
}

async fn fetch(root: &str, overrides: &[(&str, &str)]) -> Result<Bytes> {
    let overrides = [overrides, &[("delta.allowed-locations", root)]].concat();
    read(
        &table(&storage(&Sandbox::new(), &overrides), root),
        "p=a%20b/f",
    )
    .await
}

#[track_caller]
fn assert_sent(request: &str, parts: &[&str]) {
    for part in parts {
        assert!(request.contains(part), "no '{part}' in: {request}");
    }
}

#[tokio::test]
async fn s3_assumes_its_role() {
    let session = "<AssumeRoleResponse><AssumeRoleResult><Credentials>\
        <AccessKeyId>ROLEID</AccessKeyId><SecretAccessKey>s</SecretAccessKey>\
        <SessionToken>TOKEN</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>\
        </Credentials></AssumeRoleResult></AssumeRoleResponse>";
    let (url, requests) = serve(&[("200 OK", session), FILE]);
    let role = [
        ("s3.endpoint", &*url),
        ("s3.sts.endpoint", &url),
        ("s3.iam-role", "arn:aws:iam::123456789012:role/reader"),
        ("s3.external-id", "partner"),
        ("s3.requester-pays", "true"),
    ];
    assert_eq!(
        fetch("s3a://lake/t", &[&S3_KEYS[..], &role].concat())
            .await
            .unwrap(),
        "content"
    );
    let requests = requests.join().unwrap();
    assert_sent(
        &requests[0],
        &[
            "credential=keyid/",
            "action=assumerole",
            "reader",
            "externalid=partner",
        ],
    );
    assert_sent(
        &requests[1],
        &[
            "get /lake/t/p%3da%20b/f ",
            "credential=roleid/",
            "/eu-west-1/s3/",
            "token: token",
            "payer: requester",
        ],
    );
}

#[tokio::test]
async fn s3_puts_the_bucket_in_the_host_and_uses_the_proxy() {
    let (url, requests) = serve(&[FILE]);
    let proxy = [
        ("hive.s3.endpoint", "store.invalid"),
        ("hive.s3.ssl.enabled", "false"),
        ("s3.http-proxy", url.trim_start_matches("http://")),
        ("s3.http-proxy.username", "me"),
        ("s3.http-proxy.password", "p@%41"),
    ];
    fetch("s3://lake/t", &[&S3_KEYS[..], &proxy].concat())
        .await
        .unwrap();
    // The Base64 of "me:p@%41", in lower case.
    let parts = [
        "get http://lake.store.invalid/t/",
        "proxy-authorization: basic bwu6cealnde=",
    ];
    assert_sent(&requests.join().unwrap()[0], &parts);
}

#[tokio::test]
async fn a_refusal_names_its_cause_and_no_credential() {
    let reply = "<?xml version=\"1.0\"?><Error><Code>SignatureDoesNotMatch</Code>\
        <Message>Check your key.</Message><AWSAccessKeyId>KEYID</AWSAccessKeyId></Error>";
    let (url, _) = serve(&[("403 Forbidden", reply)]);
    let overrides = [&S3_KEYS[..], &[("s3.endpoint", &*url)]].concat();
    let message = fetch("s3://lake/t", &overrides)
        .await
        .unwrap_err()
        .to_string();
    assert_sent(
        &message,
        &[
            "s3://lake/t/p=a b/f",
            "403",
            "SignatureDoesNotMatch: Check your key.",
        ],
    );
    assert!(
        !message.contains("KEYID") && !message.contains("hunter2"),
        "{message}"
    );
}

#[tokio::test]
async fn azure_signs_in_as_a_service_principal() {
    let (url, requests) = serve(&[
        ("200 OK", r#"{"access_token":"TOKEN","expires_in":3600}"#),
        FILE,
    ]);
    let overrides = [
        ("azure.endpoint", &*url),
        ("azure.auth-type", "OAUTH"),
        (
            "azure.oauth.endpoint",
            &format!("{url}/tenant/oauth2/token"),
        ),
        ("azure.oauth.client-id", "app"),
        ("azure.oauth.secret", "hunter2"),
    ];
    assert_eq!(
        fetch("wasbs://box@acct.blob.core.windows.net/t", &overrides)
            .await
            .unwrap(),
        "content"
    );
    let requests = requests.join().unwrap();
    assert_sent(
        &requests[0],
        &["post /tenant/oauth2/v2.0/token", "client_id=app"],
    );
    assert_sent(
        &requests[1],
        &["get /acct/box/t/p=a%20b/f ", "bearer token"],
    );
}

#[tokio::test]
async fn azure_sends_nothing_to_a_host_of_another_cloud() {
    let outcome = fetch(
        "abfss://box@acct.dfs.example.invalid/t",
        &[("azure.access-key", "a2V5")],
    )
    .await;
    assert_sent(outcome.unwrap_err().message(), &["azure.endpoint"]);
}

#[tokio::test]
async fn gcs_reads_from_its_endpoint() {
    let (url, requests) = serve(&[FILE]);
    let key = r#"{"private_key":"","private_key_id":"","client_email":"","disable_oauth":true}"#;
    let overrides = [("gcs.endpoint", &*url), ("gcs.json-key", key)];
    assert_eq!(fetch("gs://lake/t", &overrides).await.unwrap(), "content");
    assert_sent(
        &requests.join().unwrap()[0],
        &["get /lake/t%2fp%3da%20b%2ff "],
    );
}
