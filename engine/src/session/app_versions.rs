//! The application id and version that make a write idempotent, and those that a session has used.

use std::collections::VecDeque;
use std::fmt;

use parking_lot::Mutex;
use sandbar_common::{Result, bail};

pub(super) const APP_ID: &str = "txn_app_id";
pub(super) const VERSION: &str = "txn_version";

const MAX_APP_ID_BYTES: usize = 1000;
/// A version from further back counts as a replay, as it would on another connection.
const MOST_REMEMBERED: usize = 1000;

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct AppVersion {
    pub app_id: String,
    pub version: i64,
}

impl AppVersion {
    /// From the values of the two variables, which are empty unless they are set.
    pub(super) fn of(app_id: &str, version: &str) -> Result<Option<Self>> {
        let (given, missing) = match (app_id, version.parse().ok()) {
            ("", None) => return Ok(None),
            ("", Some(_)) => (VERSION, APP_ID),
            (_, None) => (APP_ID, VERSION),
            (app_id, Some(version)) => {
                let app_id = app_id.to_owned();
                return Ok(Some(Self { app_id, version }));
            }
        };
        bail!(
            InvalidSessionProperty,
            "{given} is set, but {missing} is not. An idempotent write needs both"
        )
    }
}

impl fmt::Display for AppVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "version {} of application '{}'",
            self.version, self.app_id
        )
    }
}

/// Our name for either variable, if `name` is that or Spark's name for it.
pub(crate) fn app_variable(name: &str) -> Option<&'static str> {
    let name = name.to_lowercase();
    let option = name.strip_prefix("spark.databricks.delta.write.");
    match option.unwrap_or(&name) {
        APP_ID | "txnappid" => Some(APP_ID),
        VERSION | "txnversion" => Some(VERSION),
        _ => None,
    }
}

pub(super) fn check_app_id(text: &str) -> Result<String, &'static str> {
    let checked = (text.len() <= MAX_APP_ID_BYTES).then(|| text.to_owned());
    checked.ok_or("at most 1000 bytes long")
}

pub(super) fn check_version(text: &str) -> Result<String, &'static str> {
    match text.trim().parse::<i64>() {
        Ok(version @ 0..) => Ok(version.to_string()),
        _ if text.is_empty() => Ok(String::new()),
        _ => Err("a bigint that is not negative"),
    }
}

/// Those that the session has committed or skipped, the newest last.
#[derive(Default)]
pub(crate) struct UsedVersions(Mutex<VecDeque<AppVersion>>);

impl UsedVersions {
    pub fn ensure_unused(&self, version: &AppVersion) -> Result<()> {
        ensure_absent(&self.0.lock(), version)
    }

    /// Before the commit, since Flight SQL can run two writes of one session at once.
    pub fn claim<'a>(&'a self, version: &'a AppVersion) -> Result<Claim<'a>> {
        let mut used = self.0.lock();
        ensure_absent(&used, version)?;
        if used.len() >= MOST_REMEMBERED {
            used.pop_front();
        }
        used.push_back(version.clone());
        Ok(Claim(self, Some(version)))
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    /// As text that [`Self::restore`] takes.
    pub(super) fn last(&self) -> Option<String> {
        let used = self.0.lock();
        used.back()
            .map(|it| format!("{}:{}", it.version, it.app_id))
    }

    pub(super) fn restore(&self, last: &str) -> Result<()> {
        let (version, app_id) = last.split_once(':').unwrap_or_default();
        if let Some(version) = AppVersion::of(app_id, version)?
            && let Ok(claim) = self.claim(&version)
        {
            claim.keep();
        }
        Ok(())
    }
}

fn ensure_absent(used: &VecDeque<AppVersion>, version: &AppVersion) -> Result<()> {
    if used.contains(version) {
        bail!(
            InvalidSessionProperty,
            "This connection has already used {version}, and a version covers one commit. Nothing \
             was written. Raise {VERSION}, or put the writes in one transaction; a replay needs a \
             new connection"
        );
    }
    Ok(())
}

/// Dropping it leaves the version usable.
pub(crate) struct Claim<'a>(&'a UsedVersions, Option<&'a AppVersion>);

impl Claim<'_> {
    pub fn keep(mut self) {
        self.1 = None;
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if let Some(version) = self.1 {
            self.0.0.lock().retain(|used| used != version);
        }
    }
}
