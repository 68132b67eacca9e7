//! What earlier commits gave as the parameters of their operations.

use sandbar_common::Result;

use super::CommitInfo;
use crate::delta::snapshot::Snapshot;

impl Snapshot {
    /// Its value in the newest commit that has it, of those that the log still holds.
    pub async fn last_parameter(&self, name: &str) -> Result<Option<String>> {
        for version in (0..=self.kernel().version()).rev() {
            let Some(info) = CommitInfo::read(self.table(), version).await? else {
                break;
            };
            if let Some(value) = info.fields["operationParameters"][name].as_str() {
                return Ok(Some(value.to_owned()));
            }
        }
        Ok(None)
    }
}
