//! Finds a file's delimiter, header and first row, or says why it cannot be sure of them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use sandbar_common::{Result, error};

use super::records::{Dialect, Records, is_blank};
use crate::files::column_names;
use crate::files::options::Options;
use crate::files::text::{Chunk, Fault};
use crate::files::values::{Guess, shown};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const EXAMINED_ROWS: usize = 200;
const MAX_TITLE_ROWS: usize = 20;
const MAX_COLUMNS: usize = 10_000;

pub(super) struct Layout {
    pub dialect: Dialect,
    pub names: Vec<String>,
    /// Where the first row of data starts.
    pub start: usize,
    /// The names as they are written, if they are.
    header: Vec<String>,
}

impl Layout {
    /// Files that were put end to end repeat their header, and its byte order mark.
    pub fn is_header(&self, row: &[Cow<str>]) -> bool {
        let mut pairs = self.header.iter().zip(row);
        (2..=row.len()).contains(&self.header.len())
            && pairs.all(|(name, field)| name == field.trim_start_matches('\u{feff}'))
    }
}

struct Row<'a> {
    start: usize,
    end: usize,
    fields: Vec<Cow<'a, str>>,
}

impl Row<'_> {
    /// The number of fields, less the blank ones at the end.
    fn width(&self) -> usize {
        let last = self.fields.iter().rposition(|field| !is_blank(field));
        last.map_or(0, |last| last + 1)
    }
}

/// From the first lines of a file. `None` if they are all blank.
pub(super) fn find(head: &Chunk, options: &Options) -> Result<Option<Layout>> {
    let unsure = |offset, problem: String| head.error(Fault { offset, problem });
    if let Some(offset) = head.text.find('\0').filter(|offset| *offset < 2) {
        let problem = "the text has NUL characters. If it is UTF-16, pass encoding => 'utf-16le'";
        return Err(unsure(offset, problem.into()));
    }
    let dialect = dialect(head, options)?;
    let (rows, fault) = first_rows(&head.text, dialect);
    if rows.is_empty() {
        return fault.map_or(Ok(None), |fault| Err(head.error(fault)));
    }
    let titles = match options.skip {
        Some(_) => 0,
        None => title_rows(head, &rows, options)?,
    };
    let (first, below) = (&rows[titles], &rows[titles + 1..]);
    // A delimiter at the end of every line makes no column.
    let widest = rows[titles..].iter().map(Row::width).max().unwrap_or(0);
    let width = first.fields.len().min(widest);
    if width > MAX_COLUMNS {
        let problem = format!("a file can have {MAX_COLUMNS} columns, and this has {width}");
        return Err(unsure(first.start, problem));
    }
    if options.header.is_none()
        && let Some(value) = value_among(first, below, options)
    {
        let problem = format!(
            "'{}' looks like a value, and not a column's name. Pass header => false if the file \
             has no header, and header => true if it has",
            shown(value)
        );
        return Err(unsure(first.start, problem));
    }
    let mut header = Vec::new();
    let (names, start) = match options.header {
        Some(false) => (column_names(vec![""; first.fields.len()]), first.start),
        _ => {
            header.extend(first.fields[..width].iter().map(Cow::to_string));
            (column_names(header.iter().map(String::as_str)), first.end)
        }
    };
    Ok(Some(Layout {
        dialect,
        names,
        start,
        header,
    }))
}

/// The rows that are not blank, up to the first that cannot be read.
fn first_rows(text: &str, dialect: Dialect) -> (Vec<Row<'_>>, Option<Fault>) {
    let (mut records, mut rows) = (Records::new(text, dialect), Vec::new());
    while rows.len() < EXAMINED_ROWS {
        let (start, mut fields) = (records.offset, Vec::new());
        match records.next(&mut fields) {
            Ok(true) => {}
            Ok(false) => break,
            Err(fault) => return (rows, Some(fault)),
        }
        let end = records.offset;
        rows.extend(Some(Row { start, end, fields }).filter(|row| row.width() > 0));
    }
    (rows, None)
}

