//! Properties: we decode what the `parquet` crate does, and damage is never worse than an error.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use bytes::{Bytes, BytesMut};
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{Compression, Encoding};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, FixedLenByteArray, Int96};
use parquet::errors::Result;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::properties::{WriterProperties, WriterVersion};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rand::prelude::*;
use sandbar_columnar::{BLOCK_ROWS, Picked, Retention, RowMask};

use super::hybrid::{CodeBuffer, Hybrid};
use super::{FlatDecoder, Form, extents, snappy};

const MICROS: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

/// A column as Parquet declares it, the bits of its values, and its type in the file and the table.
#[derive(Clone, Debug)]
struct Kind(&'static str, u32, DataType, DataType);

fn kinds() -> Vec<Kind> {
    use DataType::{Date32, Decimal128, Int8, Int16, Int32, Int64, Utf8, Utf8View};
    vec![
        Kind("int32 c (INT_8)", 8, Int8, Int8),
        Kind("int32 c (INT_16)", 16, Int16, Int32),
        Kind("int32 c", 32, Int32, Int64),
        Kind("int32 c (DATE)", 32, Date32, Date32),
        Kind(
            "int32 c (DECIMAL(9,2))",
            30,
            Decimal128(9, 2),
            Decimal128(20, 2),
        ),
        Kind("int64 c", 64, Int64, Int64),
        Kind(
            "int64 c (DECIMAL(18,2))",
            60,
            Decimal128(18, 2),
            Decimal128(18, 2),
        ),
        Kind("int64 c (TIMESTAMP(MICROS,false))", 64, MICROS, MICROS),
        Kind("int96 c", 58, MICROS, MICROS),
        Kind(
            "fixed_len_byte_array(5) c (DECIMAL(11,2))",
            37,
            Decimal128(11, 2),
            Decimal128(11, 2),
        ),
        Kind("binary c (STRING)", 64, Utf8, Utf8View),
        Kind("binary c (STRING)", 64, Utf8, Utf8View),
        Kind("binary c (STRING)", 64, Utf8, Utf8View),
    ]
}

/// Values from a pool of random size and span, in runs of random length.
fn random_values(rng: &mut StdRng, rows: usize, bits: u32) -> Vec<i64> {
    let span = (*[0, 1, 8, 9, 16, 17, 32, 33, 64].choose(rng).unwrap()).min(bits);
    let fit = |value: i64| value << (64 - bits) >> (64 - bits);
    let (base, mask) = (rng.random::<i64>(), ((1i128 << span) - 1) as i64);
    let pool: Vec<_> = (0..1 << rng.random_range(0..14))
        .map(|_| fit(base & !mask | rng.random::<i64>() & mask))
        .collect();
    let longest_run = *[1, 1, 20, 3000].choose(rng).unwrap();
    let runs = std::iter::repeat_with(|| {
        std::iter::repeat_n(
            *pool.choose(rng).unwrap(),
            rng.random_range(1..=longest_run),
        )
    });
    runs.flatten().take(rows).collect()
}

/// Of every length around those at which views and length prefixes change.
fn text_of(value: i64) -> String {
    let len = [0, 1, 4, 11, 12, 13, 30, 127, 128, 260][value.rem_euclid(10) as usize];
    let filler = if value % 7 == 0 { "é€😀" } else { "x" };
    let characters = format!("{:x}", value.swap_bytes());
    characters
        .chars()
        .chain(filler.chars().cycle())
        .take(len)
        .collect()
}

fn random_properties(rng: &mut StdRng, kind: &Kind) -> WriterProperties {
    let encodings: &[_] = match &kind.0[..5] {
        "int96" => &[Encoding::PLAIN],
        "fixed" => &[
            Encoding::PLAIN,
            Encoding::BYTE_STREAM_SPLIT,
            Encoding::DELTA_BYTE_ARRAY,
        ],
        "binar" => &[
            Encoding::PLAIN,
            Encoding::PLAIN,
            Encoding::DELTA_LENGTH_BYTE_ARRAY,
        ],
        _ => &[
            Encoding::PLAIN,
            Encoding::DELTA_BINARY_PACKED,
            Encoding::BYTE_STREAM_SPLIT,
        ],
    };
    let zstd = Compression::ZSTD(Default::default());
    let compressions = [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::SNAPPY,
        zstd,
    ];
    let versions = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];
    WriterProperties::builder()
        .set_writer_version(*versions.choose(rng).unwrap())
        .set_compression(*compressions.choose(rng).unwrap())
        .set_encoding(*encodings.choose(rng).unwrap())
        .set_dictionary_enabled(rng.random_bool(0.7))
        .set_dictionary_page_size_limit(*[500, 30_000, 1 << 20].choose(rng).unwrap())
        .set_write_batch_size(rng.random_range(50..1100))
        .set_data_page_row_count_limit(*[100, 3000, BLOCK_ROWS, 1 << 20].choose(rng).unwrap())
        .build()
}

