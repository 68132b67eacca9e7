//! Trino's keys that stop startup, because passing over them would expose data or change results.

pub(in crate::settings) struct Refusal {
    pub keys: &'static [&'static str],
    /// Values that ask for nothing but what Sandbar does.
    pub unless: &'static [&'static str],
    pub reason: &'static str,
}

const fn refuse(
    keys: &'static [&'static str],
    unless: &'static [&'static str],
    reason: &'static str,
) -> Refusal {
    Refusal {
        keys,
        unless,
        reason,
    }
}

const NO_LOGINS: &str = "Sandbar has no logins";
const NO_TLS: &str = "Sandbar does not serve TLS";
const NO_RULES: &str = "Sandbar has no access control";
const ONLY_FILE: &str = "Sandbar has only the file metastore";
const ONE_IDENTITY: &str = "A catalog reaches storage with one identity";

/// The first refusal that covers a key decides.
pub(super) const SERVER: &[Refusal] = &[
    refuse(
        &["http-server.authentication.type"],
        &["insecure"],
        NO_LOGINS,
    ),
    refuse(
        &["http-server.authentication.allow-insecure-over-http"],
        &["true"],
        NO_LOGINS,
    ),
    refuse(
        &[
            "http-server.authentication.*",
            "http.authentication.*",
            "password-authenticator.*",
            "header-authenticator.*",
            "web-ui.authentication.type",
            "web-ui.shared-secret",
            "internal-communication.shared-secret",
        ],
        &[],
        NO_LOGINS,
    ),
    refuse(
        &[
            "http-server.https.enabled",
            "internal-communication.https.required",
        ],
        &["false"],
        NO_TLS,
    ),
    refuse(&["http-server.http.enabled"], &["true"], NO_TLS),
    refuse(
        &["http-server.https.*", "internal-communication.https.*"],
        &[],
        NO_TLS,
    ),
    refuse(&["access-control.*", "security.*"], &[], NO_RULES),
    refuse(&["hide-inaccessible-columns"], &["false"], NO_RULES),
    refuse(
        &[
            "parse-decimal-literals-as-double",
            "deprecated.*",
            "legacy.*",
        ],
        &["false"],
        "Sandbar follows Trino's current SQL",
    ),
    refuse(
        &["sql.forced-session-time-zone"],
        &[],
        "Each session chooses its time zone",
    ),
    refuse(
        &["sql.path", "sql.default-function-*"],
        &[],
        "Sandbar has only built-in functions",
    ),
    refuse(
        &["catalog.config-dir"],
        &["etc/catalog", "/etc/trino/catalog"],
        "Catalog files are read from catalog/ beside config.properties",
    ),
];

pub(super) const CATALOG: &[Refusal] = &[
    refuse(
        &["connector.name"],
        &["delta_lake"],
        "Sandbar has no other connector",
    ),
    refuse(&["hive.metastore"], &["file"], ONLY_FILE),
    refuse(
        &["hive.metastore.authentication.type"],
        &["NONE"],
        ONLY_FILE,
    ),
    refuse(
        &[
            "hive.metastore.uri",
            "hive.metastore.username",
            "hive.metastore.service.principal",
            "hive.metastore.client.*",
            "hive.metastore.thrift.*",
            "hive.metastore.http.*",
            "hive.metastore.glue.*",
            "hive.metastore.unity.*",
        ],
        &[],
        ONLY_FILE,
    ),
    refuse(&["delta.security"], &["ALLOW_ALL"], NO_RULES),
    refuse(&["security.*"], &[], NO_RULES),
    refuse(
        &["delta.parquet.time-zone"],
        &["UTC", "Etc/UTC", "GMT", "Z", "+00:00"],
        "Parquet timestamps are read as UTC",
    ),
    refuse(
        &[
            "s3.security-mapping.enabled",
            "gcs.use-access-token",
            "hive.gcs.use-access-token",
            "azure.use-oauth-passthrough-token",
            "hive.hdfs.impersonation.enabled",
        ],
        &["false"],
        ONE_IDENTITY,
    ),
    refuse(
        &["s3.security-mapping.*", "hive.s3.security-mapping.*"],
        &[],
        ONE_IDENTITY,
    ),
    refuse(
        &["gcs.auth-type"],
        &["SERVICE_ACCOUNT", "APPLICATION_DEFAULT"],
        ONE_IDENTITY,
    ),
    refuse(
        &[
            "hive.s3.kms-key-id",
            "hive.s3.encryption-materials-provider",
        ],
        &[],
        "Sandbar has no client-side encryption",
    ),
    refuse(
        &["hive.s3.skip-glacier-objects"],
        &["false"],
        "A file that cannot be read is always an error",
    ),
    refuse(
        &[
            "hive.s3.signer-class",
            "hive.cos.service-config",
            "hive.azure.adl-*",
        ],
        &[],
        "Sandbar does not load Hadoop's plug-ins",
    ),
    refuse(&["hive.hdfs.authentication.type"], &["NONE"], HADOOP_CONF),
    refuse(
        &["hive.hdfs.wire-encryption.enabled"],
        &["false"],
        HADOOP_CONF,
    ),
    refuse(&["hive.config.resources", "hive.hdfs.*"], &[], HADOOP_CONF),
];

const HADOOP_CONF: &str =
    "HDFS is configured through HADOOP_CONF_DIR and the Kerberos ticket cache";
