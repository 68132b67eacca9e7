//! Aligned columns for people to read. Widths come from the first rows, and grow as needed.

use std::iter::repeat_n;
use std::mem;

use arrow::datatypes::Fields;
use unicode_width::UnicodeWidthStr;

use crate::text::Column;

/// How many rows are held back, to be measured together.
const PAGE_ROWS: usize = 1000;

/// A longer value is printed whole, but does not make the other rows as wide.
const MAX_WIDTH: usize = 120;

pub struct Table {
    /// `None` once printed.
    header: Option<Vec<String>>,
    is_number: Vec<bool>,
    widths: Vec<usize>,
    page: Vec<Vec<String>>,
    rows: usize,
}

impl Table {
    pub fn new(fields: &Fields) -> Self {
        let header: Vec<_> = fields.iter().map(|field| printable(field.name())).collect();
        Self {
            is_number: fields
                .iter()
                .map(|field| field.data_type().is_numeric())
                .collect(),
            widths: header.iter().map(|name| width(name)).collect(),
            header: Some(header),
            page: Vec::new(),
            rows: 0,
        }
    }

    /// Returns the rows held so far, if they make a page.
    pub fn add(&mut self, columns: &[Column], rows: usize) -> Vec<u8> {
        for row in 0..rows {
            let cells: Vec<_> = columns.iter().map(|column| cell(column, row)).collect();
            for (widest, cell) in self.widths.iter_mut().zip(&cells) {
                *widest = width(cell).max(*widest);
            }
            self.page.push(cells);
        }
        self.rows += rows;
        if self.page.len() >= PAGE_ROWS {
            self.take_page().into_bytes()
        } else {
            Vec::new()
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        let plural = if self.rows == 1 { "" } else { "s" };
        format!("{}({} row{plural})\n", self.take_page(), self.rows).into_bytes()
    }

    pub fn take_page(&mut self) -> String {
        let mut out = String::new();
        if let Some(header) = self.header.take() {
            self.write_row(&header, &mut out);
            let rules: Vec<_> = self
                .widths
                .iter()
                .map(|width| "-".repeat(width + 2))
                .collect();
            out.extend([rules.join("+").as_str(), "\n"]);
        }
        for cells in mem::take(&mut self.page) {
            self.write_row(&cells, &mut out);
        }
        out
    }

    /// A row takes as many lines as its tallest cell.
    fn write_row(&self, cells: &[String], out: &mut String) {
        let height = cells.iter().map(|cell| cell.split('\n').count()).max();
        let mut lines: Vec<_> = cells.iter().map(|cell| cell.split('\n')).collect();
        for _ in 0..height.unwrap_or(0) {
            for (column, lines) in lines.iter_mut().enumerate() {
                let line = lines.next().unwrap_or_default();
                let padding = self.widths[column].saturating_sub(line.width());
                let (before, after) = match (self.is_number[column], column + 1 == cells.len()) {
                    (true, _) => (padding, 0),
                    (false, true) => (0, 0),
                    (false, false) => (0, padding),
                };
                out.push_str(if column == 0 { " " } else { " | " });
                out.extend(
                    repeat_n(' ', before)
                        .chain(line.chars())
                        .chain(repeat_n(' ', after)),
                );
            }
            out.push('\n');
        }
    }
}

fn cell(column: &Column, row: usize) -> String {
    if column.is_null(row) {
        return "NULL".to_owned();
    }
    let mut text = Vec::new();
    column.write(row, &mut text);
    printable(&String::from_utf8_lossy(&text))
}

/// Control characters in the data must not reach the terminal as commands.
fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && character != '\n' {
            printable.extend(character.escape_default());
        } else {
            printable.push(character);
        }
    }
    printable
}

fn width(cell: &str) -> usize {
    cell.split('\n')
        .map(UnicodeWidthStr::width)
        .max()
        .unwrap_or(0)
        .min(MAX_WIDTH)
}
