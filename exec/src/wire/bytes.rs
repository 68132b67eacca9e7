//! Values one after another, which are read in the order in which they were written.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion_proto::protobuf;
use prost::Message;
use prost::encoding::{decode_varint, encode_varint};

use super::Wire;

pub struct Writer<'a> {
    pub wire: Wire<'a>,
    bytes: Vec<u8>,
}

impl<'a> Writer<'a> {
    pub(super) fn new(wire: Wire<'a>) -> Self {
        let bytes = Vec::new();
        Self { wire, bytes }
    }

    pub(super) fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    pub fn number(&mut self, number: usize) {
        encode_varint(number as u64, &mut self.bytes);
    }

    pub(crate) fn numbers(&mut self, numbers: &[usize]) {
        self.number(numbers.len());
        numbers.iter().for_each(|number| self.number(*number));
    }

    pub fn flag(&mut self, flag: bool) {
        self.number(flag.into());
    }

    pub(crate) fn optional_number(&mut self, number: Option<usize>) {
        self.flag(number.is_some());
        self.number(number.unwrap_or_default());
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len());
        self.bytes.extend_from_slice(bytes);
    }

    pub fn text(&mut self, text: &str) {
        self.bytes(text.as_bytes());
    }

    pub(super) fn message(&mut self, message: &impl Message) {
        self.bytes(&message.encode_to_vec());
    }

    /// Also takes an `Option`, which [`Reader::optional`] reads.
    pub(crate) fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        mut write: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        let mut items = items.into_iter();
        self.number(items.len());
        items.try_for_each(|item| write(self, item))
    }

    pub fn schema(&mut self, schema: &SchemaRef) -> Result<()> {
        self.message(&protobuf::Schema::try_from(schema.as_ref())?);
        Ok(())
    }

    pub(crate) fn expr(&mut self, expr: &PhysicalExprRef) -> Result<()> {
        let encoded = self.wire.encode_expr(expr)?;
        self.bytes(&encoded);
        Ok(())
    }

    pub(crate) fn exprs(&mut self, exprs: &[PhysicalExprRef]) -> Result<()> {
        self.list(exprs, Self::expr)
    }
}

pub struct Reader<'a> {
    pub wire: Wire<'a>,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub(super) fn new(wire: Wire<'a>, rest: &'a [u8]) -> Self {
        Self { wire, rest }
    }

    pub fn number(&mut self) -> Result<usize> {
        Ok(decode_varint(&mut self.rest).map_err(damaged)? as usize)
    }

    pub fn flag(&mut self) -> Result<bool> {
        Ok(self.number()? != 0)
    }

    pub(crate) fn optional_number(&mut self) -> Result<Option<usize>> {
        Ok(self.flag()?.then_some(self.number()?))
    }

    /// The item of `all` whose position was written.
    pub(crate) fn one_of<T: Copy>(&mut self, all: &[T]) -> Result<T> {
        let chosen = all.get(self.number()?).copied();
        chosen.ok_or_else(|| damaged("it has an unknown choice"))
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.number()?;
        let bytes = self.rest.split_off(..length);
        bytes.ok_or_else(|| damaged("it ends early"))
    }

    pub fn text(&mut self) -> Result<&'a str> {
        str::from_utf8(self.bytes()?).map_err(damaged)
    }

    pub(super) fn message<T: Message + Default>(&mut self) -> Result<T> {
        T::decode(self.bytes()?).map_err(damaged)
    }

    pub(crate) fn list<T>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        (0..self.number()?).map(|_| read(self)).collect()
    }

    pub(crate) fn optional<T>(
        &mut self,
        read: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.list(read)?.pop())
    }

    pub fn schema(&mut self) -> Result<SchemaRef> {
        let schema: protobuf::Schema = self.message()?;
        Ok(Arc::new(Schema::try_from(&schema)?))
    }

    pub(crate) fn expr(&mut self, input: &Schema) -> Result<PhysicalExprRef> {
        let bytes = self.bytes()?;
        self.wire.decode_expr(bytes, input)
    }

    pub(crate) fn exprs(&mut self, input: &Schema) -> Result<Vec<PhysicalExprRef>> {
        self.list(|from| from.expr(input))
    }
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> DataFusionError {
    internal_datafusion_err!("A plan cannot be decoded: {cause}")
}
