//! A table as a plan names it.

use std::sync::{Arc, OnceLock};

use sandbar_common::{Result, bail, error};
use serde::{Deserialize, Serialize};

use crate::Catalogs;
use crate::delta::commit::AppVersions;
use crate::delta::history::CommitTimes;
use crate::delta::kernel::KernelLog;
use crate::delta::table::{ReadOptions, TableAccess};
use crate::storage::Address;

#[derive(Serialize, Deserialize)]
pub(in crate::delta) struct RemoteTable {
    address: Address,
    /// The caches' keys have these two, so a worker tells a rebuilt table as the coordinator does.
    epoch: u64,
    id: Option<String>,
    options: ReadOptions,
}

impl RemoteTable {
    pub(in crate::delta) fn of(table: &TableAccess) -> Result<Self> {
        let Some(address) = table.storage.address() else {
            bail!(NotSupported, "A worker cannot reach a temporary table");
        };
        Ok(Self {
            address: address.clone(),
            epoch: table.epoch,
            id: table.id.get().cloned(),
            options: table.options,
        })
    }

    /// The table, through a worker's own catalog.
    pub(in crate::delta) fn open(self, catalogs: &Catalogs) -> Result<Arc<TableAccess>> {
        let name = &self.address.catalog;
        let catalog = catalogs.get(name).map_err(|_| {
            error!(
                ConfigurationInvalid,
                "A worker has no catalog '{name}'. Workers need the same catalogs as the server"
            )
        })?;
        let storage = catalog.storage_at(&self.address);
        let storage = storage.map_err(|e| e.context(format!("In a worker's catalog '{name}'")))?;
        Ok(Arc::new(TableAccess {
            epoch: self.epoch,
            id: self.id.map_or_else(OnceLock::new, OnceLock::from),
            log: KernelLog::new(&storage)?,
            storage,
            managed: None,
            commit_times: CommitTimes::default(),
            app_versions: AppVersions::default(),
            cache: Arc::clone(catalog.column_cache()),
            options: self.options,
        }))
    }
}
