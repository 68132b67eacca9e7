//! Reads and builds arrays and maps alike: a map is a list of entries.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::DataType;
use sandbar_common::{Result, bail};

use super::{NO_VALUE, chain, is_null, null_among, null_arguments, pick};
use crate::functions::Call;
use crate::types::Type;

/// A column of arrays or of maps.
#[derive(Clone)]
pub struct Lists {
    offsets: OffsetBuffer<i32>,
    /// Added to each offset, for `values` may be a part of the child array, or several of them.
    shift: isize,
    /// A constant has one list, which stands for every row.
    is_constant: bool,
    pub values: ArrayRef,
    pub nulls: Option<NullBuffer>,
}

impl Lists {
    pub fn new(array: &ArrayRef) -> Result<Self> {
        let (offsets, values): (_, ArrayRef) = match array.data_type() {
            DataType::List(_) => {
                let lists = array.as_list::<i32>();
                (lists.offsets().clone(), lists.values().clone())
            }
            DataType::Map(..) => {
                let maps = array.as_map();
                (maps.offsets().clone(), Arc::new(maps.entries().clone()))
            }
            other => bail!(Internal, "Expected an array or a map, found {other}"),
        };
        let (start, end) = (offsets[0] as usize, offsets[array.len()] as usize);
        Ok(Self {
            offsets,
            shift: -(start as isize),
            is_constant: false,
            values: values.slice(start, end - start),
            nulls: array.nulls().cloned(),
        })
    }

    /// An argument. A constant is not repeated for each row.
    pub fn argument(call: &Call, index: usize) -> Result<Self> {
        let Some(constant) = call.constant(index) else {
            return Self::new(&call.array(index)?);
        };
        Ok(Self {
            is_constant: true,
            nulls: constant.is_null().then(|| NullBuffer::new_null(call.rows)),
            ..Self::new(&constant.to_array()?)?
        })
    }

    /// An argument, taken as NULL where any other is.
    pub fn strict(call: &Call, index: usize) -> Result<Self> {
        Ok(Self {
            nulls: null_arguments(call)?,
            ..Self::argument(call, index)?
        })
    }

    /// All the arguments, as positions in one array of values.
    pub fn arguments(call: &Call) -> Result<(Vec<Self>, ArrayRef)> {
        let all = (0..call.args.len()).map(|index| Self::argument(call, index));
        let mut all = all.collect::<Result<Vec<_>>>()?;
        let values = chain(all.iter().map(|lists| &lists.values))?;
        let mut start = 0;
        for lists in &mut all {
            lists.shift += start;
            start += lists.values.len() as isize;
            lists.values = values.clone();
        }
        Ok((all, values))
    }

    pub fn is_constant(&self) -> bool {
        self.is_constant
    }

    /// The positions in `values` of a row's elements. A NULL row has none.
    #[inline]
    pub fn range(&self, row: usize) -> Range<usize> {
        if is_null(&self.nulls, row) {
            return 0..0;
        }
        let row = if self.is_constant { 0 } else { row };
        let position = |row: usize| (self.offsets[row] as isize + self.shift) as usize;
        position(row)..position(row + 1)
    }

    /// [`Lists::range`], as positions to pick.
    #[inline]
    pub fn positions(&self, row: usize) -> Range<u32> {
        let range = self.range(row);
        range.start as u32..range.end as u32
    }

    /// The keys of maps, or the first field of rows.
    pub fn entry_keys(&self) -> &ArrayRef {
        self.values.as_struct().column(0)
    }

    pub fn entry_values(&self) -> &ArrayRef {
        self.values.as_struct().column(1)
    }
}

/// Lists in the making: for each row, the positions of its elements in some array.
pub struct Picked {
    pub offsets: OffsetBuffer<i32>,
    pub positions: Vec<u32>,
    pub nulls: Option<NullBuffer>,
}

impl Picked {
    /// Has `push` add the positions of each row that is not NULL.
    pub fn new(
        rows: usize,
        nulls: Option<NullBuffer>,
        mut push: impl FnMut(usize, &mut Vec<u32>) -> Result<()>,
    ) -> Result<Self> {
        let mut positions = Vec::new();
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        for row in 0..rows {
            if !is_null(&nulls, row) {
                push(row, &mut positions)?;
            }
            offsets.push(Self::offset(positions.len())?);
        }
        Ok(Self {
            offsets: OffsetBuffer::new(offsets.into()),
            positions,
            nulls,
        })
    }

