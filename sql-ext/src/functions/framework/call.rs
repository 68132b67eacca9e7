//! A call while it runs: one batch of arguments, and the loops that kernels are written with.

use std::any::Any;
use std::cell::OnceCell;
use std::sync::{Arc, Mutex};

use datafusion::arrow::array::{ArrayRef, StringViewBuilder, UInt32Array, new_empty_array};
use datafusion::arrow::compute::take;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::ColumnarValue;
use sandbar_common::{Error, Result, bail};

use super::Lambda;
use super::arguments::Arguments;
use super::results::Output;
use crate::Session;
use crate::semantics::is_caught_by_try;
use crate::types::layout::conform;
use crate::types::{Type, Zone};

/// What [`Cache`]s have prepared, kept from one batch to the next.
pub(super) type Prepared = Mutex<Vec<(String, Arc<dyn Any + Send + Sync>)>>;

pub struct Call<'a> {
    /// Never zero.
    pub rows: usize,
    pub args: &'a [ColumnarValue],
    pub types: &'a [Type],
    pub returns: &'a Type,
    pub session: &'a Session,
    /// Whether a row may be NULL in place of an error that `TRY` catches.
    pub is_lenient: bool,
    pub(super) captures: &'a [ColumnarValue],
    pub(super) lambdas: &'a [(usize, Arc<Lambda>)],
    pub(super) prepared: &'a Prepared,
    /// The constants, as arrays of one value.
    pub(super) held: Vec<OnceCell<ArrayRef>>,
}

impl Call<'_> {
    /// Runs a kernel of one argument from within another kernel.
    pub fn run(
        kernel: impl Fn(&Call) -> Result<ArrayRef>,
        (values, ty): (&ArrayRef, &Type),
        returns: &Type,
        session: &Session,
    ) -> Result<ArrayRef> {
        if values.is_empty() {
            return Ok(new_empty_array(&returns.arrow()));
        }
        let call = Call {
            rows: values.len(),
            args: &[Arc::clone(values).into()],
            types: std::slice::from_ref(ty),
            returns,
            session,
            is_lenient: false,
            captures: &[],
            lambdas: &[],
            prepared: &Prepared::default(),
            held: Vec::new(),
        };
        conform(&kernel(&call)?, &returns.arrow())
    }

    /// An argument, with a value for each row.
    pub fn array(&self, index: usize) -> Result<ArrayRef> {
        Ok(self.args[index].to_array(self.rows)?)
    }

    pub fn arrays(&self) -> Result<Vec<ArrayRef>> {
        (0..self.args.len())
            .map(|index| self.array(index))
            .collect()
    }

    /// An argument, with a value for each row or else one for all.
    pub fn values(&self, index: usize) -> Result<&ArrayRef> {
        match self.args.get(index) {
            Some(ColumnarValue::Array(array)) => Ok(array),
            Some(ColumnarValue::Scalar(value)) => {
                let array = value.to_array()?;
                Ok(self.held[index].get_or_init(|| array))
            }
            None => bail!(
                Internal,
                "A function read an argument that it does not have"
            ),
        }
    }

    pub fn constant(&self, index: usize) -> Option<&ScalarValue> {
        match self.args.get(index)? {
            ColumnarValue::Scalar(value) => Some(value),
            ColumnarValue::Array(_) => None,
        }
    }

    /// The argument, if it is constant text.
    pub fn text(&self, index: usize) -> Option<&str> {
        self.constant(index)?.try_as_str()?
    }

    /// The zone of an argument, or the session's if it has none.
    pub fn zone(&self, index: usize) -> Zone {
        match self.types.get(index) {
            Some(Type::TimestampTz(_, Some(zone))) => *zone,
            _ => self.session.zone,
        }
    }

    /// Computes each row from the first arguments. A row is NULL if one that is not read as an
    /// `Option` is.
    #[inline]
    pub fn map<'c, A: Arguments<'c>, R: Output>(
        &'c self,
        mut compute: impl FnMut(A) -> Result<R>,
    ) -> Result<ArrayRef> {
        let mut nulls = None;
        let reader = A::reader(self, 0, &mut nulls)?;
        let mut out = R::builder(self.rows);
        for row in 0..self.rows {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                R::push_null(&mut out);
                continue;
            }
            match compute(A::read(&reader, row)) {
                Ok(value) => value.push(&mut out),
                Err(error) => self.forgive(error).map(|()| R::push_null(&mut out))?,
            }
        }
        R::finish(out, self)
    }

    /// As [`Self::map`], for text that is written piece by piece.
    #[inline]
    pub fn write<'c, A: Arguments<'c>>(
        &'c self,
        mut write: impl FnMut(&mut String, A) -> Result<()>,
    ) -> Result<ArrayRef> {
        let mut nulls = None;
        let reader = A::reader(self, 0, &mut nulls)?;
        let (mut out, mut text) = (StringViewBuilder::with_capacity(self.rows), String::new());
        for row in 0..self.rows {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                out.append_null();
                continue;
            }
            text.clear();
            match write(&mut text, A::read(&reader, row)) {
                Ok(()) => out.try_append_value(&text)?,
                Err(error) => self.forgive(error).map(|()| out.append_null())?,
            }
        }
        Ok(Arc::new(out.finish()))
    }

    #[cold]
    fn forgive(&self, error: Error) -> Result<()> {
        if self.is_lenient && is_caught_by_try(&error) {
            Ok(())
        } else {
            Err(error)
        }
    }

    /// Prepares something from the text of an argument: once if that is constant, and otherwise
    /// whenever it changes.
    pub fn cache<T, F: Fn(&str) -> Result<T>>(&self, prepare: F) -> Cache<'_, T, F> {
        Cache {
            shared: self.prepared,
            prepare,
            text: String::new(),
            value: None,
        }
    }

    pub fn lambda(&self, index: usize) -> Result<Closure<'_>> {
        let mut captures = self.captures;
        for (at, lambda) in self.lambdas {
            let own;
            (own, captures) = captures.split_at(lambda.capture_count);
            if *at == index {
                return Ok(Closure {
                    lambda,
                    captures: own,
                    rows: self.rows,
                });
            }
        }
        bail!(Internal, "Argument {index} is not a lambda")
    }
}