fn random_file(rng: &mut StdRng, kind: &Kind, rows: usize) -> Bytes {
    let optional = rng.random_bool(0.7);
    let null_share = *[0, 0, 1, 4, 7, 8].choose(rng).unwrap() * i64::from(optional);
    let levels = random_values(rng, rows, 64).into_iter();
    let levels: Vec<_> = levels
        .map(|draw| i16::from(draw & 7 >= null_share))
        .collect();
    let values = random_values(
        rng,
        levels.iter().filter(|level| **level == 1).count(),
        kind.1,
    );
    let (values, levels) = (values.into_iter(), optional.then_some(&levels[..]));

    let repetition = if optional { "optional" } else { "required" };
    let schema = parse_message_type(&format!("message m {{ {repetition} {}; }}", kind.0)).unwrap();
    let properties = Arc::new(random_properties(rng, kind));
    let mut file = SerializedFileWriter::new(Vec::new(), Arc::new(schema), properties).unwrap();
    let mut row_group = file.next_row_group().unwrap();
    let mut column = row_group.next_column().unwrap().unwrap();
    macro_rules! write {
        ($writer:ident, $convert:expr) => {
            $writer
                .write_batch(&Vec::from_iter(values.map($convert)), levels, None)
                .unwrap()
        };
    }
    match column.untyped() {
        ColumnWriter::Int32ColumnWriter(writer) => write!(writer, |value| value as i32),
        ColumnWriter::Int64ColumnWriter(writer) => write!(writer, |value| value),
        ColumnWriter::Int96ColumnWriter(writer) => write!(writer, |micros: i64| {
            let (day, nanos) = (
                micros.div_euclid(86_400_000_000),
                micros.rem_euclid(86_400_000_000) * 1000,
            );
            Int96::from(vec![
                nanos as u32,
                (nanos >> 32) as u32,
                (day + 2_440_588) as u32,
            ])
        }),
        ColumnWriter::FixedLenByteArrayColumnWriter(writer) => {
            write!(writer, |value: i64| FixedLenByteArray::from(
                value.to_be_bytes()[3..].to_vec()
            ))
        }
        ColumnWriter::ByteArrayColumnWriter(writer) => {
            write!(writer, |value| ByteArray::from(text_of(value).into_bytes()))
        }
        _ => unreachable!(),
    };
    column.close().unwrap();
    row_group.close().unwrap();
    file.into_inner().unwrap().into()
}

fn read_with_the_crate(file: &Bytes, kind: &Kind, rows: usize) -> ArrayRef {
    let builder = ParquetRecordBatchReaderBuilder::try_new(file.clone()).unwrap();
    let field = Field::new("c", kind.2.clone(), builder.schema().field(0).is_nullable());
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(vec![field])));
    let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(file.clone(), options);
    let mut reader = builder.unwrap().with_batch_size(rows).build().unwrap();
    cast(reader.next().unwrap().unwrap().column(0), &kind.3).unwrap()
}