    /// For a function that is NULL where any of its arguments is.
    pub fn of_call(
        call: &Call,
        push: impl FnMut(usize, &mut Vec<u32>) -> Result<()>,
    ) -> Result<Self> {
        Self::new(call.rows, null_arguments(call)?, push)
    }

    /// Every element of the lists.
    pub fn all(lists: &Lists, rows: usize) -> Result<Self> {
        Self::new(rows, lists.nulls.clone(), |row, out| {
            out.extend(lists.positions(row));
            Ok(())
        })
    }

    pub fn offset(elements: usize) -> Result<i32> {
        match i32::try_from(elements) {
            Ok(offset) => Ok(offset),
            Err(_) => bail!(
                ExceededFunctionMemoryLimit,
                "The arrays or maps of one batch of rows have over 2^31 elements"
            ),
        }
    }

    pub fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Where a row is in `positions`.
    pub fn range(&self, row: usize) -> Range<usize> {
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }

    /// The row of each element.
    pub fn row_numbers(&self) -> Vec<u32> {
        let rows = self.offsets.lengths().enumerate();
        rows.flat_map(|(row, length)| std::iter::repeat_n(row as u32, length))
            .collect()
    }

    pub fn elements(&self, source: &ArrayRef) -> Result<ArrayRef> {
        let is_whole = self.positions.iter().copied().eq(0..source.len() as u32);
        match is_whole {
            true => Ok(source.clone()),
            false => pick(source, &self.positions),
        }
    }

    /// Arrays or maps of the elements picked from `source`.
    pub fn take(&self, ty: &Type, source: &ArrayRef) -> Result<ArrayRef> {
        self.wrap(ty, self.elements(source)?)
    }

    /// Arrays or maps of this shape, around one element for each position.
    pub fn wrap(&self, ty: &Type, elements: ArrayRef) -> Result<ArrayRef> {
        Self::assemble(ty, self.offsets.clone(), elements, self.nulls.clone())
    }

    pub fn assemble(
        ty: &Type,
        offsets: OffsetBuffer<i32>,
        elements: ArrayRef,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        Ok(match ty.arrow() {
            DataType::List(item) => Arc::new(ListArray::try_new(item, offsets, elements, nulls)?),
            DataType::Map(entry, sorted) => {
                let entries = elements.as_struct().clone();
                Arc::new(MapArray::try_new(entry, offsets, entries, nulls, sorted)?)
            }
            _ => bail!(Internal, "Expected an array or a map, found {ty}"),
        })
    }
}

/// The elements of a map, or of an array of rows, from their fields.
pub fn entries(ty: &Type, columns: Vec<ArrayRef>) -> Result<ArrayRef> {
    if let DataType::List(entry) | DataType::Map(entry, _) = ty.arrow()
        && let DataType::Struct(fields) = entry.data_type()
    {
        let rows = StructArray::try_new(fields.clone(), columns, None)?;
        return Ok(Arc::new(rows));
    }
    bail!(Internal, "Expected a map or an array of rows, found {ty}")
}

/// The elements of the first `count` arguments side by side, with NULLs after the short arrays.
pub fn zipped(call: &Call, count: usize) -> Result<(Picked, Vec<ArrayRef>)> {
    let arrays = (0..count).map(|index| Lists::argument(call, index));
    let arrays = arrays.collect::<Result<Vec<_>>>()?;
    let shape = Picked::new(call.rows, null_among(call, 0..count)?, |row, out| {
        let longest = arrays.iter().map(|array| array.range(row).len()).max();
        out.extend(0..longest.unwrap_or_default() as u32);
        Ok(())
    })?;
    let columns = arrays.iter().map(|array| {
        let padded = (0..call.rows).flat_map(|row| {
            let positions = array.positions(row).chain(std::iter::repeat(NO_VALUE));
            positions.take(shape.range(row).len())
        });
        pick(&array.values, &padded.collect::<Vec<_>>())
    });
    let columns = columns.collect::<Result<_>>()?;
    Ok((shape, columns))
}
