//! An upload to a remote store, whose parts are given back if it is dropped before its end.

use std::fmt;

use async_trait::async_trait;
use futures::TryFutureExt;
use object_store::{MultipartUpload, PutPayload, PutResult, Result, UploadPart};
use tokio::runtime::Handle;

use super::errors::{explain, not_implemented};

pub(super) struct RemoteUpload {
    /// `None` once it has ended.
    upload: Option<Box<dyn MultipartUpload>>,
    location: String,
}

impl RemoteUpload {
    pub(super) fn new(upload: Box<dyn MultipartUpload>, location: String) -> Self {
        let upload = Some(upload);
        Self { upload, location }
    }
}

#[async_trait]
impl MultipartUpload for RemoteUpload {
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        let Some(upload) = &mut self.upload else {
            return Box::pin(async { Err(not_implemented("adding to an upload that has ended")) });
        };
        let location = self.location.clone();
        Box::pin(upload.put_part(part).map_err(|e| explain(e, location)))
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let Some(upload) = &mut self.upload else {
            return Err(not_implemented("completing an upload that has ended"));
        };
        let result = upload.complete().await;
        let result = result.map_err(|error| explain(error, self.location.clone()))?;
        self.upload = None;
        Ok(result)
    }

    async fn abort(&mut self) -> Result<()> {
        let Some(mut upload) = self.upload.take() else {
            return Ok(());
        };
        let result = upload.abort().await;
        result.map_err(|error| explain(error, self.location.clone()))
    }
}

/// A store bills for the parts of an abandoned upload, and no listing of files shows them.
impl Drop for RemoteUpload {
    fn drop(&mut self) {
        if let (Some(mut upload), Ok(runtime)) = (self.upload.take(), Handle::try_current()) {
            runtime.spawn(async move { upload.abort().await.ok() });
        }
    }
}

/// Leaves out the client, whose own `Debug` shows credentials.
impl fmt::Debug for RemoteUpload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RemoteUpload").field(&self.location).finish()
    }
}
