//! Writes under an application id and version, which their commit records.
//!
//! If the table has that version or a later one, the write is a replay: its statements do not run,
//! and nothing is committed. So is a write that loses a race to another with its version.
//! Temporary tables take no version, so that a batch can be staged in one.

use sandbar_catalog::ObjectKind;
use sandbar_catalog::delta::{AsOf, Snapshot};
use sandbar_common::{Error, ErrorCode, Result, TableName, error};
use sandbar_sql_ext::ddl::{CreateTable, Ddl, IfExists};

use super::staging::{Staging, is_temporary};
use crate::run::{Request, Response};
use crate::session::AppVersion;

/// What a transaction's writes were made under.
#[derive(Clone, Default, PartialEq)]
pub(super) enum Writes {
    #[default]
    None,
    Plain,
    Under(AppVersion),
}

impl Request {
    /// Comes before each write to the table, which a replay then leaves out.
    pub(super) async fn is_replay(&self, name: &TableName) -> Result<bool> {
        let Some(version) = self.enter_write(name)? else {
            return Ok(false);
        };
        let table = self.snapshot(name, AsOf::Latest).await?;
        self.is_covered(name, &table, &version).await
    }

    /// [`Self::define`], but a `CREATE TABLE` that writes or replaces rows is a write.
    pub async fn define_once(&self, ddl: &Ddl) -> Result<Response> {
        let create = match ddl {
            Ddl::CreateTable(it) if it.query.is_some() || it.if_exists == IfExists::Replace => it,
            _ => return self.define(ddl).await,
        };
        if let Some(skipped) = self.skip_creation(create).await? {
            return Ok(skipped);
        }
        match self.define(ddl).await {
            Err(error) if error.code() == ErrorCode::TableAlreadyExists => {
                self.skip_creation(create).await?.ok_or(error)
            }
            outcome => outcome,
        }
    }

    /// `None` unless it is a replay.
    async fn skip_creation(&self, create: &CreateTable) -> Result<Option<Response>> {
        let name = self.qualify(&create.name)?;
        if self.enter_write(&name)?.is_none() || self.staged_table(&name).is_some() {
            return Ok(None);
        }
        let kind = self.catalog(Some(&name.catalog))?.kind(&name).await?;
        if kind != Some(ObjectKind::Table) || !self.is_replay(&name).await? {
            return Ok(None);
        }
        let mut change = self.change(&name, "CREATE TABLE")?;
        self.open(&mut change).await?;
        self.finish(change).await?;
        Ok(Some(match create.query {
            Some(_) => Response::Count("SELECT", 0),
            None => Response::Done("CREATE TABLE"),
        }))
    }

    /// Commits what is staged, with the version that it was written under, unless it is a replay.
    pub async fn commit(&self, staging: &Staging) -> Result<()> {
        let writes = staging.writes.lock().clone();
        let (name, transaction, version) = match (staging.lasting_transaction(), writes) {
            (Some((name, transaction)), Writes::Under(version)) => (name, transaction, version),
            (Some(_), Writes::Plain) if self.variables.app_version()?.is_some() => {
                return Err(changed_midway());
            }
            _ => return self.commit_staged(staging).await,
        };
        let claim = self.session.used_versions.claim(&version)?;
        let table = transaction.snapshot().await?;
        if self.is_covered(&name, &table, &version).await? {
            staging.staged.lock().retain(|(own, _)| *own != name);
        } else {
            let seen = table.app_version(&version.app_id).await?;
            let recorded = transaction.set_app_version(&version.app_id, seen, version.version);
            recorded.await?;
        }
        // A commit that fails takes the changes to temporary tables with it.
        let is_alone = staging.temporary_tables().is_empty();
        if let Err(error) = self.commit_staged(staging).await {
            let has_rival = matches!(
                error.code(),
                ErrorCode::TransactionConflict | ErrorCode::TableAlreadyExists
            );
            if !(has_rival && is_alone && self.is_covered_by_now(&name, &version).await == Ok(true))
            {
                return Err(error);
            }
        }
        claim.keep();
        Ok(())
    }

    /// Gives the version that a write to the table is under, which is one for a whole transaction.
    fn enter_write(&self, name: &TableName) -> Result<Option<AppVersion>> {
        if is_temporary(name) {
            return Ok(None);
        }
        let version = self.variables.app_version()?;
        if let Some(version) = &version {
            self.session.used_versions.ensure_unused(version)?;
        }
        let own = version.clone().map_or(Writes::Plain, Writes::Under);
        let mut writes = self.staging.writes.lock();
        if *writes != Writes::None && *writes != own {
            return Err(changed_midway());
        }
        *writes = own;
        Ok(version)
    }

    /// Whether the table has the version, which the client is then told.
    async fn is_covered(
        &self,
        name: &TableName,
        table: &Snapshot,
        version: &AppVersion,
    ) -> Result<bool> {
        let last = table.app_version(&version.app_id).await?;
        let Some(last) = last.filter(|last| *last >= version.version) else {
            return Ok(false);
        };
        self.skipped.get_or_init(|| {
            format!(
                "Skipped {version} as a replay: table '{name}' has its version {last}. Nothing \
                 was written"
            )
        });
        Ok(true)
    }

    async fn is_covered_by_now(&self, name: &TableName, version: &AppVersion) -> Result<bool> {
        let catalog = self.catalog(Some(&name.catalog))?;
        let table = catalog.table(&name.schema, &name.table).await?;
        let latest = table.snapshot(AsOf::Latest).await?;
        self.is_covered(name, &latest, version).await
    }
}

fn changed_midway() -> Error {
    error!(
        InvalidSessionProperty,
        "A transaction is one commit, so txn_app_id and txn_version cannot change after its first \
         write. Set them before that, and COMMIT before you change them"
    )
}
