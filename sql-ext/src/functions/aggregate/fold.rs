//! Aggregates with a small state, and the accumulators that run them.

use std::fmt::Debug;
use std::ops::Deref;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::common::{self, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use sandbar_common::Result;

use super::Partial;
use super::collected::admitted;
use crate::functions::kernel::any_null;
use crate::functions::nested::is_null;

/// An aggregate that does not depend on the order of its rows, and is NULL for no rows.
pub trait Fold: Clone + Debug + Send + Sync + 'static {
    type Input: Copy + Debug + Send + Sync;
    type State: Partial;

    /// Whether a row with a NULL argument counts.
    const SEES_NULLS: bool = false;

    fn empty(&self) -> Self::State;

    /// One input for each row.
    fn inputs(&self, arguments: &[ArrayRef]) -> Result<impl Deref<Target = [Self::Input]>>;

    fn add(&self, state: &mut Self::State, input: Self::Input) -> Result<()>;

    fn merge(&self, state: &mut Self::State, other: &Self::State) -> Result<()>;

    /// The state of each group for these inputs alone, where that is quicker than adding each.
    fn subtotals(
        &self,
        _inputs: &[Self::Input],
        _groups: &[usize],
        _group_count: usize,
    ) -> Option<Vec<Self::State>> {
        None
    }

    /// `nulls` marks the groups that had no rows.
    fn finish(&self, states: Vec<Self::State>, nulls: Option<NullBuffer>) -> Result<ArrayRef>;
}

/// The rows that count.
fn counted<F: Fold>(arguments: &[ArrayRef], filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    admitted(
        any_null(if F::SEES_NULLS { &[] } else { arguments }),
        filter,
    )
}

/// A state for each group.
pub(super) struct Groups<F: Fold> {
    fold: F,
    states: Vec<F::State>,
    /// Which groups have had a row. It is kept only once a row has been left out.
    seen: Option<Vec<bool>>,
    heap_size: usize,
}

impl<F: Fold> Groups<F> {
    pub fn new(fold: F) -> Self {
        Self {
            fold,
            states: Vec::new(),
            seen: None,
            heap_size: 0,
        }
    }

    #[inline]
    fn apply<T>(
        &mut self,
        values: &[T],
        counted: Option<NullBuffer>,
        groups: &[usize],
        group_count: usize,
        step: impl Fn(&F, &mut F::State, &T) -> Result<()>,
    ) -> Result<()> {
        if counted.is_some() {
            let known = self.states.len();
            self.seen.get_or_insert_with(|| vec![true; known]);
        }
        self.states.resize(group_count, self.fold.empty());
        let (fold, states) = (&self.fold, self.states.as_mut_slice());
        let mut heap_size = self.heap_size;
        let mut apply = |group: usize, value: &T| -> Result<()> {
            let state = &mut states[group];
            heap_size = heap_size.wrapping_sub(state.heap_size());
            step(fold, state, value)?;
            heap_size = heap_size.wrapping_add(state.heap_size());
            Ok(())
        };
        if let Some(seen) = &mut self.seen {
            seen.resize(group_count, false);
            let counted = counted.unwrap_or_else(|| NullBuffer::new_valid(groups.len()));
            for row in counted.valid_indices() {
                seen[groups[row]] = true;
                apply(groups[row], &values[row])?;
            }
        } else {
            for (group, value) in groups.iter().zip(values) {
                apply(*group, value)?;
            }
        }
        self.heap_size = heap_size;
        Ok(())
    }

    fn emit(&mut self, emit_to: EmitTo) -> (Vec<F::State>, Option<NullBuffer>) {
        let states = emit_to.take_needed(&mut self.states);
        let freed = states.iter().map(Partial::heap_size).sum();
        self.heap_size = self.heap_size.saturating_sub(freed);
        let seen = self.seen.as_mut().map(|seen| emit_to.take_needed(seen));
        (states, seen.map(NullBuffer::from))
    }

    /// Folds all rows at once, where some groups may have none.
    pub fn run(
        fold: F,
        arguments: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<ArrayRef> {
        let mut all = Self::new(fold);
        all.seen = Some(Vec::new());
        all.update_batch(arguments, groups, None, group_count)?;
        Ok(all.evaluate(EmitTo::All)?)
    }
}

impl<F: Fold> GroupsAccumulator for Groups<F> {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> common::Result<()> {
        let fold = self.fold.clone();
        let inputs = fold.inputs(arguments)?;
        let counted = counted::<F>(arguments, filter);
        if counted.is_none()
            && self.seen.is_none()
            && let Some(subtotals) = fold.subtotals(&inputs, groups, group_count)
        {
            let groups = Vec::from_iter(0..group_count);
            return Ok(self.apply(&subtotals, None, &groups, group_count, F::merge)?);
        }
        let add = |fold: &F, state: &mut F::State, input: &F::Input| fold.add(state, *input);
        Ok(self.apply(&inputs, counted, groups, group_count, add)?)
    }

