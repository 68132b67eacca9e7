//! The frames whose ends follow from a row's place alone.

use std::ops::Range;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};

use super::layout::Place;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Edge {
    Partition,
    Peers,
    /// So many rows after the current one.
    Rows(isize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Frame {
    pub first: Edge,
    pub last: Edge,
}

impl Frame {
    pub const WHOLE: Self = Self {
        first: Edge::Partition,
        last: Edge::Partition,
    };

    /// `None` if an end is a distance in values or in groups of peers.
    pub fn new(frame: &WindowFrame) -> Option<Self> {
        let counts_rows = frame.units == WindowFrameUnits::Rows;
        let rows = |offset: &ScalarValue| match offset {
            ScalarValue::UInt64(Some(rows)) if counts_rows => i32::try_from(*rows).ok(),
            _ => None,
        };
        let edge = |bound: &WindowFrameBound| match bound {
            _ if bound.is_unbounded() => Some(Edge::Partition),
            WindowFrameBound::CurrentRow if counts_rows => Some(Edge::Rows(0)),
            WindowFrameBound::CurrentRow => Some(Edge::Peers),
            WindowFrameBound::Preceding(offset) => Some(Edge::Rows(-rows(offset)? as isize)),
            WindowFrameBound::Following(offset) => Some(Edge::Rows(rows(offset)? as isize)),
        };
        Some(Self {
            first: edge(&frame.start_bound)?,
            last: edge(&frame.end_bound)?,
        })
    }

    /// The frame of one row, which is `offset` rows after the current one.
    pub fn at(offset: isize) -> Self {
        Self {
            first: Edge::Rows(offset),
            last: Edge::Rows(offset),
        }
    }

    /// If there are none, the range may end before it starts.
    #[inline]
    pub fn rows(&self, place: &Place) -> Range<usize> {
        let partition = &place.partition;
        let start = match self.first {
            Edge::Partition => partition.start,
            Edge::Peers => place.peers.start,
            Edge::Rows(offset) => place.row.saturating_add_signed(offset).max(partition.start),
        };
        let end = match self.last {
            Edge::Partition => partition.end,
            Edge::Peers => place.peers.end,
            Edge::Rows(offset) => (place.row + 1)
                .saturating_add_signed(offset)
                .min(partition.end),
        };
        start..end
    }
}
