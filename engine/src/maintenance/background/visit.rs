//! One table's turn: a vacuum if one is due, and one commit's worth of rewriting.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use sandbar_catalog::Catalog;
use sandbar_catalog::delta::{AsOf, Author, DeltaTable, LogMark, Pace, Snapshot, Step, Wishes};
use sandbar_common::{Result, TableName};
use tokio::time::Instant;
use tracing::info;

use super::job::{Job, USER};
use crate::Engine;
use crate::access::{Privilege, ensure};

/// A partition is quiet once it has had no new file for so many intervals.
const QUIET_INTERVALS: u32 = 10;
/// Vacuums in one retention period, unless they would then be further apart than the longest gap.
const VACUUMS_PER_PERIOD: u32 = 4;
const LONGEST_VACUUM_GAP: Duration = Duration::from_secs(24 * 60 * 60);

/// What is remembered of a table between its turns.
#[derive(Default)]
pub(super) struct Known {
    pub wishes: Wishes,
    /// The tries in a row that came to nothing, and the round of the next.
    pub setbacks: u32,
    pub next_round: u64,
    /// When the last of them ended.
    pub failed: Option<Instant>,
    /// While the log ends here, there is nothing to rewrite.
    settled: Option<LogMark>,
    vacuumed: Option<Instant>,
    vacuum_gap: Duration,
}

impl Known {
    fn is_vacuum_due(&self) -> bool {
        let is_long_ago = |last: Instant| last.elapsed() >= self.vacuum_gap;
        self.wishes.vacuum && self.vacuumed.is_none_or(is_long_ago)
    }
}

/// What a turn has left.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Left {
    /// To be done at once.
    Work,
    /// To be looked at in the next round.
    Doubt,
    /// Until the table changes.
    Nothing,
    NoTable,
}

pub(super) struct Visit<'a> {
    pub engine: &'a Arc<Engine>,
    pub name: &'a TableName,
    pub interval: Duration,
    pub pace: &'a Pace,
    pub round_began: Instant,
}