    fn merge_batch(
        &mut self,
        saved: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> common::Result<()> {
        let states = F::State::load(&saved[0]);
        let counted = admitted(saved[0].nulls().cloned(), None);
        Ok(self.apply(&states, counted, groups, group_count, F::merge)?)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> common::Result<ArrayRef> {
        let (states, nulls) = self.emit(emit_to);
        Ok(self.fold.finish(states, nulls)?)
    }

    fn state(&mut self, emit_to: EmitTo) -> common::Result<Vec<ArrayRef>> {
        let (states, nulls) = self.emit(emit_to);
        Ok(vec![F::State::save(states, nulls)])
    }

    fn convert_to_state(
        &self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> common::Result<Vec<ArrayRef>> {
        let inputs = self.fold.inputs(arguments)?;
        let counted = counted::<F>(arguments, filter);
        let mut states = vec![self.fold.empty(); inputs.len()];
        for (row, (state, input)) in states.iter_mut().zip(inputs.iter()).enumerate() {
            if !is_null(&counted, row) {
                self.fold.add(state, *input)?;
            }
        }
        Ok(vec![F::State::save(states, counted)])
    }

    fn size(&self) -> usize {
        let seen = self.seen.as_ref().map_or(0, Vec::capacity);
        self.states.capacity() * size_of::<F::State>() + seen + self.heap_size
    }
}

/// One state: for an input without groups, or a window frame that only grows.
#[derive(Clone, Debug)]
pub(super) struct Single<F: Fold> {
    fold: F,
    state: Option<F::State>,
}

impl<F: Fold> Single<F> {
    pub fn new(fold: F) -> Self {
        Self { fold, state: None }
    }

    fn add(&mut self, inputs: impl Iterator<Item = F::Input>) -> Result<()> {
        let mut inputs = inputs.peekable();
        if inputs.peek().is_some() {
            // A local state can stay in registers.
            let mut state = self.state.take().unwrap_or_else(|| self.fold.empty());
            inputs.try_for_each(|input| self.fold.add(&mut state, input))?;
            self.state = Some(state);
        }
        Ok(())
    }

    fn merge(&mut self, other: &F::State) -> Result<()> {
        let state = self.state.get_or_insert_with(|| self.fold.empty());
        self.fold.merge(state, other)
    }

    fn as_group(&self) -> (Vec<F::State>, Option<NullBuffer>) {
        match &self.state {
            Some(state) => (vec![state.clone()], None),
            None => (vec![self.fold.empty()], Some(NullBuffer::new_null(1))),
        }
    }
}

impl<F: Fold> Accumulator for Single<F> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> common::Result<()> {
        let fold = self.fold.clone();
        let inputs = fold.inputs(arguments)?;
        Ok(match counted::<F>(arguments, None) {
            Some(counted) => self.add(counted.valid_indices().map(|row| inputs[row])),
            None => self.add(inputs.iter().copied()),
        }?)
    }

    fn merge_batch(&mut self, saved: &[ArrayRef]) -> common::Result<()> {
        for (row, state) in F::State::load(&saved[0]).iter().enumerate() {
            if saved[0].is_valid(row) {
                self.merge(state)?;
            }
        }
        Ok(())
    }

    fn evaluate(&mut self) -> common::Result<ScalarValue> {
        let (states, nulls) = self.as_group();
        ScalarValue::try_from_array(&self.fold.finish(states, nulls)?, 0)
    }

    fn state(&mut self) -> common::Result<Vec<ScalarValue>> {
        let (states, nulls) = self.as_group();
        let saved = F::State::save(states, nulls);
        Ok(vec![ScalarValue::try_from_array(&saved, 0)?])
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.state.as_ref().map_or(0, Partial::heap_size)
    }
}

/// A window frame whose start moves, as a queue made of two stacks. Each row is folded twice, and
/// nothing is ever subtracted, so a NaN or a rounding error leaves the frame with its row.
#[derive(Debug)]
pub(super) struct Sliding<F: Fold> {
    /// For each older row, the state of it and of the older rows after it. The oldest is last.
    older: Vec<Single<F>>,
    newer: Vec<Option<F::Input>>,
    /// The state of `newer[..folded]`. It lags, so that rows of two frames never meet and overflow.
    newer_state: Single<F>,
    folded: usize,
}

impl<F: Fold> Sliding<F> {
    pub fn new(fold: F) -> Self {
        Self {
            older: Vec::new(),
            newer: Vec::new(),
            newer_state: Single::new(fold),
            folded: 0,
        }
    }

    fn frame(&mut self) -> Result<Single<F>> {
        let unfolded = self.newer[self.folded..].iter().flatten();
        self.newer_state.add(unfolded.copied())?;
        self.folded = self.newer.len();
        let mut frame = self.newer_state.clone();
        if let Some(older) = self.older.last().and_then(|older| older.state.as_ref()) {
            frame.merge(older)?;
        }
        Ok(frame)
    }
}

impl<F: Fold> Accumulator for Sliding<F> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> common::Result<()> {
        let inputs = self.newer_state.fold.inputs(arguments)?;
        let counted = counted::<F>(arguments, None);
        let rows = inputs.iter().enumerate();
        self.newer
            .extend(rows.map(|(row, input)| (!is_null(&counted, row)).then_some(*input)));
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> common::Result<()> {
        let leaving = arguments[0].len();
        let from_newer = leaving.saturating_sub(self.older.len());
        self.older
            .truncate(self.older.len().saturating_sub(leaving));
        if from_newer > 0 {
            (self.newer_state.state, self.folded) = (None, 0);
            let mut suffix = self.newer_state.clone();
            for input in self.newer.drain(..).skip(from_newer).rev() {
                suffix.add(input.into_iter())?;
                self.older.push(suffix.clone());
            }
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> common::Result<ScalarValue> {
        self.frame()?.evaluate()
    }

    fn state(&mut self) -> common::Result<Vec<ScalarValue>> {
        self.frame()?.state()
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> common::Result<()> {
        common::internal_err!("Window frames are not merged")
    }

    fn size(&self) -> usize {
        self.newer_state.size() * (1 + self.older.len()) + size_of_val(self.newer.as_slice())
    }
}
