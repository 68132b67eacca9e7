//! Tables that a coordinator has resolved, as its workers reach them.

use std::sync::Arc;

use sandbar_common::Result;

use super::Catalog;
use crate::delta::ColumnCache;
use crate::metastore::Custody;
use crate::storage::{Address, Location, TableStorage, Trust};

impl Catalog {
    /// `None` if no other process has this catalog.
    pub(super) fn address_of(
        &self,
        location: &Location,
        trust: Trust,
        custody: &Custody,
    ) -> Option<Address> {
        let vendor = custody.credentials.as_ref();
        (!self.is_private).then(|| Address {
            catalog: self.name.clone(),
            location: location.to_string(),
            trust,
            voucher: vendor.map(|vendor| vendor.voucher().clone()),
        })
    }

    pub(crate) fn column_cache(&self) -> &Arc<ColumnCache> {
        &self.column_cache
    }

    /// The coordinator's word is taken for what the metastore said, but credentials and allowed
    /// locations are our own. The storage is kept, so that vended credentials outlast a query.
    pub(crate) fn storage_at(&self, address: &Address) -> Result<TableStorage> {
        self.addressed.get_or_insert_with(address, || {
            let location = self.storage.locate(&address.location)?;
            let voucher = address.voucher.clone();
            let vendor = voucher.and_then(|voucher| self.metastore.vendor_of(voucher));
            let trust = match self.metastore.confines_tables() {
                true => Trust::Confined,
                false => address.trust,
            };
            let storage = self.storage.vended_for(&location, vendor)?;
            storage.table(&location, trust)
        })
    }
}
