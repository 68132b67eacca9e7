use tokio::io::duplex;

use super::*;

const WORKER: &str = "127.0.0.1:8090";

fn trust(secret: &str) -> Trust {
    Trust::from_secret(Some(secret)).unwrap()
}

/// Whether the worker takes the caller for a node, and whether the caller gets its connection.
async fn meet(caller: &Trust, worker: &Trust, dialed: &str) -> (bool, io::Result<()>) {
    let (near, far) = duplex(1 << 16);
    let calling = async {
        let mut stream = caller.connect(near, dialed.parse().unwrap()).await?;
        stream.write_all(b"plan").await?;
        stream.flush().await?;
        io::Result::Ok(stream)
    };
    let answering = async {
        let (mut stream, is_node) = worker.accept(far, WORKER.parse().unwrap()).await?;
        let mut received = [0; 4];
        stream.read_exact(&mut received).await?;
        assert_eq!(&received, b"plan");
        io::Result::Ok(is_node)
    };
    let (called, answered) = tokio::join!(calling, answering);
    (answered.unwrap_or(false), called.map(drop))
}

#[tokio::test]
async fn nodes_with_one_secret_meet_directly_and_through_a_relay() {
    for dialed in [WORKER, "127.0.0.1:9000", "192.0.2.1:8090"] {
        let (is_node, called) = meet(&trust("one"), &trust("one"), dialed).await;
        assert!(is_node && called.is_ok(), "{dialed}");
    }
}

#[tokio::test]
async fn a_worker_with_another_secret_is_refused() {
    let (is_node, called) = meet(&trust("one"), &trust("two"), WORKER).await;
    assert!(!is_node && is_mismatch(&called.unwrap_err()));
}

#[tokio::test]
async fn a_caller_that_accepts_the_worker_must_still_prove_itself() {
    let (mut caller, other) = (trust("one"), trust("two"));
    caller.tls.as_mut().unwrap().0.client_auth_cert_resolver =
        other.tls.unwrap().0.client_auth_cert_resolver;
    let (is_node, called) = meet(&caller, &trust("one"), WORKER).await;
    assert!(!is_node && is_mismatch(&called.unwrap_err()));
}

#[tokio::test]
async fn a_caller_without_the_secret_is_no_node() {
    let (is_node, _) = meet(&Trust::from_secret(None).unwrap(), &trust("one"), WORKER).await;
    assert!(!is_node);
}

#[test]
fn only_a_long_secret_reaches_beyond_loopback() {
    let (near, far) = ("::1".parse().unwrap(), "192.0.2.1".parse().unwrap());
    for (secret, is_enough) in [(None, false), (Some(31), false), (Some(32), true)] {
        let secret = secret.map(|length| "x".repeat(length));
        let trust = Trust::from_secret(secret.as_deref()).unwrap();
        assert!(trust.ensure_covers(near).is_ok());
        assert_eq!(trust.ensure_covers(far).is_ok(), is_enough);
    }
}
