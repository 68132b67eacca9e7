//! A file as text, in chunks of whole records that can be decoded side by side.

use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;

use async_compression::tokio::bufread::{BzDecoder, GzipDecoder, XzDecoder, ZstdDecoder};
use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use datafusion::object_store::GetOptions;
use encoding_rs::{Decoder, DecoderResult};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use memchr::memchr_iter;
use sandbar_catalog::InputFile;
use sandbar_catalog::storage::storage_error;
use sandbar_common::{Error, Result, bail, error};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::StreamReader;

use super::options::Options;
use super::table::Decoded;

const REQUEST_BYTES: u64 = 4 << 20;
const READ_BYTES: usize = 128 << 10;
const CHUNK_BYTES: usize = 512 << 10;
const MAX_RECORD_BYTES: usize = 64 << 20;
/// The text that types are guessed from, shared among the first files.
const SAMPLE_BYTES: usize = 4 << 20;
const SAMPLE_FILES: usize = 16;

#[derive(Clone, Copy)]
pub(super) enum Compression {
    None,
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

impl Compression {
    /// By its name, or by the ending that it gives a file's.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "none" => Self::None,
            "gz" | "gzip" => Self::Gzip,
            "bz2" | "bzip2" => Self::Bzip2,
            "xz" => Self::Xz,
            "zst" | "zstd" => Self::Zstd,
            _ => return None,
        })
    }
}

/// How much of the files to sample.
pub(super) struct Sampling {
    pub files: usize,
    pub bytes_per_file: usize,
}

impl Sampling {
    pub fn new(files: usize, options: &Options) -> Self {
        let every_file = options.sample_all || options.union_by_name;
        Self {
            files: if every_file { files } else { SAMPLE_FILES },
            bytes_per_file: match options.sample_all {
                true => usize::MAX,
                false => SAMPLE_BYTES / files.clamp(1, SAMPLE_FILES),
            },
        }
    }
}

/// What is wrong with a text, and at which offset.
pub(super) struct Fault {
    pub offset: usize,
    pub problem: String,
}

pub(super) struct Chunk {
    pub text: String,
    file: Arc<InputFile>,
    first_line: u64,
}

impl Chunk {
    pub fn line(&self, offset: usize) -> u64 {
        self.first_line + line_breaks(&self.text.as_bytes()[..offset])
    }

    /// The file and the line of this offset.
    pub fn place(&self, offset: usize) -> String {
        place(&self.file, self.first_line, &self.text, offset)
    }

    pub fn error(&self, fault: Fault) -> Error {
        error!(BadFile, "{}: {}", self.place(fault.offset), fault.problem)
    }
}

pub(super) struct Text {
    file: Arc<InputFile>,
    bytes: Pin<Box<dyn AsyncRead + Send>>,
    decoder: Decoder,
    has_ended: bool,
    /// What is decoded. The part before `start` has been handed out.
    buffer: String,
    start: usize,
    /// The line of `start`.
    line: u64,
}

impl Text {
    pub fn new(file: &Arc<InputFile>, options: &Options) -> Self {
        let (source, size) = (Arc::clone(file), file.meta.size);
        let ranges = (0..size).step_by(REQUEST_BYTES as usize);
        let fetches = ranges
            .map(move |start| fetch(Arc::clone(&source), start..size.min(start + REQUEST_BYTES)));
        let stored = stream::iter(fetches).buffered(2).map_err(io::Error::other);
        let stored = StreamReader::new(stored.boxed());
        // Parallel compressors write several streams, one after the other.
        macro_rules! every_stream {
            ($decoder:ident) => {{
                let mut decoder = $decoder::new(stored);
                decoder.multiple_members(true);
                Box::pin(decoder)
            }};
        }
        let by_name = || Compression::named(file.meta.location.extension()?);
        let bytes: Pin<Box<dyn AsyncRead + Send>> = match options.compression.or_else(by_name) {
            None | Some(Compression::None) => Box::pin(stored),
            Some(Compression::Gzip) => every_stream!(GzipDecoder),
            Some(Compression::Bzip2) => every_stream!(BzDecoder),
            Some(Compression::Xz) => every_stream!(XzDecoder),
            Some(Compression::Zstd) => every_stream!(ZstdDecoder),
        };
        Self {
            file: Arc::clone(file),
            bytes,
            decoder: options.encoding().new_decoder(),
            has_ended: false,
            buffer: String::new(),
            start: 0,
            line: 1,
        }
    }

    /// The next chunk, unless the file is at its end.
    ///
    /// `boundary` gets the text that is at hand, and whether that is all. It gives the end of the
    /// last whole record, or zero to be shown more. Its fault counts once there is no more to show.
    pub async fn next_chunk(
        &mut self,
        mut boundary: impl FnMut(&str, bool) -> Result<usize, Fault> + Send,
    ) -> Result<Option<Chunk>> {
        // Compressed text may take long between two requests, and a query must stay cancellable.
        tokio::task::yield_now().await;
        let mut wanted = CHUNK_BYTES;
        loop {
            self.fill(wanted).await?;
            let text = &self.buffer[self.start..];
            let is_last_try = self.has_ended || text.len() >= MAX_RECORD_BYTES;
            let (offset, problem) = match boundary(text, self.has_ended) {
                Ok(end @ 1..) => return Ok(Some(self.take(end))),
                Ok(_) if self.has_ended => return Ok(None),
                _ if !is_last_try => {
                    wanted = 2 * text.len();
                    continue;
                }
                Ok(_) => (0, too_long()),
                Err(fault) if self.has_ended => (fault.offset, fault.problem),
                Err(fault) => (
                    fault.offset,
                    format!("{}, or {}", fault.problem, too_long()),
                ),
            };
            let place = place(&self.file, self.line, text, offset);
            return Err(error!(BadFile, "{place}: {problem}"));
        }
    }

