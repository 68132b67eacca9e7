//! Builds the client of an HDFS name node, in builds with the `hdfs` feature.

use std::sync::Arc;

use object_store::{ObjectStore, Result};

/// The library reads `core-site.xml` and `hdfs-site.xml` from `HADOOP_CONF_DIR`.
#[cfg(feature = "hdfs")]
pub(super) fn connect(authority: &str) -> Result<Arc<dyn ObjectStore>> {
    let mut builder = hdfs_native_object_store::HdfsObjectStoreBuilder::new();
    if !authority.is_empty() {
        builder = builder.with_url(format!("hdfs://{authority}"));
    }
    Ok(Arc::new(builder.build()?))
}

#[cfg(not(feature = "hdfs"))]
pub(super) fn connect(_: &str) -> Result<Arc<dyn ObjectStore>> {
    Err(super::errors::carry(sandbar_common::error!(
        NotSupported,
        "this build has no HDFS; build Sandbar with --features hdfs"
    )))
}
