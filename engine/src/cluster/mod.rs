//! Several processes as one server: who the workers are, how a query runs on them, and a worker's
//! own side of that.

pub(crate) mod nodes;
pub(crate) mod query;
pub(crate) mod worker;