    /// Has the end of a chunk handed out again, from this offset on.
    pub fn put_back(&mut self, chunk: &Chunk, offset: usize) {
        self.buffer = [&chunk.text[offset..], &self.buffer[self.start..]].concat();
        self.start = 0;
        self.line = chunk.line(offset);
    }

    fn take(&mut self, length: usize) -> Chunk {
        let chunk = Chunk {
            text: self.buffer[self.start..][..length].to_owned(),
            file: Arc::clone(&self.file),
            first_line: self.line,
        };
        self.start += length;
        self.line += line_breaks(chunk.text.as_bytes());
        chunk
    }

    async fn fill(&mut self, wanted: usize) -> Result<()> {
        let mut bytes = Vec::new();
        while !self.has_ended && self.buffer.len() - self.start < wanted {
            self.buffer.drain(..std::mem::take(&mut self.start));
            bytes.clear();
            bytes.reserve(READ_BYTES);
            let read = self.bytes.read_buf(&mut bytes).await;
            self.has_ended = read.map_err(|cause| self.unreadable(&cause))? == 0;
            let decoder = &mut self.decoder;
            let room = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
            self.buffer.reserve(room.unwrap_or_default());
            let (result, _) = decoder.decode_to_string_without_replacement(
                &bytes,
                &mut self.buffer,
                self.has_ended,
            );
            if result != DecoderResult::InputEmpty {
                let place = place(&self.file, self.line, &self.buffer, self.buffer.len());
                return Err(error!(
                    BadFile,
                    "{place}: the text is not valid {}. Name its encoding, as in encoding => \
                     'windows-1252', or its compression, as in compression => 'gzip'",
                    decoder.encoding().name()
                ));
            }
        }
        Ok(())
    }

    fn unreadable(&self, cause: &io::Error) -> Error {
        match cause.get_ref().and_then(|inner| Error::find_in(inner)) {
            Some(ours) => ours.clone(),
            None => error!(
                BadFile,
                "{} cannot be decompressed: {cause}. If it is not compressed as its name says, \
                 pass compression => 'none'",
                self.file.location
            ),
        }
    }
}

/// Fails if the file has changed since it was listed.
pub(super) async fn fetch(file: Arc<InputFile>, range: Range<u64>) -> Result<Bytes> {
    if range.start > range.end || range.end > file.meta.size {
        let location = &file.location;
        bail!(BadFile, "{location} is damaged: it points beyond its end");
    }
    if range.is_empty() {
        return Ok(Bytes::new());
    }
    let options = GetOptions {
        range: Some(range.into()),
        if_match: file.meta.e_tag.clone(),
        ..GetOptions::default()
    };
    let found = file.store.get_opts(&file.meta.location, options).await;
    match found {
        Ok(found) => found.bytes().await.map_err(storage_error),
        Err(datafusion::object_store::Error::Precondition { .. }) => Err(error!(
            BadFile,
            "{} changed while it was being read", file.location
        )),
        Err(error) => Err(storage_error(error)),
    }
}

/// Runs up to `tasks` jobs at a time, and keeps their order.
pub(super) fn decode_in_parallel<J>(
    jobs: impl Stream<Item = Result<J>> + Send + 'static,
    tasks: usize,
) -> BoxStream<'static, Result<Decoded>>
where
    J: FnOnce() -> Result<Vec<Decoded>> + Send + 'static,
{
    let run = |job: Result<J>| async move {
        let job = job?;
        let joined = SpawnedTask::spawn(async move { job() }).join_unwind().await;
        joined.map_err(|_| error!(ServerShuttingDown, "Server is shutting down"))?
    };
    let decoded = jobs.map(run).buffered(tasks);
    let batches = decoded.map_ok(|batches| stream::iter(batches.into_iter().map(Ok)));
    batches.try_flatten().boxed()
}

fn place(file: &InputFile, first_line: u64, text: &str, offset: usize) -> String {
    let before = text.as_bytes().get(..offset).unwrap_or_default();
    let line = first_line + line_breaks(before);
    format!("{}, line {line}", file.location)
}

/// A line ends in LF, CRLF or CR.
fn line_breaks(text: &[u8]) -> u64 {
    let lone_returns = memchr_iter(b'\r', text).filter(|at| text.get(at + 1) != Some(&b'\n'));
    (memchr_iter(b'\n', text).count() + lone_returns.count()) as u64
}

fn too_long() -> String {
    format!("a record is longer than {} MB", MAX_RECORD_BYTES >> 20)
}
