use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::*;
use crate::ingest::kafka::chunk::{Content, Message, Time};

/// The whole message, after the transforms.
fn transformed(texts: &[&str], json: &str) -> Result<Value> {
    let texts = Vec::from_iter(texts.iter().map(|it| it.to_string()));
    let message = Message {
        partition: 3,
        offset: 17,
        time: Some(Time {
            millis: 1_626_823_098_519,
            is_of_broker: true,
        }),
        content: Content::Gap,
    };
    let (mut members, mut out) = (Vec::new(), String::new());
    read_members(json, &mut members).unwrap();
    let scope = Scope::new(&message, json, &members);
    Transforms::parse(&texts, "clicks")?.write_object(members.clone(), &scope, &mut out)?;
    Ok(serde_json::from_str(if out.is_empty() { json } else { &out }).unwrap())
}

#[test]
fn nested_keys_join_what_the_message_has() {
    let transforms = [
        "date: substr(meta.producer.timestamp, `0`, `10`)",
        "meta.kafka.offset: kafka.offset",
        "meta.kafka.partition: kafka.partition",
        "meta.kafka.topic: kafka.topic",
        "at.micros: kafka.timestamp",
        "at.kind: kafka.timestamp_type",
        "kept: nothing",
        "never.made: nothing",
    ];
    let message =
        r#"{"meta": {"producer": {"timestamp": "2021-03-24T15:06:17Z"}}, "at": 1, "kept": 2}"#;
    let expected = json!({
        "date": "2021-03-24",
        "meta": {
            "producer": {"timestamp": "2021-03-24T15:06:17Z"},
            "kafka": {"offset": 17, "partition": 3, "topic": "clicks"},
        },
        "at": {"micros": 1_626_823_098_519_000_i64, "kind": 1},
        "kept": 2,
    });
    assert_eq!(transformed(&transforms, message).unwrap(), expected);
}

#[test]
fn epochs_become_iso_8601() {
    for (source, expected) in [
        (
            "epoch_seconds_to_iso8601(`1626823098`)",
            json!("2021-07-20T23:18:18Z"),
        ),
        (
            "epoch_millis_to_iso8601(`1626823098519`)",
            json!("2021-07-20T23:18:18.519Z"),
        ),
        (
            "epoch_micros_to_iso8601(`1626823098000001`)",
            json!("2021-07-20T23:18:18.000001Z"),
        ),
        ("epoch_millis_to_micro(to_number('15'))", json!(15000)),
    ] {
        let message = transformed(&[&format!("x: {source}")], "{}").unwrap();
        assert_eq!(message["x"], expected);
    }
    let error = transformed(&["x: epoch_seconds_to_iso8601(`1e18`)"], "{}").unwrap_err();
    assert!(error.message().contains("in range"), "{error}");
}

#[test]
fn a_wrong_transform_is_refused_before_any_message() {
    for (texts, cause) in [
        (&["x"][..], "KEY: SOURCE"),
        (&["x..y: a"], "KEY: SOURCE"),
        (&["x: a["], "at character"),
        (&["x: a || [subtsr(b)]"], "no function 'subtsr'"),
        (&["x: substr(a, `1`)"], "Not enough arguments"),
        (&["x: a", "X.y: b"], "sets 'X' too"),
    ] {
        let texts = Vec::from_iter(texts.iter().map(|it| it.to_string()));
        let error = Transforms::parse(&texts, "t").err().unwrap();
        assert!(error.message().contains(cause), "{error}");
    }
}

fn random_value(random: &mut StdRng, depth: usize) -> Value {
    let leaves = [
        json!(null),
        json!(1.5),
        json!([1]),
        json!("añ\"\\\n😀z"),
        json!(""),
    ];
    if depth == 0 || (depth < 3 && random.random_bool(0.6)) {
        let keys = [*["a", "A"].choose(random).unwrap(), "b"];
        return Value::from_iter(keys.map(|key| (key, random_value(random, depth + 1))));
    }
    leaves.choose(random).unwrap().clone()
}

#[test]
fn the_quick_sources_agree_with_jmespath() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..2000 {
        let message = random_value(&mut random, 0).to_string();
        let path = ["a", "b.a", "a.b.a"].choose(&mut random).unwrap();
        let (skip, take) = (random.random_range(-1..9), random.random_range(-1..9));
        for source in [
            path.to_string(),
            format!("substr({path}, `{skip}`, `{take}`)"),
        ] {
            let quick = transformed(&[&format!("x: {source}")], &message);
            let general = transformed(&[&format!("x: @ | {source}")], &message);
            assert_eq!(quick.ok(), general.ok(), "{source} of {message}");
        }
    }
}
