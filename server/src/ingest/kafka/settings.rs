//! librdkafka's settings: our defaults, the user's, and those that exactly once depends on.
//!
//! Any value may be a secret, so no message here quotes one.

use std::path::Path;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use sandbar_common::{Result, bail, error};
use serde::Deserialize;

use crate::ingest::IngestArgs;

const DEFAULTS: [(&str, &str); 5] = [
    ("client.id", "sandbar"),
    ("isolation.level", "read_committed"),
    // librdkafka would rest for a second whenever its queue is full.
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.wait.max.ms", "100"),
    // So soon is a new partition found.
    ("topic.metadata.refresh.interval.ms", "30000"),
];

const PEM_VARIABLES: [(&str, &str); 3] = [
    ("KAFKA_DELTA_INGEST_CERT", "ssl.certificate.pem"),
    ("KAFKA_DELTA_INGEST_KEY", "ssl.key.pem"),
    ("KAFKA_DELTA_INGEST_CA", "ssl.ca.pem"),
];
const LOGIN_VARIABLE: &str = "KAFKA_DELTA_INGEST_SCRAM_JSON";
const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

/// The environment, overridden by the file, overridden by `-K`.
pub fn of(args: &IngestArgs) -> Result<ClientConfig> {
    let mut config = ClientConfig::new();
    for (key, value) in DEFAULTS {
        config.set(key, value);
    }
    read_environment(&mut config)?;
    if let Some(path) = &args.kafka_settings_file {
        read_file(path, &mut config)?;
    }
    for (setting, number) in args.kafka_setting.iter().zip(1..) {
        set(&mut config, setting).map_err(|it| it.context(format!("-K number {number}")))?;
    }
    let fixed = [
        ("bootstrap.servers", args.kafka.as_str(), "--kafka"),
        (
            "group.id",
            args.consumer_group_id.as_str(),
            "--consumer_group_id",
        ),
        // A jump to either end of a partition would skip or repeat messages.
        ("auto.offset.reset", "error", "--auto_offset_reset"),
        ("enable.auto.commit", "false", "the ingest"),
        ("enable.auto.offset.store", "false", "the ingest"),
        ("enable.partition.eof", "true", "the ingest"),
    ];
    for (key, value, decider) in fixed {
        if config.get(key).is_some() {
            tracing::warn!("The Kafka setting {key} has no effect: {decider} decides that");
        }
        config.set(key, value);
    }
    // The OpenSSL that is built in does not know where this system keeps its authorities.
    if config
        .get("ssl.ca.location")
        .or(config.get("ssl.ca.pem"))
        .is_none()
    {
        config.set("ssl.ca.location", "probe");
    }
    ensure_supported(&config)?;
    Ok(config)
}

fn read_environment(config: &mut ClientConfig) -> Result<()> {
    #[derive(Deserialize)]
    struct Login {
        username: String,
        password: String,
    }
    for (variable, key) in PEM_VARIABLES {
        if let Ok(pem) = std::env::var(variable) {
            config.set(key, pem);
        }
    }
    if let Ok(json) = std::env::var(LOGIN_VARIABLE) {
        let Ok(Login { username, password }) = serde_json::from_str(&json) else {
            bail!(
                ConfigurationInvalid,
                "{LOGIN_VARIABLE} must be a JSON object with the strings username and password"
            );
        };
        config.set("sasl.username", username);
        config.set("sasl.password", password);
    }
    Ok(())
}

fn read_file(path: &Path, config: &mut ClientConfig) -> Result<()> {
    let file = path.display();
    let text = std::fs::read_to_string(path);
    let text = text.map_err(|cause| error!(ConfigurationInvalid, "Cannot read {file}: {cause}"))?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    for (line, number) in lines.zip(1..) {
        if !line.is_empty() && !line.starts_with('#') {
            set(config, line).map_err(|it| it.context(format!("{file}, line {number}")))?;
        }
    }
    Ok(())
}

fn set(config: &mut ClientConfig, setting: &str) -> Result<()> {
    let is_key = |key: &str| {
        key.chars()
            .all(|c| c.is_ascii_alphanumeric() || "._".contains(c))
    };
    let Some((key, value)) = setting
        .split_once('=')
        .filter(|(key, _)| is_key(key.trim()))
    else {
        bail!(ConfigurationInvalid, "A Kafka setting must be KEY=VALUE");
    };
    // Under two names, either value might win.
    let key = match key.trim() {
        "metadata.broker.list" => "bootstrap.servers",
        "sasl.mechanisms" => "sasl.mechanism",
        key => key
            .strip_prefix("topic.")
            .filter(|it| it.starts_with("auto."))
            .unwrap_or(key),
    };
    config.set(key, value.trim());
    Ok(())
}

fn ensure_supported(config: &ClientConfig) -> Result<()> {
    let protocol = config.get("security.protocol").unwrap_or_default();
    let mechanism = config.get("sasl.mechanism").unwrap_or_default();
    if protocol.to_lowercase().starts_with("sasl") && !MECHANISMS.contains(&mechanism) {
        bail!(
            NotSupported,
            "sasl.mechanism must be one of {}. Kerberos (GSSAPI) and OAUTHBEARER are not supported",
            MECHANISMS.join(", ")
        );
    }
    match config.create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(_, problem, key, value)) => {
            let problem = problem.replace(&format!("\"{value}\" "), "");
            bail!(ConfigurationInvalid, "Kafka setting {key}: {problem}")
        }
        Err(_) => bail!(ConfigurationInvalid, "A Kafka setting has a NUL character"),
    }
}
