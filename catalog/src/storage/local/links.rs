//! Opens local paths without letting a symbolic link lead out of reach.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use object_store::Result;
use object_store::path::Path;
use rustix::fs::{Mode, OFlags};

use super::{io_error, is_missing};
use crate::storage::errors::carry;
use crate::storage::location::{Bucket, Location};
use crate::storage::reach::{Reach, outside};

/// Without `NONBLOCK`, opening a named pipe would wait for a writer.
const READ: OFlags = OFlags::RDONLY
    .union(OFlags::CLOEXEC)
    .union(OFlags::NONBLOCK);

pub(in crate::storage) fn path_of(key: &Path) -> PathBuf {
    PathBuf::from(format!("/{key}"))
}

/// Opens a regular file for reading.
pub(super) fn open(reach: &Reach, key: &Path) -> Result<(File, Metadata)> {
    reach.check(&Bucket::Local, key).map_err(carry)?;
    // A path without links is where it says it is, so one system call settles the usual case.
    let opened = match open_without_links(&path_of(key)) {
        Some(Ok(file)) => Ok(file),
        Some(Err(cause)) if is_missing(&cause) => Err(cause),
        _ => {
            let real = real_path(reach, key)?;
            // Refusing links once more defeats one that was swapped in after the check.
            open_without_links(&real).unwrap_or_else(|| {
                Ok(rustix::fs::open(&real, READ | OFlags::NOFOLLOW, Mode::empty())?.into())
            })
        }
    };
    let file = opened.map_err(|cause| io_error(key, cause))?;
    let metadata = file.metadata().map_err(|cause| io_error(key, cause))?;
    if !metadata.is_file() {
        return Err(io_error(
            key,
            io::Error::new(ErrorKind::NotFound, "it is not a file"),
        ));
    }
    Ok((file, metadata))
}

/// Fails if any part of the path is a link. `None` if the system cannot open files that way.
#[cfg(target_os = "linux")]
fn open_without_links(path: &std::path::Path) -> Option<io::Result<File>> {
    use rustix::fs::{CWD, ResolveFlags, openat2};
    use rustix::io::Errno;

    match openat2(CWD, path, READ, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        // An old kernel, or a container that filters the call.
        Err(Errno::NOSYS | Errno::PERM) => None,
        opened => Some(opened.map(File::from).map_err(io::Error::from)),
    }
}

#[cfg(not(target_os = "linux"))]
fn open_without_links(_: &std::path::Path) -> Option<io::Result<File>> {
    None
}

/// Where `key` really lies, if both are within reach. It need not exist.
pub(in crate::storage) fn real_path(reach: &Reach, key: &Path) -> Result<PathBuf> {
    reach.check(&Bucket::Local, key).map_err(carry)?;
    let real = follow_links(&path_of(key)).map_err(|cause| io_error(key, cause))?;
    match Location::local(&real).and_then(|real| reach.check(&Bucket::Local, real.key())) {
        Ok(()) => Ok(real),
        Err(_) => Err(carry(outside(format_args!("a symbolic link leads /{key}")))),
    }
}

/// The path with the links resolved in as much of it as exists.
pub(in crate::storage) fn follow_links(path: &std::path::Path) -> io::Result<PathBuf> {
    for ancestor in path.ancestors() {
        match ancestor.canonicalize() {
            Ok(mut real) => {
                real.extend(path.components().skip(ancestor.components().count()));
                return Ok(real);
            }
            Err(cause) if is_missing(&cause) => {}
            Err(cause) => return Err(cause),
        }
    }
    Err(ErrorKind::NotFound.into())
}