pub struct Cache<'a, T, F> {
    shared: &'a Prepared,
    prepare: F,
    text: String,
    value: Option<Arc<T>>,
}

impl<T: Send + Sync + 'static, F: Fn(&str) -> Result<T>> Cache<'_, T, F> {
    #[inline]
    pub fn get(&mut self, text: &str) -> Result<&T> {
        if self.value.is_none() || self.text != text {
            self.value = Some(self.fetch(text)?);
            text.clone_into(&mut self.text);
        }
        self.value
            .as_deref()
            .ok_or_else(|| sandbar_common::error!(Internal, "Nothing is prepared"))
    }

    #[cold]
    fn fetch(&self, text: &str) -> Result<Arc<T>> {
        /// A column seldom has more patterns or zones than this.
        const MAX_KEPT: usize = 32;
        let shared = || {
            self.shared
                .lock()
                .unwrap_or_else(|poisoned| poisoned.into_inner())
        };
        let kept = shared()
            .iter()
            .filter(|(known, _)| known == text)
            .find_map(|(_, value)| Arc::clone(value).downcast().ok());
        if let Some(value) = kept {
            return Ok(value);
        }
        let value = Arc::new((self.prepare)(text)?);
        let mut shared = shared();
        if shared.len() < MAX_KEPT {
            shared.push((text.to_owned(), value.clone()));
        }
        Ok(value)
    }
}

/// A lambda, with what it captures from this batch.
pub struct Closure<'a> {
    lambda: &'a Lambda,
    captures: &'a [ColumnarValue],
    rows: usize,
}

impl Closure<'_> {
    /// `rows` says which row of the call each value of `parameters` belongs to. Without it, each
    /// row has one.
    pub fn apply(&self, parameters: &[ArrayRef], rows: Option<&UInt32Array>) -> Result<ArrayRef> {
        let count = rows.map_or(self.rows, |rows| rows.len());
        let mut columns = parameters.to_vec();
        for capture in self.captures {
            columns.push(match (capture, rows) {
                (ColumnarValue::Array(array), Some(rows)) => take(array, rows, None)?,
                _ => capture.to_array(count)?,
            });
        }
        self.lambda.evaluate(&columns, count)
    }
}
