//! Sorts the members of objects into columns, by their keys.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::datatypes::Fields;
use sandbar_common::error;

use super::column::{Column, Pass, bad_escape, repeated};
use super::records::{Member, read_members};
use super::shape::Keys;
use crate::files::values::{Misfit, shown};

/// The value of a key that an object lacks. Only its address tells it from a given `null`.
static ABSENT: &str = "null";

/// The fields of objects.
pub(super) struct Row {
    pub columns: Vec<Column>,
    pub keys: Keys,
    unknown: UnknownKeys,
}

/// What a key means that is none of the fields.
#[derive(Clone, Copy)]
pub(super) enum UnknownKeys {
    Unsampled,
    Undeclared,
    /// It is no error, and the [`Pass`] learns of it.
    Noted,
}

/// For each column, its value in each object.
pub(super) struct Cells<'r, 'a> {
    row: &'r Row,
    pub columns: Vec<Vec<&'a str>>,
    /// The key that last stood at each place in an object, and its column. Most objects give
    /// their keys in one order.
    places: Vec<(Cow<'a, str>, Option<usize>)>,
}

impl Row {
    pub fn new(columns: Vec<Column>, unknown: UnknownKeys) -> Self {
        Self {
            keys: Keys::new(columns.iter().map(|column| column.field.name().as_str())),
            columns,
            unknown,
        }
    }

    pub fn fields(&self) -> Fields {
        let fields = self.columns.iter();
        fields.map(|column| Arc::clone(&column.field)).collect()
    }

    pub fn cells<'a>(&self, objects: usize) -> Cells<'_, 'a> {
        Cells {
            row: self,
            columns: vec![vec![ABSENT; objects]; self.columns.len()],
            places: Vec::new(),
        }
    }

    /// For each column, its value in each object. Each of them is valid JSON.
    pub fn members<'a>(
        &self,
        objects: &[&'a str],
        pass: &Pass,
        not_an_object: impl Fn(usize, &str) -> Misfit,
    ) -> Result<Vec<Vec<&'a str>>, Misfit> {
        let (mut cells, mut members) = (self.cells(objects.len()), Vec::new());
        for (row, json) in objects.iter().enumerate() {
            match json.as_bytes().first() {
                Some(b'n') => continue,
                Some(b'{') => {
                    read_members(json, &mut members).map_err(|_| bad_escape(row, json))?
                }
                _ => return Err(not_an_object(row, json)),
            }
            cells.fill(row, &members, pass)?;
        }
        Ok(cells.columns)
    }

    fn meet_unknown(&self, row: usize, (key, value): &Member, pass: &Pass) -> Result<(), Misfit> {
        let why = match self.unknown {
            UnknownKeys::Unsampled => {
                "is not in the first rows, which gave the columns. Pass sample_all => true"
            }
            UnknownKeys::Undeclared => "is no field of the declared row",
            UnknownKeys::Noted => {
                pass.has_unknown_keys.update(|has| has || *value != "null");
                return Ok(());
            }
        };
        let cause = error!(BadFile, "Key '{}' {why}", shown(key));
        Err(Misfit { row, cause })
    }
}

impl<'a> Cells<'_, 'a> {
    pub fn fill(&mut self, row: usize, members: &[Member<'a>], pass: &Pass) -> Result<(), Misfit> {
        for (at, member @ (key, value)) in members.iter().enumerate() {
            let Some(column) = self.column_of(at, key) else {
                self.row.meet_unknown(row, member, pass)?;
                continue;
            };
            if !is_absent(std::mem::replace(&mut self.columns[column][row], value)) {
                return Err(repeated(row, key));
            }
        }
        Ok(())
    }

    pub fn clear(&mut self, row: usize) {
        self.columns.iter_mut().for_each(|it| it[row] = ABSENT);
    }

    #[expect(clippy::ptr_arg, reason = "a borrowed key is kept without a copy")]
    fn column_of(&mut self, at: usize, key: &Cow<'a, str>) -> Option<usize> {
        if let Some((known, column)) = self.places.get(at)
            && is_same(known.as_bytes(), key.as_bytes())
        {
            return *column;
        }
        let column = self.row.keys.position(key);
        match self.places.get_mut(at) {
            Some(place) => *place = (key.clone(), column),
            None => self.places.push((key.clone(), column)),
        }
        column
    }
}

/// Keys are too short to repay a call of `memcmp`.
#[inline(always)]
fn is_same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b)
}

pub(super) fn is_absent(value: &str) -> bool {
    std::ptr::eq(value, ABSENT)
}
