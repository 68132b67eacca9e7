//! Keeps this process's transactions from losing a conflict to its background maintenance.
//!
//! A transaction that may write claims a table before it reads its version, and until it ends.
//! Maintenance commits only while the table has no claim. So a transaction either reads a version
//! that has that commit, or commits before it.

use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use sandbar_common::{Error, Result, error};
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};
use tokio::time::{sleep, timeout};

use super::turns::Turns;
use crate::delta::DeltaTable;

/// How long maintenance waits for the claims that it finds, which holds up nobody.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long it then makes new claims wait, since claims that overlap would never leave a gap.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(10);

static CLAIMS: LazyLock<Turns<Claims>> = LazyLock::new(Turns::default);

#[derive(Default)]
struct Claims {
    lock: Arc<RwLock<()>>,
    made: Mutex<Vec<Weak<OwnedRwLockReadGuard<()>>>>,
}

/// Background maintenance does not commit to the table while this lives.
pub struct Claim {
    _share: Arc<OwnedRwLockReadGuard<()>>,
    _claims: Arc<Claims>,
}

/// The table has no claim while this lives.
pub struct Unclaimed {
    _whole: OwnedRwLockWriteGuard<()>,
    _claims: Arc<Claims>,
}

impl DeltaTable {
    pub async fn claim(&self) -> Claim {
        let claims = CLAIMS.of(self.location());
        let share = Arc::new(Arc::clone(&claims.lock).read_owned().await);
        let mut made = claims.made.lock();
        made.retain(|claim| claim.strong_count() > 0);
        made.push(Arc::downgrade(&share));
        drop(made);
        Claim {
            _share: share,
            _claims: claims,
        }
    }

    /// Waits for the end of the claims that there are now. Fails if one of them is long.
    pub async fn outlast_claims(&self) -> Result<()> {
        let made = CLAIMS.of(self.location()).made.lock().clone();
        let ended = async {
            while made.iter().any(|claim| claim.strong_count() > 0) {
                sleep(POLL).await;
            }
        };
        timeout(PATIENCE, ended).await.map_err(|_| in_use())
    }

    pub async fn unclaimed(&self) -> Result<Unclaimed> {
        self.outlast_claims().await?;
        let claims = CLAIMS.of(self.location());
        let whole = timeout(LONGEST_HOLD, Arc::clone(&claims.lock).write_owned()).await;
        Ok(Unclaimed {
            _whole: whole.map_err(|_| in_use())?,
            _claims: claims,
        })
    }
}

fn in_use() -> Error {
    error!(
        TransactionConflict,
        "Gave way to a write or an open transaction that has read the table"
    )
}
