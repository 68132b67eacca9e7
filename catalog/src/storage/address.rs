//! How one node tells another where a table lies.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{TableStorage, Trust, Voucher};

/// Holds no secret: each node reaches the table through its own catalog of this name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Address {
    pub catalog: String,
    /// As a metastore records it.
    pub location: String,
    pub trust: Trust,
    /// Set if the metastore vends the table's credentials.
    pub voucher: Option<Voucher>,
}

impl TableStorage {
    pub(crate) fn with_address(self, address: Option<Address>) -> Self {
        let address = address.map(Arc::new);
        Self { address, ..self }
    }

    /// `None` if only this process can reach the table.
    pub(crate) fn address(&self) -> Option<&Address> {
        self.address.as_deref()
    }
}
