//! Who may do what: Trino's file-based rules, for the server and for each catalog.
//!
//! [`rules`] is the format, and [`Rights`] answers for one user.
//! They are enforced in two places, which every protocol passes:
//!
//! - [`Request::authorize`] checks what a statement does to the objects that it names.
//! - [`reads`] checks each relation of a query, and puts one that has hidden parts behind a
//!   [`barrier`], across which no expression of the user's is moved.
//!
//! Without rules, [`Rights`] holds nothing and each check is one branch.

mod barrier;
mod folders;
mod grant;
mod protected;
mod reads;
mod rights;
mod rules;
mod statements;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandbar_common::settings::{AccessControl, CatalogSecurity, Settings};
use sandbar_common::watched::Watched;
use sandbar_common::{Error, Result, bail, error};

use crate::run::Request;
pub(crate) use barrier::{ProtectedScanExec, conceal};
use grant::Grant;
pub(crate) use reads::{Origin, metadata_table};
pub(crate) use rights::Rights;
use rights::Standing;
pub(crate) use rules::Privilege;
use rules::{Groups, Level, QueryAccess, Rules};

const DENIED: &str = "Access Denied: ";

pub struct Access {
    server: Option<Source>,
    catalogs: BTreeMap<String, Source>,
    groups: Option<Watched<Groups>>,
    hides_denied_columns: bool,
    /// Files and folders of the server's own, which no file function may read.
    private_paths: Vec<PathBuf>,
    table_folders: folders::KnownFolders,
}

impl Access {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let mut private_paths = settings.private_files.clone();
        let mut resolve = |path: &Option<PathBuf>| {
            let path = path.as_ref().map(|path| settings.path(path));
            private_paths.extend(path.clone());
            path
        };
        let keys = &settings.access;
        let file = resolve(&keys.rules_file);
        let is_file = keys.control == AccessControl::File;
        ensure_paired(
            is_file,
            &file,
            "access-control.name",
            "security.config-file",
        )?;
        let server = match file {
            Some(file) => {
                let (is_refreshed, pointer) =
                    (keys.refresh_period.is_some(), keys.json_pointer.clone());
                Some(Source::open(file, is_refreshed, pointer, Level::Server)?)
            }
            None if keys.control == AccessControl::ReadOnly => Some(Source::read_only()?),
            None => None,
        };

        let file = resolve(&keys.group_file);
        let is_file = keys.group_provider.is_some();
        ensure_paired(is_file, &file, "group-provider.name", "file.group-file")?;
        let groups = file.map(|it| Watched::open(vec![it], |it| Groups::parse(text(it)?)));

        let mut catalogs = BTreeMap::new();
        for catalog in &settings.catalogs {
            let keys = &catalog.security;
            let file = resolve(&keys.rules_file);
            let is_file = keys.kind == CatalogSecurity::File;
            ensure_paired(is_file, &file, "delta.security", "security.config-file")
                .map_err(|error| error.context(format_args!("Catalog '{}'", catalog.name)))?;
            let (is_refreshed, pointer) =
                (keys.refresh_period.is_some(), keys.json_pointer.clone());
            let rules = match file {
                Some(file) => Source::open(file, is_refreshed, pointer, Level::Catalog)?,
                None if keys.kind == CatalogSecurity::ReadOnly => Source::read_only()?,
                None => continue,
            };
            catalogs.insert(catalog.name.clone(), rules);
        }
        let caches = settings.catalogs.iter();
        private_paths.extend(caches.flat_map(|it| it.disk_cache.directories.iter().cloned()));
        Ok(Self {
            server,
            catalogs,
            groups: groups.transpose()?,
            hides_denied_columns: keys.hide_inaccessible_columns,
            private_paths,
            table_folders: folders::KnownFolders::default(),
        })
    }

    /// As the files stand now.
    pub(crate) fn rights(&self, user: &str) -> Rights {
        if self.server.is_none() && self.catalogs.is_empty() {
            return Rights::default();
        }
        let groups = match &self.groups {
            Some(groups) => groups.current().map(|groups| groups.of(user)),
            None => Some(Vec::new()),
        };
        // A rule that names a group may be the one that hides something.
        let current = |rules: &Source| {
            let rules = rules.current().filter(|_| groups.is_some());
            rules.unwrap_or_else(|| Arc::new(Rules::broken()))
        };
        let catalogs = self.catalogs.iter();
        let catalogs = catalogs.map(|(name, rules)| (name.clone(), current(rules)));
        Rights::new(Standing {
            server: self.server.as_ref().map(current),
            catalogs: catalogs.collect(),
            user: user.to_owned(),
            groups: groups.unwrap_or_default(),
        })
    }

    pub fn may_view_query(&self, user: &str, owner: &str) -> bool {
        user == owner || self.query_rule(user, owner, QueryAccess::View) != Some(false)
    }

    pub fn may_kill_query(&self, user: &str, owner: &str) -> bool {
        user == owner || self.query_rule(user, owner, QueryAccess::Kill) != Some(false)
    }

    /// Whether `user` may see the plan and the error message, which can quote the data that `owner`
    /// read. Under access rules, that takes a rule which says so.
    pub fn may_inspect_query(&self, user: &str, owner: &str) -> bool {
        let by_rule = || self.query_rule(user, owner, QueryAccess::View);
        user == owner || by_rule().unwrap_or_else(|| !self.rights(user).are_limited())
    }

    fn query_rule(&self, user: &str, owner: &str, wanted: QueryAccess) -> Option<bool> {
        self.rights(user).query_rule(Some(owner), wanted)
    }

    pub fn ensure_may_impersonate(&self, user: &str, new_user: &str) -> Result<()> {
        if user == new_user || self.rights(user).may_impersonate(new_user) {
            return Ok(());
        }
        Err(denied(format_args!(
            "User {user} cannot impersonate user {new_user}"
        )))
    }

    pub fn may_read_system_information(&self, user: &str) -> bool {
        self.rights(user).reads_system_information()
    }
}

