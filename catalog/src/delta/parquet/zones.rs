//! The statistics of row groups and pages.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, UInt64Array};
use arrow::datatypes::{DataType, Field, FieldRef};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{ColumnOrder, Type as PhysicalType};
use sandbar_columnar::Zones;

use super::conform::conform;
use super::footer::Footer;
use crate::delta::schema::{Column, LeafPath};

/// A leaf of the file whose statistics can be trusted.
struct Leaf<'a> {
    index: usize,
    /// The type in which to read its bounds.
    stored: Field,
    column: &'a Column,
}

impl Footer {
    /// A zone for each row group.
    pub(in crate::delta) fn row_group_zones(&self, path: &LeafPath) -> Option<Zones> {
        let leaf = self.leaf(path)?;
        let (converter, groups) = (self.converter(&leaf)?, self.metadata.row_groups());
        let rows = groups.iter().map(|group| group.num_rows().try_into().ok());
        self.zones(
            &leaf,
            converter.row_group_mins(groups).ok()?,
            converter.row_group_maxes(groups).ok()?,
            converter.row_group_null_counts(groups).ok()?,
            rows.collect(),
        )
    }

    /// A zone for each page of a row group, and the rows of the group that each page holds.
    pub(in crate::delta) fn page_zones(
        &self,
        row_group: usize,
        path: &LeafPath,
    ) -> Option<(Zones, Vec<Range<u64>>)> {
        let leaf = self.leaf(path)?;
        let (bounds, offsets) = (self.metadata.column_index()?, self.metadata.offset_index()?);
        let pages = self.page_locations(row_group, leaf.index)?;
        let rows = self.rows(row_group);
        let starts = pages.iter().map(|page| page.first_row_index as u64);
        let ends = starts.clone().skip(1).chain([rows.end - rows.start]);
        let pages: Vec<_> = starts.zip(ends).map(|(start, end)| start..end).collect();
        let (converter, group) = (self.converter(&leaf)?, [row_group]);
        let zones = self.zones(
            &leaf,
            converter.data_page_mins(bounds, offsets, &group).ok()?,
            converter.data_page_maxes(bounds, offsets, &group).ok()?,
            converter
                .data_page_null_counts(bounds, offsets, &group)
                .ok()?,
            pages
                .iter()
                .map(|page| Some(page.end - page.start))
                .collect(),
        );
        Some((zones?, pages))
    }

    fn zones(
        &self,
        leaf: &Leaf,
        min: ArrayRef,
        max: ArrayRef,
        nulls: UInt64Array,
        rows: Vec<Option<u64>>,
    ) -> Option<Zones> {
        if [min.len(), max.len(), nulls.len()] != [rows.len(); 3] {
            return None;
        }
        // Every conversion of values keeps their order, so it suits their bounds too.
        let convert = |bounds: ArrayRef| match Zones::bound_type(leaf.column.data_type()) {
            DataType::Binary => (*bounds.data_type() == DataType::Binary).then_some(bounds),
            _ => conform(&bounds, leaf.column, &self.calendars).ok(),
        };
        let nulls: Vec<_> = nulls.iter().collect();
        Zones::from_statistics(convert(min)?, convert(max)?, &nulls, &rows).ok()
    }

    fn converter<'a>(&'a self, leaf: &'a Leaf) -> Option<StatisticsConverter<'a>> {
        let schema = self.metadata.file_metadata().schema_descr();
        let converter = StatisticsConverter::from_column_index(leaf.index, &leaf.stored, schema);
        Some(converter.ok()?.with_missing_null_counts_as_zero(false))
    }

    fn leaf<'a>(&self, path: &'a LeafPath) -> Option<Leaf<'a>> {
        let root = path.first()?.position_in(&self.fields)?;
        let (mut index, mut field) = (self.first_leaf(root), &self.fields[root]);
        for child in &path[1..] {
            let DataType::Struct(children) = field.data_type() else {
                return None;
            };
            let position = child.position_in(children)?;
            index += children[..position].iter().map(leaf_count).sum::<usize>();
            field = &children[position];
        }
        let file = self.metadata.file_metadata();
        let is_ordered = match file.schema_descr().columns().get(index)?.physical_type() {
            PhysicalType::INT96 => false,
            // Writers that declare no order compared bytes as if they were signed.
            PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY => {
                matches!(file.column_order(index), ColumnOrder::TYPE_DEFINED_ORDER(_))
            }
            _ => true,
        };
        let stored = Field::new("", Zones::bound_type(field.data_type()).clone(), true);
        (is_ordered && !field.data_type().is_nested()).then_some(Leaf {
            index,
            stored,
            column: path.last()?,
        })
    }
}

fn leaf_count(field: &FieldRef) -> usize {
    match field.data_type() {
        DataType::Struct(fields) => fields.iter().map(leaf_count).sum(),
        DataType::List(inner) | DataType::Map(inner, _) => leaf_count(inner),
        _ => 1,
    }
}
