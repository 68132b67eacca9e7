//! Locations, taken apart into a bucket and a key.
//!
//! Text is decoded at most once and `..` is folded afterwards, so the key that is checked is
//! exactly the key that is opened.

use std::borrow::Cow;
use std::fmt;

use object_store::path::Path;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use sandbar_common::settings::FileSystemSettings;
use sandbar_common::{Result, bail, error};
use url::{Position, Url};

const FILE: &str = "file://";

/// What the URL parser would change, or take for something else than a part of a name.
const ENCODED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// What one client serves. The spellings of a scheme, such as `s3` and `s3a`, give the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Bucket {
    Local,
    S3(String),
    Azure {
        container: String,
        account: String,
        suffix: String,
    },
    Gcs(String),
    /// The name node or name service; empty for the default one.
    Hdfs(String),
}

impl Bucket {
    /// Parses `scheme://authority`. Errors do not quote the authority, which may hold a login.
    pub fn parse(origin: &str) -> Result<Self> {
        let (scheme, authority) = origin.split_once("://").unwrap_or((origin, ""));
        let name = |text: &str| {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-$".contains(&byte);
            let is_name = text.bytes().all(is_plain) && !text.trim_matches('.').is_empty();
            is_name.then(|| text.to_owned())
        };
        let azure = || {
            let (container, host) = authority.split_once('@')?;
            let (account, host) = host.split_once('.')?;
            let suffix = host.strip_prefix("dfs.").or(host.strip_prefix("blob."))?;
            let (container, account, suffix) = (name(container)?, name(account)?, name(suffix)?);
            Some(Self::Azure {
                container,
                account,
                suffix,
            })
        };
        let hdfs = || {
            let (host, port) = authority.split_once(':').unwrap_or((authority, "0"));
            let is_valid =
                authority.is_empty() || name(host).is_some() && port.parse::<u16>().is_ok();
            is_valid.then(|| Self::Hdfs(authority.to_owned()))
        };
        let (bucket, form) = match scheme {
            "file" => (authority.is_empty().then_some(Self::Local), "/path"),
            "s3" | "s3a" | "s3n" => (name(authority).map(Self::S3), "bucket/path"),
            "gs" => (name(authority).map(Self::Gcs), "bucket/path"),
            "abfs" | "abfss" => (azure(), "container@account.dfs.core.windows.net/path"),
            "wasb" | "wasbs" => (azure(), "container@account.blob.core.windows.net/path"),
            "hdfs" => (hdfs(), "host:port/path"),
            _ => bail!(
                NotSupported,
                "Locations of scheme '{scheme}' are not supported"
            ),
        };
        bucket.ok_or_else(|| {
            error!(
                InvalidArguments,
                "Invalid location: expected {scheme}://{form}"
            )
        })
    }

    pub fn ensure_enabled(&self, settings: &FileSystemSettings) -> Result<()> {
        let through_hadoop = settings.hadoop == Some(true);
        let (is_enabled, key) = match self {
            Self::Local => return Ok(()),
            Self::S3(_) => (settings.s3, "fs.s3.enabled"),
            Self::Azure { .. } => (settings.azure, "fs.azure.enabled"),
            Self::Gcs(_) => (settings.gcs, "fs.gcs.enabled"),
            Self::Hdfs(_) => (settings.hadoop.is_none(), "fs.hadoop.enabled"),
        };
        if !is_enabled && !through_hadoop {
            bail!(
                NotSupported,
                "{self} cannot be read, because {key} is false"
            );
        }
        Ok(())
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => f.write_str(FILE),
            Self::S3(name) => write!(f, "s3://{name}"),
            Self::Azure {
                container,
                account,
                suffix,
            } => {
                write!(f, "abfss://{container}@{account}.dfs.{suffix}")
            }
            Self::Gcs(name) => write!(f, "gs://{name}"),
            Self::Hdfs(authority) => write!(f, "hdfs://{authority}"),
        }
    }
}

/// A file or folder. It is displayed as Trino records it: with a scheme, and not encoded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    /// `scheme://authority`, in the scheme's spelling that was given.
    origin: String,
    key: Path,
}

impl Location {
    /// Parses what a person wrote. Only a `file:` URL is percent-decoded, since that is how tools
    /// write one; paths and the clouds' locations are literal, as in Trino.
    pub(super) fn from_user(text: &str, settings: &FileSystemSettings) -> Result<Self> {
        match split_origin(text) {
            Some((origin, path)) if origin == FILE => Self::new(origin, &decode(path)?),
            Some((origin, path)) if path.contains('?') && origin != "local://" => bail!(
                InvalidArguments,
                "Invalid location: it cannot have a query; credentials belong in the catalog's file"
            ),
            _ => Self::from_metastore(text, settings),
        }
    }