impl Request {
    /// Those of the session's user.
    pub(crate) fn rights(&self) -> Rights {
        self.access().rights(&self.session.user)
    }

    pub(crate) fn access(&self) -> &Access {
        &self.session.engine.access
    }

    /// Takes out a hint that names a column which the user is denied.
    pub(crate) fn redact(&self, error: Error) -> Error {
        match error.message().rsplit_once(". Did you mean '") {
            Some((message, hint)) if self.rights().denies_column(hint.trim_end_matches("'?")) => {
                Error::new(error.code(), message)
            }
            _ => error,
        }
    }
}

fn denied(what: impl std::fmt::Display) -> Error {
    error!(PermissionDenied, "{DENIED}{what}")
}

/// `what` is what the user cannot do, such as `drop table x`.
pub(crate) fn ensure(is_allowed: bool, what: impl FnOnce() -> String) -> Result<()> {
    match is_allowed {
        true => Ok(()),
        false => Err(denied(format_args!("Cannot {}", what()))),
    }
}

/// A file that is named and not used would leave open what its author believes closed.
fn ensure_paired(is_on: bool, file: &Option<PathBuf>, switch: &str, key: &str) -> Result<()> {
    match (is_on, file) {
        (true, None) => bail!(ConfigurationInvalid, "{switch}=file needs {key}"),
        (false, Some(_)) => bail!(ConfigurationInvalid, "{key} needs {switch}=file"),
        (_, Some(file)) if ["http:/", "https:/"].iter().any(|it| is_url(file, it)) => bail!(
            ConfigurationInvalid,
            "{key}: a URL is not supported. Name a local file"
        ),
        _ => Ok(()),
    }
}

fn is_url(path: &Path, scheme: &str) -> bool {
    path.to_string_lossy().contains(scheme)
}

fn text(bytes: &[u8]) -> Result<&str, String> {
    str::from_utf8(bytes).map_err(|_| "It is not UTF-8".to_owned())
}

enum Source {
    Fixed(Arc<Rules>),
    Refreshed(Watched<Rules>),
}

impl Source {
    fn open(
        file: PathBuf,
        is_refreshed: bool,
        pointer: Option<String>,
        level: Level,
    ) -> Result<Self> {
        let parse = move |bytes: &[u8]| Rules::parse(text(bytes)?, pointer.as_deref(), level);
        let watched = Watched::open(vec![file], parse)?;
        Ok(match is_refreshed {
            true => Self::Refreshed(watched),
            false => Self::Fixed(watched.last_good()),
        })
    }

    fn read_only() -> Result<Self> {
        let rules = r#"{
            "catalogs": [{"allow": "read-only"}],
            "functions": [{"privileges": ["EXECUTE", "GRANT_EXECUTE"]}]
        }"#;
        let rules = Rules::parse(rules, None, Level::Server);
        Ok(Self::Fixed(Arc::new(Rules {
            is_only_read_only: true,
            ..rules.map_err(|fault| error!(Internal, "{fault}"))?
        })))
    }

    /// `None` while the file is broken. What it said before no longer holds.
    fn current(&self) -> Option<Arc<Rules>> {
        match self {
            Self::Fixed(rules) => Some(Arc::clone(rules)),
            Self::Refreshed(watched) => watched.current(),
        }
    }
}
