//! Changes to local files that are atomic, and on disk when they return.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;

use object_store::PutPayload;
use object_store::path::Path;
use tempfile::NamedTempFile;

use super::{io_error, is_missing, path_of, real_path};
use crate::storage::reach::Reach;

/// Makes `path` appear whole or not at all. Without `overwrite`, one of several rivals wins.
pub(super) fn publish(
    path: &std::path::Path,
    payload: &PutPayload,
    overwrite: bool,
) -> io::Result<()> {
    let mut staged = stage(path)?;
    payload
        .iter()
        .try_for_each(|bytes| staged.write_all(bytes))?;
    reveal(staged, path, overwrite)
}

/// A hidden file in the folder of `path`, which goes away when it is dropped.
pub(super) fn stage(path: &std::path::Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;
    let mut attempts = 0..8;
    loop {
        let staged = create_folders(folder).and_then(|()| {
            // The umask applies, as for any new file.
            let permissions = Permissions::from_mode(0o666);
            tempfile::Builder::new()
                .permissions(permissions)
                .tempfile_in(folder)
        });
        match staged {
            // A rival's `remove` took the folder away while it was empty.
            Err(cause) if cause.kind() == ErrorKind::NotFound && attempts.next().is_some() => {}
            staged => return staged,
        }
    }
}

pub(super) fn reveal(
    staged: NamedTempFile,
    path: &std::path::Path,
    overwrite: bool,
) -> io::Result<()> {
    staged.as_file().sync_all()?;
    if overwrite {
        remove_hadoop_checksum(path)?;
        staged.persist(path)
    } else {
        staged.persist_noclobber(path)
    }?;
    path.parent().map_or(Ok(()), sync_folder)
}

/// Trino and Spark leave `.NAME.crc` beside a local file, and refuse the file if it no longer fits.
fn remove_hadoop_checksum(path: &std::path::Path) -> io::Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    match fs::remove_file(path.with_file_name(format!(".{name}.crc"))) {
        Err(cause) if is_missing(&cause) => Ok(()),
        removed => removed,
    }
}

/// Removes a file and the folders that this leaves empty, which would vanish on any other store.
pub(super) fn remove(reach: &Reach, key: &Path) -> object_store::Result<()> {
    let parent = key.parent().unwrap_or_default();
    let folder = real_path(reach, &parent)?;
    fs::remove_file(folder.join(key.filename().unwrap_or_default()))
        .and_then(|()| sync_folder(&folder))
        .map_err(|cause| io_error(key, cause))?;
    // Removal fails, and so ends, at a folder that holds anything and at a link.
    for folder in std::iter::successors(Some(parent), Path::parent) {
        if reach.starts_at(&folder) || fs::remove_dir(path_of(&folder)).is_err() {
            break;
        }
    }
    Ok(())
}

fn create_folders(folder: &std::path::Path) -> io::Result<()> {
    let missing = Vec::from_iter(folder.ancestors().take_while(|folder| !folder.is_dir()));
    for folder in missing.into_iter().rev() {
        match fs::create_dir(folder) {
            // Not `AlreadyExists`, which callers take to mean that their own file is there.
            Err(_) if folder.is_file() => {
                return Err(io::Error::other(format!("{} is a file", folder.display())));
            }
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => return Err(cause),
            _ => folder.parent().map_or(Ok(()), sync_folder)?,
        }
    }
    Ok(())
}

fn sync_folder(folder: &std::path::Path) -> io::Result<()> {
    match File::open(folder) {
        // A rival has emptied and removed it since.
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
        opened => opened?.sync_all(),
    }
}