fn metadata_of(file: &Bytes) -> ParquetMetaData {
    let reader = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Required);
    reader.parse_and_finish(file).unwrap()
}

/// The rows of the `masks` that have any.
fn read(
    rng: &mut StdRng,
    file: &Bytes,
    metadata: &ParquetMetaData,
    kind: &Kind,
    masks: &[RowMask],
) -> Result<Vec<ArrayRef>> {
    // A footer need not list the encodings truly.
    let chunk = metadata.row_group(0).column(0).clone().into_builder();
    let chunk = chunk.set_encodings(vec![Encoding::PLAIN]).build()?;
    let pages = metadata.offset_index().unwrap()[0][0].page_locations();
    let wanted: Vec<_> = masks.iter().map(|mask| !mask.is_empty()).collect();
    let parts = extents(&chunk, if rng.random() { pages } else { &[] }, &wanted).into_iter();
    let parts = parts.map(|(row, at)| (row, file.slice(at.start as usize..at.end as usize)));
    let form = Form::of(&chunk, &kind.2, &kind.3).unwrap();
    let retention = *[Retention::Cached, Retention::Transient]
        .choose(rng)
        .unwrap();
    let mut decoder = FlatDecoder::new(form, &chunk, parts.collect(), &kind.3, retention);
    let blocks = masks
        .iter()
        .enumerate()
        .filter(|(_, mask)| !mask.is_empty());
    let arrays = blocks.map(|(block, mask)| {
        let array = decoder
            .block(block, mask)?
            .gather(&mask.picked(), &kind.3)
            .unwrap();
        array.to_data().validate_full().unwrap();
        Ok(array)
    });
    arrays.collect()
}

fn random_masks(rng: &mut StdRng, rows: usize) -> Vec<RowMask> {
    let masks = (0..rows).step_by(BLOCK_ROWS).map(|start| {
        let mut mask = RowMask::none(BLOCK_ROWS.min(rows - start));
        let share = *[0.0, 0.0, 0.01, 0.6, 1.0].choose(rng).unwrap();
        (0..mask.block_len())
            .filter(|_| rng.random_bool(share))
            .for_each(|row| mask.insert(row));
        mask
    });
    masks.collect()
}

#[test]
fn pages_decode_as_in_the_parquet_crate() {
    for (seed, kind) in (0..260).zip(kinds().iter().cycle()) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let rows = *[1, 9, 700, BLOCK_ROWS, BLOCK_ROWS + 1, 20_000, 35_000]
            .choose(rng)
            .unwrap();
        let file = random_file(rng, kind, rows);
        let all = read_with_the_crate(&file, kind, rows);
        for _ in 0..2 {
            let masks = random_masks(rng, rows);
            let wanted = masks
                .iter()
                .enumerate()
                .filter(|(_, mask)| !mask.is_empty());
            let expected = wanted.map(|(block, mask)| {
                let block = all.slice(block * BLOCK_ROWS, mask.block_len());
                match mask.picked() {
                    Picked::All => block,
                    Picked::Rows(rows) => take(&block, &rows, None).unwrap(),
                }
            });
            let decoded = read(rng, &file, &metadata_of(&file), kind, &masks).unwrap();
            assert_eq!(decoded, Vec::from_iter(expected), "seed {seed}: {kind:?}");
        }
    }
}

#[test]
fn damage_gives_an_error_or_a_valid_array() {
    let (mut errors, mut trials) = (0, 0);
    for (seed, kind) in (0..130).zip(kinds().iter().cycle()) {
        let rng = &mut StdRng::seed_from_u64(seed);
        let file = random_file(rng, kind, 300);
        let metadata = metadata_of(&file);
        let chunk = metadata.row_group(0).column(0);
        // The crate decodes these, and its panics are caught a level up.
        let is_ours = chunk.encodings().all(|encoding| {
            matches!(
                encoding,
                Encoding::PLAIN | Encoding::RLE | Encoding::RLE_DICTIONARY
            )
        });
        let (start, len) = chunk.byte_range();
        for _ in 0..if is_ours { 100 } else { 0 } {
            let mut damaged = file.to_vec();
            for _ in 0..rng.random_range(1..4) {
                damaged[rng.random_range(start..start + len) as usize] = rng.random();
            }
            let read = || read(rng, &damaged.into(), &metadata, kind, &[RowMask::all(300)]);
            let outcome = catch_unwind(AssertUnwindSafe(read));
            assert!(outcome.is_ok(), "seed {seed}: {kind:?}");
            errors += usize::from(outcome.unwrap().is_err());
            trials += 1;
        }
    }
    assert!(
        errors > trials / 4,
        "only {errors} of {trials} were noticed"
    );
}