    /// Parses a location in which every character stands for itself.
    pub(super) fn from_metastore(text: &str, settings: &FileSystemSettings) -> Result<Self> {
        match split_origin(text) {
            None => Self::local(text.as_ref()),
            Some((origin, path)) if origin.starts_with("local:") => {
                let (Some(root), true) = (&settings.local_root, settings.local) else {
                    bail!(
                        NotSupported,
                        "local:// needs fs.local.enabled=true and local.location"
                    );
                };
                if origin != "local://" {
                    bail!(InvalidArguments, "Invalid location: expected local:///path");
                }
                Self::local(&root.join(Self::new(origin, path)?.key.as_ref()))
            }
            Some((origin, path)) => {
                Bucket::parse(&origin)?;
                Self::new(origin, path)
            }
        }
    }

    /// Parses a URL-encoded path from the log of the table at `root`.
    pub(super) fn from_log(root: &Url, path: &str) -> Result<Self> {
        if let Some((origin, path)) = split_origin(path) {
            return Self::new(origin, &decode(path)?);
        }
        let origin = root[..Position::BeforePath].to_owned();
        if path.starts_with('/') {
            Self::new(origin, &decode(path)?)
        } else {
            Self::new(origin, &(decode(root.path())? + decode(path)?))
        }
    }

    /// A path of this machine, relative to the working directory.
    pub(super) fn local(path: &std::path::Path) -> Result<Self> {
        let invalid = |cause: &dyn fmt::Display| {
            error!(InvalidArguments, "Invalid location {path:?}: {cause}")
        };
        let absolute = std::path::absolute(path).map_err(|cause| invalid(&cause))?;
        Self::new(
            FILE.to_owned(),
            absolute
                .to_str()
                .ok_or_else(|| invalid(&"it is not UTF-8"))?,
        )
    }

    fn new(origin: String, path: &str) -> Result<Self> {
        let mut key = String::with_capacity(path.len() + 1);
        for segment in path.split('/') {
            match segment {
                "" | "." => {}
                ".." => key.truncate(key.rfind('/').unwrap_or(0)),
                name => key.extend(["/", name]),
            }
        }
        let key = Path::parse(key).map_err(|_| {
            error!(
                InvalidArguments,
                "Invalid path {path:?}: it has a control character"
            )
        })?;
        Ok(Self { origin, key })
    }

    pub(super) fn bucket(&self) -> Result<Bucket> {
        Bucket::parse(&self.origin)
    }

    pub fn key(&self) -> &Path {
        &self.key
    }

    /// Another key in the same bucket.
    pub fn with_key(&self, key: Path) -> Self {
        let origin = self.origin.clone();
        Self { origin, key }
    }

    pub(super) fn file_url(&self) -> Result<Url> {
        self.url("")
    }

    pub(super) fn folder_url(&self) -> Result<Url> {
        self.url(if self.key.is_root() { "" } else { "/" })
    }

    fn url(&self, end: &str) -> Result<Url> {
        let path = utf8_percent_encode(self.key.as_ref(), ENCODED);
        Url::parse(&format!("{}/{path}{end}", self.origin))
            .map_err(|cause| error!(InvalidArguments, "Invalid location {self}: {cause}"))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.origin, self.key)
    }
}

/// Whether a path in a log is a run of plain names, and so cannot leave the table's folder.
/// Nearly every path is.
pub(super) fn is_plain(path: &str) -> bool {
    let is_safe = |byte: u8| {
        byte.is_ascii_alphanumeric() | (byte == b'_') | matches!(byte, b'-'..=b'/' | b'=')
    };
    let starts_name = |byte: u8| (byte != b'/') & (byte != b'.');
    let (Some(first), false) = (path.bytes().next(), path.ends_with('/')) else {
        return false;
    };
    // Without an early exit, this loop is vectorized.
    let pairs = path.as_bytes().iter().zip(&path.as_bytes()[1..]);
    pairs.fold(
        is_safe(first) & starts_name(first),
        |all, (before, byte)| all & is_safe(*byte) & ((*before != b'/') | starts_name(*byte)),
    )
}

/// Splits `scheme://authority/path` or `scheme:/path` into its origin and its path.
fn split_origin(text: &str) -> Option<(String, &str)> {
    let (scheme, rest) = text.split_once(':')?;
    let is_scheme = scheme.starts_with(|c: char| c.is_ascii_alphabetic())
        && scheme
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
    if !is_scheme || !rest.starts_with('/') {
        return None;
    }
    let (authority, path) = match rest.strip_prefix("//") {
        Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
        None => ("", rest),
    };
    let origin = format!("{}://{authority}", scheme.to_ascii_lowercase());
    Some((
        if origin == "file://localhost" {
            FILE.to_owned()
        } else {
            origin
        },
        path,
    ))
}

fn decode(path: &str) -> Result<Cow<'_, str>> {
    let decoded = percent_decode_str(path).decode_utf8();
    decoded.map_err(|_| error!(InvalidArguments, "Invalid path {path:?}: it is not UTF-8"))
}