impl Visit<'_> {
    pub async fn run(&self, known: &mut Known) -> Result<Left> {
        let (name, catalog) = (self.name, self.catalog()?);
        let Some(mut table) = catalog.table_aside(name).await? else {
            *known = Known::default();
            return Ok(Left::NoTable);
        };
        if let Some(mark) = known.settled.take()
            && table.is_at(&mark).await?
        {
            if !known.is_vacuum_due() {
                known.settled = Some(mark);
                return Ok(Left::Nothing);
            }
        } else if known.wishes.optimize && known.setbacks == 0 {
            // It is being written, and from the cache only its new commits need to be read.
            table = catalog.table(&name.schema, &name.table).await?;
        }
        let snapshot = table.snapshot(AsOf::Latest).await?;
        known.wishes = snapshot.wishes().await?;
        if known.wishes.any() {
            self.ensure_allowed()?;
        }
        let vacuumed = self.vacuum_if_due(known, &snapshot).await;
        let left = match known.wishes.optimize {
            true => self.optimize(&table, &snapshot, known).await?,
            false => Left::Nothing,
        };
        vacuumed?;
        if left == Left::Nothing {
            known.settled = Some(snapshot.log_mark().await?);
        }
        Ok(left)
    }

    fn catalog(&self) -> Result<&Arc<Catalog>> {
        self.engine.catalogs.get(&self.name.catalog)
    }

    /// What `OPTIMIZE` and `VACUUM` would need.
    fn ensure_allowed(&self) -> Result<()> {
        let (name, rights) = (self.name, self.engine.access.rights(USER));
        let may_write = rights.has(name, Privilege::Insert) && rights.has(name, Privilege::Delete);
        ensure(may_write && rights.reads_whole(name), || {
            format!("maintain table {name}: it is read-only, or closed to user {USER}")
        })
    }

    /// All the turns of a round together wait for one interval at most.
    async fn until_idle(&self) {
        let patience = self.interval.saturating_sub(self.round_began.elapsed());
        self.pace.until_idle(patience).await;
    }

    async fn vacuum_if_due(&self, known: &mut Known, snapshot: &Arc<Snapshot>) -> Result<()> {
        if !known.wishes.vacuum {
            return Ok(());
        }
        let least = self.catalog()?.write_settings().vacuum_min_retention;
        let period = snapshot.retention_of_at_least(least)?;
        known.vacuum_gap = LONGEST_VACUUM_GAP.min(period / VACUUMS_PER_PERIOD);
        if !known.is_vacuum_due() {
            return Ok(());
        }
        self.until_idle().await;
        let job = Job::begin(self.engine, "VACUUM", self.name).await?;
        let (snapshot, progress) = (Arc::clone(snapshot), job.progress.clone());
        let watched = progress.clone();
        job.run(async move { snapshot.vacuum_unattended(least, &progress).await })
            .await?;

        known.vacuumed = Some(Instant::now());
        let (background, files) = (&self.engine.maintenance, watched.now().rows_scanned);
        background.update(self.name, |status| status.vacuumed = Some(Utc::now()));
        let mut totals = background.totals.lock();
        totals.vacuums += 1;
        totals.deleted_files += files;
        info!(table = %self.name, files, "Vacuumed");
        Ok(())
    }

    async fn optimize(
        &self,
        table: &Arc<DeltaTable>,
        seen: &Arc<Snapshot>,
        known: &Known,
    ) -> Result<Left> {
        // A writer that keeps changing its newest rows would win every time.
        let least_age = known.failed.map(|at| at.elapsed());
        match self.next_step(table, Arc::clone(seen), least_age).await? {
            Step::Now { .. } => {}
            Step::Later => return Ok(Left::Doubt),
            Step::Nothing => return Ok(Left::Nothing),
        }
        self.until_idle().await;
        table.outlast_claims().await?;
        // What was waited for may have changed the table.
        let snapshot = table.snapshot(AsOf::Latest).await?;
        let is_wanted = snapshot.wishes().await?.optimize;
        let step = self.next_step(table, snapshot, least_age).await?;
        let (true, Step::Now { rewrite, has_more }) = (is_wanted, step) else {
            return Ok(Left::Doubt);
        };
        let bytes = rewrite.bytes();
        let job = Job::begin(self.engine, "OPTIMIZE", self.name).await?;
        let (state, context) = job.paced()?;
        let (running, progress) = (job.running.clone(), job.progress.clone());
        let table = Arc::clone(table);
        let work = async move {
            let transaction = rewrite.write(&state, context.clone(), &progress).await?;
            transaction.prepare(context.clone()).await?;
            let unclaimed = table.unclaimed().await?;
            let commit = async move {
                let _unclaimed = unclaimed;
                transaction.commit(context).await.map(drop)
            };
            running.uninterrupted(commit).await
        };
        job.run(work).await?;

        let background = &self.engine.maintenance;
        background.update(self.name, |status| status.optimized = Some(Utc::now()));
        let mut totals = background.totals.lock();
        totals.commits += 1;
        totals.rewritten_bytes += bytes;
        info!(table = %self.name, bytes, "Optimized");
        Ok(if has_more { Left::Work } else { Left::Doubt })
    }

    async fn next_step(
        &self,
        table: &Arc<DeltaTable>,
        snapshot: Arc<Snapshot>,
        least_age: Option<Duration>,
    ) -> Result<Step> {
        let author = Author {
            user: USER.to_owned(),
            settings: self.catalog()?.write_settings().clone(),
        };
        let transaction = table.begin(Arc::clone(&snapshot), author)?;
        let quiet_after = self.interval.saturating_mul(QUIET_INTERVALS);
        Step::next(transaction, snapshot, quiet_after, least_age).await
    }
}
