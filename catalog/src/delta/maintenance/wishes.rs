//! What a table asks of background maintenance, and a cheap way to tell that this has not changed.

use sandbar_common::Result;

use crate::delta::history::CommitInfo;
use crate::delta::log_tail::{LogChange, LogTail};
use crate::delta::{DeltaTable, Snapshot};

/// Other engines refuse unknown keys that start with `delta.`, and keep all others.
pub(in crate::delta) const AUTO_OPTIMIZE: &str = "sandbar.autoOptimize";
pub(in crate::delta) const AUTO_VACUUM: &str = "sandbar.autoVacuum";
/// Asks each writer to compact after its own writes, and asks nothing of a reader.
pub(in crate::delta) const AUTO_COMPACT: &str = "delta.autoOptimize.autoCompact";

#[derive(Clone, Copy, Debug, Default)]
pub struct Wishes {
    pub optimize: bool,
    pub vacuum: bool,
}

impl Wishes {
    pub fn any(self) -> bool {
        self.optimize || self.vacuum
    }
}

/// Where a log ended. It holds nothing else of the table.
#[derive(Debug)]
pub struct LogMark(LogTail);

impl Snapshot {
    pub async fn wishes(&self) -> Result<Wishes> {
        let flag = |key: &str| {
            let value = self.configuration().get(key);
            value.map(|value| value.eq_ignore_ascii_case("true"))
        };
        let optimize = match flag(AUTO_OPTIMIZE) {
            Some(is_wanted) => is_wanted,
            None => flag(AUTO_COMPACT) == Some(true) && self.is_written_by_us().await?,
        };
        let vacuum = flag(AUTO_VACUUM) == Some(true);
        Ok(Wishes { optimize, vacuum })
    }

    pub async fn log_mark(&self) -> Result<LogMark> {
        LogTail::of(self).await.map(LogMark)
    }

    async fn is_written_by_us(&self) -> Result<bool> {
        let info = CommitInfo::read(self.table(), self.kernel().version()).await?;
        let engine = info
            .as_ref()
            .and_then(|it| it.fields["engineInfo"].as_str());
        Ok(engine.is_some_and(|engine| engine.starts_with("Sandbar/")))
    }
}

impl DeltaTable {
    /// Takes one request, and reads no file.
    pub async fn is_at(&self, LogMark(tail): &LogMark) -> Result<bool> {
        let access = self.new_access()?;
        Ok(tail.change(&access.log).await? == LogChange::None)
    }
}