/// The delimiter is the one that gives the most rows the same number of fields.
fn dialect(head: &Chunk, options: &Options) -> Result<Dialect> {
    let with = |delimiter| Dialect {
        delimiter,
        quote: options.quote(),
        escape: options.escape,
    };
    if let Some(delimiter) = options.delimiter {
        return Ok(with(delimiter));
    }
    let agreeing = DELIMITERS.map(|delimiter| {
        let (length, rows) = usual_length(&first_rows(&head.text, with(delimiter)).0);
        if length > 1 { rows } else { 0 }
    });
    let most = agreeing.into_iter().max().filter(|rows| *rows > 0);
    let candidates = DELIMITERS.into_iter().zip(agreeing);
    let mut best = candidates.filter(|(_, rows)| Some(*rows) == most);
    match (best.next(), best.next()) {
        (Some((first, _)), Some((second, _))) => {
            let (first, second) = (first.escape_ascii(), second.escape_ascii());
            Err(error!(
                BadFile,
                "{}: the fields may be separated by '{first}' or by '{second}'. Pass delimiter \
                 => '{first}' or '{second}'",
                head.place(0)
            ))
        }
        (best, _) => Ok(with(best.map_or(b',', |(delimiter, _)| delimiter))),
    }
}

/// The number of fields that most rows have, and how many have it.
fn usual_length(rows: &[Row]) -> (usize, usize) {
    let mut by_length = BTreeMap::new();
    for row in rows {
        *by_length.entry(row.fields.len()).or_insert(0) += 1;
    }
    let usual = by_length.into_iter().max_by_key(|(_, rows)| *rows);
    usual.unwrap_or_default()
}

/// How many narrower rows come before the header.
fn title_rows(head: &Chunk, rows: &[Row], options: &Options) -> Result<usize> {
    let (usual, _) = usual_length(rows);
    let full = usual.min(rows.iter().map(Row::width).max().unwrap_or(0));
    let titles = rows.iter().take_while(|row| row.width() < full).count();
    let is_padded = rows[0].fields.len() >= usual;
    if !(1..=MAX_TITLE_ROWS).contains(&titles) || (is_padded && options.header == Some(false)) {
        return Ok(0);
    }
    let (header, below) = (&rows[titles], &rows[titles + 1..]);
    // Excel's note of the delimiter.
    let is_note = titles == 1 && rows[0].fields[0].starts_with("sep=");
    // R leaves the first name out of a header.
    let may_be_header = |row: &Row| row.width() > 1 && row.width() + 1 == full;
    let is_name = |field: &Cow<str>| !is_typed([field], options);
    let heads_values =
        |(at, field): (usize, &Cow<str>)| !is_blank(field) && is_typed(column(below, at), options);
    let is_evident = options.header != Some(false)
        && !rows[..titles].iter().any(may_be_header)
        && header.fields.iter().all(is_name)
        && header.fields.iter().enumerate().any(heads_values);
    if is_note || is_evident {
        return Ok(titles);
    }
    let (offset, lines) = (header.start, head.line(header.start) - 1);
    let problem = format!(
        "there are {full} fields, and fewer in the lines before. If those are a title, pass skip \
         => {lines}, and otherwise skip => 0"
    );
    Err(head.error(Fault { offset, problem }))
}

/// A field of the first row that is a number, a date or a boolean like those below it.
fn value_among<'a>(first: &'a Row, below: &[Row], options: &Options) -> Option<&'a str> {
    let mut fields = first.fields.iter().enumerate();
    let found = fields.find(|(at, field)| {
        let all = column(below, *at).chain([*field]);
        is_typed([*field], options) && is_typed(all, options)
    });
    found.map(|(_, field)| field.as_ref())
}

fn column<'a>(rows: &'a [Row<'a>], at: usize) -> impl Iterator<Item = &'a Cow<'a, str>> {
    rows.iter().filter_map(move |row| row.fields.get(at))
}

fn is_typed<'a>(fields: impl IntoIterator<Item = &'a Cow<'a, str>>, options: &Options) -> bool {
    let mut guess = Guess::default();
    for field in fields.into_iter().filter(|it| **it != options.null_string) {
        guess.observe(field, options.date_format.as_deref());
    }
    guess.is_typed()
}
