//! The arguments of the functions that read files.

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use encoding_rs::{Encoding, UTF_8};
use sandbar_common::{Result, bail, error};
use sandbar_sql_ext::Invocation;
use sandbar_sql_ext::loading::parse_columns;

use super::text::Compression;
use super::values::{Numbers, check_date_format};
use crate::run::Request;
use crate::run::arguments::texts;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Csv,
    Json,
    Parquet,
}

impl Kind {
    pub fn of_function(name: &str) -> Option<Self> {
        let all = [Self::Csv, Self::Json, Self::Parquet];
        all.into_iter().find(|kind| kind.function() == name)
    }

    pub(super) fn function(self) -> &'static str {
        match self {
            Self::Csv => "read_csv",
            Self::Json => "read_json",
            Self::Parquet => "read_parquet",
        }
    }

    fn arguments(self) -> &'static str {
        match self {
            Self::Csv => {
                "path, types, header, delimiter, quote, escape, skip, null_string, date_format, \
                 decimal_separator, null_padding, union_by_name, sample_all, encoding, compression"
            }
            Self::Json => "path, types, date_format, sample_all, encoding, compression",
            Self::Parquet => "path, types, union_by_name",
        }
    }
}

/// `None` leaves it to the files.
#[derive(Default)]
pub(super) struct Options {
    pub paths: Vec<String>,
    pub types: Vec<Field>,
    pub header: Option<bool>,
    pub delimiter: Option<u8>,
    /// The inner `None` is no quoting at all.
    pub quote: Option<Option<u8>>,
    pub escape: Option<u8>,
    pub skip: Option<u64>,
    pub null_string: String,
    pub null_padding: bool,
    pub date_format: Option<String>,
    pub numbers: Option<Numbers>,
    pub union_by_name: bool,
    pub sample_all: bool,
    encoding: Option<&'static Encoding>,
    pub compression: Option<Compression>,
}

impl Request {
    pub(super) fn file_options(&self, kind: Kind, call: &Invocation) -> Result<Options> {
        let (function, known) = (kind.function(), kind.arguments());
        let (mut options, mut given) = (Options::default(), Vec::new());
        for (position, argument) in call.arguments.iter().enumerate() {
            let name = match &argument.name {
                Some(name) => name.as_str(),
                None if position == 0 => "path",
                None => bail!(
                    InvalidFunctionArgument,
                    "After the path, the arguments of {function} have names, as in types => '..'"
                ),
            };
            if !known.split(", ").any(|known| known == name) {
                bail!(
                    InvalidFunctionArgument,
                    "Unknown argument '{name}' in the call of {function}({known})"
                );
            }
            if given.contains(&name) {
                bail!(InvalidFunctionArgument, "Duplicate argument '{name}'");
            }
            given.push(name);
            let Some(value) = self.evaluate(&argument.value)? else {
                bail!(
                    NotSupported,
                    "Argument '{name}' decides the columns, so it cannot be a parameter"
                );
            };
            options.set(name, &value)?;
        }
        if options.paths.is_empty() {
            bail!(InvalidFunctionArgument, "{function} needs a path");
        }
        if options.delimiter.is_some() && options.delimiter == options.quote() {
            bail!(
                InvalidFunctionArgument,
                "The delimiter cannot also be the quote"
            );
        }
        Ok(options)
    }
}

impl Options {
    pub fn encoding(&self) -> &'static Encoding {
        self.encoding.unwrap_or(UTF_8)
    }

    pub fn quote(&self) -> Option<u8> {
        self.quote.unwrap_or(Some(b'"'))
    }

    fn set(&mut self, name: &str, value: &ScalarValue) -> Result<()> {
        let invalid = |wanted: &str| {
            error!(
                InvalidFunctionArgument,
                "Argument '{name}' must be {wanted}"
            )
        };
        let text = || {
            value
                .try_as_str()
                .flatten()
                .ok_or_else(|| invalid("a string"))
        };
        let flag = || match value {
            ScalarValue::Boolean(Some(flag)) => Ok(*flag),
            _ => Err(invalid("true or false")),
        };
        let character = || match text()?.as_bytes() {
            b"\\t" => Ok(b'\t'),
            [byte] if !matches!(byte, b'\n' | b'\r') => Ok(*byte),
            _ => Err(invalid("one ASCII character, or '\\t' for a tab")),
        };
        match name {
            "path" => {
                let paths = match value {
                    ScalarValue::List(list) if list.is_valid(0) => texts(&list.value(0)),
                    _ => text().ok().map(|path| vec![path.to_owned()]),
                };
                let paths = paths.filter(|paths| paths.iter().all(|path| !path.is_empty()));
                self.paths = paths.ok_or_else(|| invalid("a path, or an array of paths"))?;
            }
            "types" => {
                let columns = parse_columns(text()?);
                self.types = columns.map_err(|error| {
                    error.context("In types, which is written as 'zip varchar, day date'")
                })?;
            }
            "header" => self.header = Some(flag()?),
            "delimiter" => self.delimiter = Some(character()?),
            "quote" if text()?.is_empty() => self.quote = Some(None),
            "quote" => self.quote = Some(Some(character()?)),
            "escape" => self.escape = Some(character()?),
            "skip" => {
                let lines = value.to_string().parse().ok();
                let lines = lines.filter(|_| value.data_type().is_integer());
                self.skip = Some(lines.ok_or_else(|| invalid("a number of lines"))?);
            }
            "null_string" => self.null_string = text()?.to_owned(),
            "null_padding" => self.null_padding = flag()?,
            "date_format" => {
                check_date_format(text()?)?;
                self.date_format = Some(text()?.to_owned());
            }
            "decimal_separator" => {
                self.numbers = Some(match text()? {
                    "." => Numbers::Point,
                    "," => Numbers::Comma,
                    _ => return Err(invalid("'.' or ','")),
                });
            }
            "union_by_name" => self.union_by_name = flag()?,
            "sample_all" => self.sample_all = flag()?,
            "encoding" => {
                let known = Encoding::for_label_no_replacement(text()?.as_bytes());
                let wanted = "the name of an encoding, such as 'windows-1252' or 'utf-16le'";
                self.encoding = Some(known.ok_or_else(|| invalid(wanted))?);
            }
            _ => {
                let known = Compression::named(text()?);
                let wanted = "'none', 'gzip', 'bzip2', 'xz' or 'zstd'";
                self.compression = Some(known.ok_or_else(|| invalid(wanted))?);
            }
        }
        Ok(())
    }
}
