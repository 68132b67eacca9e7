//! Deletion vectors: the positions of the rows that a data file has lost.

use std::ops::Range;

use delta_kernel::actions::deletion_vector::{DeletionVectorDescriptor, DeletionVectorStorageType};
use roaring::RoaringTreemap;
use sandbar_columnar::{BLOCK_ROWS, RowMask};
use sandbar_common::{Error, Result, error};
use url::Url;
use uuid::Uuid;

use super::files::StoredFile;
use super::kernel::ROOT;
use super::table::TableAccess;

/// Starts a bitmap in the portable Roaring format.
const MAGIC: [u8; 4] = 1_681_511_377_u32.to_le_bytes();

/// The vector's file, as a path like a data file's; `None` if the log holds the vector itself.
pub(super) fn path_of(vector: &DeletionVectorDescriptor) -> Result<Option<String>> {
    if vector.storage_type == DeletionVectorStorageType::PersistedAbsolute {
        return Ok(Some(vector.path_or_inline_dv.clone()));
    }
    let invalid = |cause: &dyn ToString| damaged(&vector.path_or_inline_dv, &cause.to_string());
    let root = Url::parse(ROOT).map_err(|cause| invalid(&cause))?;
    let url = vector
        .absolute_path(&root)
        .map_err(|cause| invalid(&cause))?;
    Ok(url.map(|url| url.as_str().trim_start_matches(ROOT).to_owned()))
}

/// Reads only this vector's bytes, where the kernel would read all those that share its file.
pub(super) async fn read(
    table: &TableAccess,
    vector: &DeletionVectorDescriptor,
) -> Result<RoaringTreemap> {
    let Some(path) = path_of(vector)? else {
        let bytes = z85::decode(&vector.path_or_inline_dv);
        let bytes = bytes.map_err(|_| damaged("in the log", "it is not Z85 text"))?;
        return decode(vector, &bytes).map_err(|cause| damaged("in the log", &cause));
    };
    let file = StoredFile::deletion_vectors(table, &path)?;
    let start = vector.offset.unwrap_or(1).unsigned_abs().into();
    let end = start + u64::from(vector.size_in_bytes.unsigned_abs()) + 8;
    let frame = file.read(start..end).await?;
    let bitmap = unframe(&frame).and_then(|bytes| decode(vector, bytes));
    bitmap.map_err(|cause| damaged(file.url().as_str(), &cause))
}

/// In a file, a vector stands between its length and its checksum.
fn unframe(frame: &[u8]) -> Result<&[u8], String> {
    let (length, rest) = frame.split_first_chunk::<4>().ok_or("it is cut short")?;
    let (bytes, checksum) = rest.split_last_chunk::<4>().ok_or("it is cut short")?;
    if u32::from_be_bytes(*length) as usize != bytes.len() {
        return Err("its length is not what the log says".into());
    }
    if u32::from_be_bytes(*checksum) != crc32fast::hash(bytes) {
        return Err("its checksum is wrong".into());
    }
    Ok(bytes)
}

fn decode(vector: &DeletionVectorDescriptor, bytes: &[u8]) -> Result<RoaringTreemap, String> {
    let bitmap = bytes.strip_prefix(&MAGIC).ok_or("its format is unknown")?;
    let rows = RoaringTreemap::deserialize_from(bitmap).map_err(|error| error.to_string())?;
    let (found, logged) = (rows.len(), vector.cardinality);
    if i64::try_from(found) != Ok(logged) {
        return Err(format!("it has {found} rows and the log says {logged}"));
    }
    Ok(rows)
}

fn damaged(vector: &str, cause: &str) -> Error {
    error!(BadData, "Deletion vector {vector} is damaged: {cause}")
}

fn encode(rows: &RoaringTreemap) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(MAGIC.len() + rows.serialized_size() + 3);
    bytes.extend(MAGIC);
    // Writing to memory cannot fail.
    rows.serialize_into(&mut bytes).ok();
    bytes
}

/// A vector that holds its rows itself, for a file that a transaction shows and never logs.
pub(super) fn inline(rows: &RoaringTreemap) -> Box<DeletionVectorDescriptor> {
    let mut bytes = encode(rows);
    let size_in_bytes = bytes.len() as i32;
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    Box::new(DeletionVectorDescriptor {
        storage_type: DeletionVectorStorageType::Inline,
        path_or_inline_dv: z85::encode(bytes),
        offset: None,
        size_in_bytes,
        cardinality: rows.len() as i64,
    })
}

/// The file `deletion_vector_<id>.bin`, as it is being filled.
pub(super) struct VectorFile {
    id: Uuid,
    bytes: Vec<u8>,
}

impl VectorFile {
    const FORMAT_VERSION: u8 = 1;

    pub(super) fn new(id: Uuid) -> Self {
        let bytes = vec![Self::FORMAT_VERSION];
        Self { id, bytes }
    }

    pub(super) fn add(&mut self, rows: &RoaringTreemap) -> Result<Box<DeletionVectorDescriptor>> {
        let too_large = |_| error!(NotSupported, "One commit's deletion vectors are over 2GB");
        let bitmap = encode(rows);
        let offset = i32::try_from(self.bytes.len()).map_err(too_large)?;
        let size_in_bytes = i32::try_from(bitmap.len()).map_err(too_large)?;
        self.bytes.extend(size_in_bytes.to_be_bytes());
        self.bytes.extend(&bitmap);
        self.bytes.extend(crc32fast::hash(&bitmap).to_be_bytes());
        Ok(Box::new(DeletionVectorDescriptor {
            storage_type: DeletionVectorStorageType::PersistedRelative,
            path_or_inline_dv: z85::encode(self.id.as_bytes()),
            offset: Some(offset),
            size_in_bytes,
            cardinality: rows.len() as i64,
        }))
    }

    pub(super) fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

/// Sets or clears, with `mark`, the positions of `vector` in the masks of the blocks that cover
/// `rows` of the file.
pub(super) fn mark_rows(
    vector: &RoaringTreemap,
    rows: Range<u64>,
    masks: &mut [RowMask],
    mark: impl Fn(&mut RowMask, usize),
) {
    let mut positions = vector.iter();
    positions.advance_to(rows.start);
    for position in positions.take_while(|position| *position < rows.end) {
        let row = (position - rows.start) as usize;
        mark(&mut masks[row / BLOCK_ROWS], row % BLOCK_ROWS);
    }
}
