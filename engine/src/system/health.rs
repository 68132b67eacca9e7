//! `system.table_health`: how each table's files and log stand, and the statements that would help.

use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, stream};
use sandbar_catalog::delta::{AsOf, Health, Wishes};
use sandbar_common::{Error, Result, TableName};

use super::metadata::LABELS;
use super::provider::Definition;
use super::rows::Rows;
use super::walk::{Listed, Walk};
use super::{NAME, TABLE_HEALTH, is_named};
use crate::maintenance::Status;
use crate::run::information_schema::{self, CONCURRENT_LOOKUPS};
use crate::run::{Request, Scope};

pub(super) const TABLE: Definition = Definition {
    name: TABLE_HEALTH,
    columns: "catalog_name schema_name table_name version:bigint files:bigint bytes:bigint \
              small_files:bigint small_file_share:double small_file_fix \
              deleted_rows:bigint deleted_row_share:double deleted_row_fix \
              commits_since_checkpoint:bigint checkpoint_fix \
              auto_optimize:boolean auto_vacuum:boolean maintenance_state maintenance_reason \
              last_optimized:timestamp last_vacuumed:timestamp error",
    fill: Some(|walk| Box::pin(rows(walk))),
};

struct Examined {
    name: TableName,
    found: Result<Found>,
}

struct Found {
    health: Health,
    wishes: Wishes,
    state: &'static str,
    status: Status,
}

impl Examined {
    fn found(&self) -> Option<&Found> {
        self.found.as_ref().ok()
    }

    fn health(&self) -> Option<&Health> {
        self.found().map(|found| &found.health)
    }

    fn count(&self, of: fn(&Health) -> u64) -> Option<i64> {
        of(self.health()?).try_into().ok()
    }

    fn small_file_fix(&self) -> Option<String> {
        let health = self.health().filter(|it| it.needs_optimize())?;
        Some(match health.needs_full_optimize {
            true => format!("OPTIMIZE {} FULL", self.name),
            false => format!("OPTIMIZE {}", self.name),
        })
    }

    fn deleted_row_fix(&self) -> Option<String> {
        let is_needed = self.health()?.needs_purge();
        is_needed.then(|| format!("REORG TABLE {} APPLY (PURGE)", self.name))
    }

    fn checkpoint_fix(&self) -> Option<String> {
        let is_needed = self.health()?.needs_checkpoint();
        is_needed.then(|| format!("ALTER TABLE {} EXECUTE checkpoint", self.name))
    }
}

async fn rows(walk: &Walk<'_>) -> Result<RecordBatch> {
    let mut tables = walk.tables(LABELS).await?;
    tables.retain(|Listed { name, .. }| {
        let is_own = name.catalog == NAME && is_named(walk.request, Some(NAME));
        !is_own && name.schema != information_schema::NAME
    });
    let lookups = tables.iter().map(|table| async {
        let found = examine(walk.request, table).await.transpose()?;
        let name = table.name.clone();
        Some(Examined { name, found })
    });
    let lookups = stream::iter(Vec::from_iter(lookups)).buffered(CONCURRENT_LOOKUPS);
    let examined = Vec::from_iter(lookups.collect::<Vec<_>>().await.into_iter().flatten());
    Rows::of(&examined)
        .names(LABELS, |it| &it.name)
        .number("version", |it| it.health().map(|it| it.version))
        .number("files", |it| it.count(|it| it.files))
        .number("bytes", |it| it.count(|it| it.bytes))
        .number("small_files", |it| it.count(|it| it.small_files))
        .double("small_file_share", |it| {
            it.health().map(Health::small_file_share)
        })
        .text_or_null("small_file_fix", Examined::small_file_fix)
        .number("deleted_rows", |it| it.count(|it| it.deleted_rows))
        .double("deleted_row_share", |it| {
            it.health().map(Health::deleted_row_share)
        })
        .text_or_null("deleted_row_fix", Examined::deleted_row_fix)
        .number("commits_since_checkpoint", |it| {
            it.count(|it| it.commits_since_checkpoint)
        })
        .text_or_null("checkpoint_fix", Examined::checkpoint_fix)
        .flag("auto_optimize", |it| {
            it.found().map(|it| it.wishes.optimize)
        })
        .flag("auto_vacuum", |it| it.found().map(|it| it.wishes.vacuum))
        .text_or_null("maintenance_state", |it| it.found().map(|it| it.state))
        .text_or_null("maintenance_reason", |it| {
            it.found()?.status.obstacle.as_ref().map(Error::to_string)
        })
        .moment("last_optimized", |it| it.found()?.status.optimized)
        .moment("last_vacuumed", |it| it.found()?.status.vacuumed)
        .text_or_null("error", |it| it.found.as_ref().err().map(Error::to_string))
        .finish(walk.schema)
}

/// `None` for what is no Delta table.
async fn examine(request: &Request, table: &Listed<'_>) -> Result<Option<Found>> {
    // Sizes and counts tell of all rows, so they take the same rights as the table's `$files`.
    let name = &table.name;
    let files = TableName::new(
        &name.catalog,
        &name.schema,
        &format!("{}$files", name.table),
    );
    let scope = Scope::default();
    if let Err(denial) = request.ensure_reads_whole(name, Some(&files), &scope).await {
        return match table.is_view().await {
            Ok(true) => Ok(None),
            _ => Err(denial),
        };
    }
    let catalog = request.catalogs().get(&name.catalog)?;
    let Some(table) = catalog.table_aside(name).await? else {
        return Ok(None);
    };
    let snapshot = table.snapshot(AsOf::Latest).await?;
    let wishes = snapshot.wishes().await?;
    let background = &request.session.engine.maintenance;
    let status = background.status(name).filter(|_| wishes.any());
    let state = match &status {
        _ if !wishes.any() => "OFF",
        _ if !background.is_started() => "DISABLED",
        None => {
            background.notice(name);
            "PENDING"
        }
        Some(status) if status.is_running => "RUNNING",
        Some(status) if status.obstacle.is_some() => "BACKING_OFF",
        Some(_) => "IDLE",
    };
    Ok(Some(Found {
        health: snapshot.health(catalog.write_settings()).await?,
        wishes,
        state,
        status: status.unwrap_or_default(),
    }))
}