#[test]
fn codes_of_every_width_are_unpacked_from_any_position() {
    let rng = &mut StdRng::seed_from_u64(0);
    for width in 0..=32 {
        let codes: Vec<_> = (0..504)
            .map(|_| (rng.random::<u64>() >> 32 >> (32 - width)) as u32)
            .collect();
        let mut bytes = vec![0; 1 + 63 * width];
        bytes[0] = 63 << 1 | 1;
        for bit in 0..codes.len() * width {
            bytes[1 + bit / 8] |= ((codes[bit / width] >> (bit % width) & 1) as u8) << (bit % 8);
        }
        let mut run = Hybrid::new(bytes.into(), width as u8).unwrap();
        let mut buffer = CodeBuffer::default();
        for count in [3, 1, 101, 399] {
            run.read_codes(count, &mut buffer).unwrap();
        }
        assert_eq!(
            buffer.checked(Some(usize::MAX)).unwrap(),
            codes,
            "width {width}"
        );
        assert!(run.read_codes(1, &mut buffer).is_err());
    }
}

#[test]
fn snappy_streams_decompress_as_in_the_snap_crate() {
    let mut buffer = BytesMut::new();
    let mut assert_same = |stream: &[u8], seed: u64| {
        let expected = snap::raw::Decoder::new().decompress_vec(stream).ok();
        let len = snappy::decompress(stream, seed.is_multiple_of(2), &mut buffer);
        assert_eq!(
            len.map(|len| buffer[..len].to_vec()),
            expected,
            "seed {seed}"
        );
        len.is_some()
    };
    for seed in 0..200 {
        let rng = &mut StdRng::seed_from_u64(seed);
        // Elements of every kind, as any compressor may choose them.
        let (mut stream, mut len) = (vec![0, 0], 0);
        while len < 12_000 {
            let size = *[1, 2, 3, 4, 5, 6, 7, 8, 11, 16, 17, 59, 64]
                .choose(rng)
                .unwrap();
            let offset = *[1, 2, 7, 8, 9, 16, 63, 64, 300, len.max(1)]
                .choose(rng)
                .unwrap();
            let (size_bits, [low, high]) = ((size as u8 - 1) << 2, (offset as u16).to_le_bytes());
            match rng.random_range(0..6) {
                1 | 2 if offset <= len && (4..12).contains(&size) => {
                    stream.extend([high << 5 | (size as u8 - 4) << 2 | 1, low]);
                }
                1..=3 if offset <= len => stream.extend([size_bits | 2, low, high]),
                4 if offset <= len => stream.extend([size_bits | 3, low, high, 0, 0]),
                _ => {
                    match size {
                        ..60 => stream.push(size_bits),
                        _ => stream.extend([61 << 2, size as u8 - 1, 0]),
                    }
                    stream.extend((0..size).map(|_| rng.random::<u8>()));
                }
            }
            len += size;
        }
        stream[..2].copy_from_slice(&[len as u8 | 0x80, (len >> 7) as u8]);
        assert!(assert_same(&stream, seed));
        for _ in 0..10 {
            let mut damaged = stream.clone();
            damaged[rng.random_range(2..stream.len())] = rng.random();
            assert_same(&damaged, seed);
            assert_same(&stream[..rng.random_range(1..stream.len())], seed);
        }
    }
}
