//! The snapshots that a statement or a transaction has read, so that it reads each table once.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sandbar_catalog::Catalogs;
use sandbar_catalog::delta::{AsOf, DeltaTable, Snapshot};
use sandbar_common::{Result, TableName};
use tokio::sync::OnceCell;

type Found = (Arc<DeltaTable>, Arc<Snapshot>);
/// Concurrent readers of one table wait for the first.
type Slot = Arc<OnceCell<Found>>;

#[derive(Default)]
pub(crate) struct Snapshots(Mutex<HashMap<(TableName, AsOf), Slot>>);

impl Snapshots {
    pub async fn get(&self, catalogs: &Catalogs, name: &TableName, as_of: AsOf) -> Result<Found> {
        let slot = Arc::clone(self.0.lock().entry((name.clone(), as_of)).or_default());
        let load = || async {
            let table = catalogs
                .get(&name.catalog)?
                .table(&name.schema, &name.table)
                .await?;
            let snapshot = table.snapshot(as_of).await;
            let snapshot =
                snapshot.map_err(|error| error.context(format_args!("Cannot read table '{name}'")));
            snapshot.map(|snapshot| (table, snapshot))
        };
        slot.get_or_try_init(load).await.cloned()
    }
}
