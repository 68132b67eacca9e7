//! Lets a file's pages be erased, although the cache overwrites its disk only when it needs room.
//!
//! Each data file's pages are encrypted with a secret of their own, which is kept in a small file.
//! Deleting that file leaves the pages as noise. A secret can be deleted at any time, at the price
//! of fetching its file again.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use data_encoding::HEXLOWER;
use ring::aead::{AES_128_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};

const SECRET_BYTES: usize = 16;

#[derive(Clone, Debug)]
pub(super) struct Secrets(PathBuf);

pub(super) struct Secret(LessSafeKey);

impl Secrets {
    pub(super) fn within(cache_folder: &Path) -> Self {
        Self(cache_folder.join("secrets"))
    }

    /// A cache folder without secrets may hold pages in the clear, so it is emptied first.
    pub(super) fn prepare(&self, cache_folder: &Path, keep: &str) -> io::Result<()> {
        if self.0.is_dir() {
            return Ok(());
        }
        for entry in cache_folder.read_dir()? {
            let entry = entry?;
            if entry.file_name() != keep && entry.file_type()?.is_file() {
                fs::remove_file(entry.path())?;
            }
        }
        fs::create_dir(&self.0)
    }

    /// Makes one if the file has none.
    pub(super) fn of(&self, file: &str) -> io::Result<Secret> {
        let path = self.path(file);
        if let Some(secret) = fs::read(&path).ok().and_then(|bytes| Secret::new(&bytes)) {
            return Ok(secret);
        }
        let bytes = random::<SECRET_BYTES>().ok_or(ErrorKind::Other)?;
        let mut staged = tempfile::NamedTempFile::new_in(&self.0)?;
        staged.write_all(&bytes)?;
        // Readers that start together must agree, or each would spoil the other's pages.
        if let Err(taken) = staged.persist_noclobber(&path) {
            if let Some(secret) = Secret::new(&fs::read(&path)?) {
                return Ok(secret);
            }
            taken.file.persist(&path)?;
        }
        Ok(Secret::new(&bytes).ok_or(ErrorKind::Other)?)
    }

    pub(super) fn erase(&self, files: &[String]) -> io::Result<()> {
        let mut any = false;
        for file in files {
            match fs::remove_file(self.path(file)) {
                Ok(()) => any = true,
                Err(cause) if cause.kind() == ErrorKind::NotFound => {}
                Err(cause) => return Err(cause),
            }
        }
        if any {
            fs::File::open(&self.0)?.sync_all()?;
        }
        Ok(())
    }

    /// Files that others delete would else leave their secrets here for good.
    pub(super) fn erase_older_than(&self, age: Duration) -> io::Result<()> {
        for entry in self.0.read_dir()?.flatten() {
            let written = entry.metadata().and_then(|metadata| metadata.modified());
            if written.is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed > age)) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    fn path(&self, file: &str) -> PathBuf {
        let name = digest(&SHA256, file.as_bytes());
        self.0.join(HEXLOWER.encode(name.as_ref()))
    }
}

impl Secret {
    fn new(bytes: &[u8]) -> Option<Self> {
        let key = UnboundKey::new(&AES_128_GCM, bytes).ok()?;
        Some(Self(LessSafeKey::new(key)))
    }

    /// The page encrypted, followed by its tag and its nonce.
    pub(super) fn seal(&self, page: &[u8]) -> Option<Bytes> {
        let nonce = random::<NONCE_LEN>()?;
        let mut sealed = Vec::with_capacity(page.len() + AES_128_GCM.tag_len() + NONCE_LEN);
        sealed.extend_from_slice(page);
        let unique = Nonce::assume_unique_for_key(nonce);
        (self
            .0
            .seal_in_place_append_tag(unique, Aad::empty(), &mut sealed))
        .ok()?;
        sealed.extend(nonce);
        Some(sealed.into())
    }

    /// `None` if the page was sealed with another secret.
    pub(super) fn open(&self, sealed: &[u8]) -> Option<Bytes> {
        let (page, nonce) = sealed.split_last_chunk::<NONCE_LEN>()?;
        let (mut page, nonce) = (page.to_vec(), Nonce::assume_unique_for_key(*nonce));
        let length = self
            .0
            .open_in_place(nonce, Aad::empty(), &mut page)
            .ok()?
            .len();
        page.truncate(length);
        Some(page.into())
    }
}

fn random<const N: usize>() -> Option<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).ok().map(|()| bytes)
}
