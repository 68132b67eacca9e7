//! The snapshots that a statement or a transaction has read, so that it reads each table once.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use sandbar_catalog::Catalogs;
use sandbar_catalog::delta::{AsOf, Claim, DeltaTable, Snapshot};
use sandbar_common::{Result, TableName};
use tokio::sync::OnceCell;

type Found = (Arc<DeltaTable>, Arc<Snapshot>);
/// Concurrent readers of one table wait for the first.
type Slot = Arc<OnceCell<Found>>;

#[derive(Default)]
pub(crate) struct Snapshots {
    slots: Mutex<HashMap<(TableName, AsOf), Slot>>,
    /// They keep background maintenance from committing after the versions that were read.
    claims: Mutex<Vec<Claim>>,
    forgoes_claims: AtomicBool,
}

impl Snapshots {
    /// Whether the tables that are read from now on are claimed, as they are at first.
    pub fn set_claiming(&self, is_claiming: bool) {
        self.forgoes_claims.store(!is_claiming, Relaxed);
    }

    pub async fn get(&self, catalogs: &Catalogs, name: &TableName, as_of: AsOf) -> Result<Found> {
        let slot = Arc::clone(self.slots.lock().entry((name.clone(), as_of)).or_default());
        let load = || async {
            let table = catalogs
                .get(&name.catalog)?
                .table(&name.schema, &name.table)
                .await?;
            if as_of == AsOf::Latest && !self.forgoes_claims.load(Relaxed) {
                let claim = table.claim().await;
                self.claims.lock().push(claim);
            }
            let snapshot = table.snapshot(as_of).await;
            let snapshot =
                snapshot.map_err(|error| error.context(format_args!("Cannot read table '{name}'")));
            snapshot.map(|snapshot| (table, snapshot))
        };
        slot.get_or_try_init(load).await.cloned()
    }
}
