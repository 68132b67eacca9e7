//! From a version or a time to a snapshot, or to an error that says what can be read instead.

use std::ops::RangeInclusive;
use std::sync::Arc;

use sandbar_common::{ErrorCode, Result, bail};

use super::listing::{LogListing, describe_versions};
use super::times::{TimeSearch, display_time};
use crate::delta::snapshot::Snapshot;
use crate::delta::table::AsOf;

impl Snapshot {
    /// `self` is the latest version.
    pub(in crate::delta) async fn as_of(self: &Arc<Self>, as_of: AsOf) -> Result<Arc<Self>> {
        match as_of {
            AsOf::Latest => Ok(Arc::clone(self)),
            AsOf::Version(version) => self.as_of_version(version).await,
            AsOf::Timestamp(time) => self.as_of_time(time).await,
        }
    }

    async fn as_of_version(self: &Arc<Self>, version: i64) -> Result<Arc<Self>> {
        let committed = (0..=self.version()).contains(&version);
        if committed && let Some(snapshot) = self.rebuild(version as u64).await? {
            return Ok(snapshot);
        }
        bail!(
            InvalidArguments,
            "Version {version} of the table at {} {}. Available versions: {}",
            self.location(),
            if committed {
                "is no longer in its log"
            } else {
                "does not exist"
            },
            describe_versions(&self.readable_versions().await?)
        )
    }

    async fn as_of_time(self: &Arc<Self>, time: i64) -> Result<Arc<Self>> {
        if let TimeSearch::Found(version) = self.search_time(time).await?
            && let Some(snapshot) = self.rebuild(version).await?
        {
            return Ok(snapshot);
        }
        let readable = self.readable_versions().await?;
        let mut available = describe_versions(&readable);
        if let Some(&first) = readable.last().map(RangeInclusive::start)
            && let Some(time) = self.commit_time(first).await?
        {
            available += &format!(". Version {first} was committed at {}", display_time(time));
        }
        bail!(
            InvalidArguments,
            "No temporal version history at or before {} for the table at {}. \
             Available versions: {available}",
            display_time(time),
            self.location()
        )
    }

    /// `None` if the log has lost a file that this version needs.
    async fn rebuild(self: &Arc<Self>, version: u64) -> Result<Option<Arc<Self>>> {
        match self.at_version(version).await {
            Err(error) if error.code() == ErrorCode::InvalidTable => {
                let readable = self.readable_versions().await?;
                let has_its_files = readable.iter().any(|range| range.contains(&version));
                if has_its_files { Err(error) } else { Ok(None) }
            }
            other => other.map(Some),
        }
    }

    pub(super) async fn readable_versions(&self) -> Result<Vec<RangeInclusive<u64>>> {
        let listing = LogListing::read(self.table()).await?;
        Ok(listing.readable(self.latest_version() as u64))
    }
}
