//! A large local file, written in parts. It appears, whole and on disk, when it is completed.

use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use object_store::path::Path;
use object_store::{MultipartUpload, PutPayload, PutResult, Result, UploadPart};
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;

use super::{Quota, io_error, write};

#[derive(Debug)]
pub(super) struct LocalUpload {
    key: Path,
    path: PathBuf,
    /// `None` once the upload has ended.
    staged: Option<Arc<NamedTempFile>>,
    length: u64,
    quota: Option<Arc<Quota>>,
}

impl LocalUpload {
    pub(super) async fn start(
        key: &Path,
        path: PathBuf,
        quota: Option<Arc<Quota>>,
    ) -> Result<Self> {
        let target = path.clone();
        let staged = spawn_blocking(move || write::stage(&target)).await?;
        Ok(Self {
            key: key.clone(),
            path,
            staged: Some(Arc::new(staged.map_err(|cause| io_error(key, cause))?)),
            length: 0,
            quota,
        })
    }
}

#[async_trait]
impl MultipartUpload for LocalUpload {
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        if let Some(quota) = &self.quota
            && let Err(full) = quota.take(&self.key, part.content_length())
        {
            return Box::pin(std::future::ready(Err(full)));
        }
        let (key, staged, mut offset) = (self.key.clone(), self.staged.clone(), self.length);
        self.length += part.content_length() as u64;
        let write = move || -> io::Result<()> {
            let staged = staged.ok_or(ErrorKind::BrokenPipe)?;
            for bytes in part.iter() {
                staged.as_file().write_all_at(bytes, offset)?;
                offset += bytes.len() as u64;
            }
            // The disk works while the next part is encoded, and little is left for the end.
            staged.as_file().sync_data()
        };
        Box::pin(async move {
            let written = spawn_blocking(write).await?;
            written.map_err(|cause| io_error(&key, cause))
        })
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let (staged, path) = (self.staged.take(), self.path.clone());
        let reveal = move || {
            let staged = staged.and_then(Arc::into_inner);
            write::reveal(staged.ok_or(ErrorKind::BrokenPipe)?, &path, true)
        };
        let revealed = spawn_blocking(reveal).await?;
        revealed.map_err(|cause| io_error(&self.key, cause))?;
        Ok(PutResult {
            e_tag: None,
            version: None,
        })
    }

    async fn abort(&mut self) -> Result<()> {
        self.staged = None;
        Ok(())
    }
}
