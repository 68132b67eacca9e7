//! The wire form of expressions.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr, ScalarFunctionExpr};
use datafusion::physical_plan::ColumnarValue;
use datafusion_proto::physical_plan::from_proto::parse_physical_expr_with_converter;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr_with_converter;
use datafusion_proto::protobuf::PhysicalExprNode;

use super::stock::Converter;
use super::{Reader, Side, Wire, Writer};
use crate::distribute::Board;
use crate::physical::keys::{comparable, made_comparable};

#[derive(Clone, Copy)]
enum Form {
    Stock,
    Comparable,
    /// DataFusion's own form of a call loses the metadata of its result.
    Call,
}

impl Wire<'_> {
    pub fn encode_expr(&self, expr: &PhysicalExprRef) -> Result<Vec<u8>> {
        let mut out = Writer::new(*self);
        if expr.is::<ScalarSubqueryExpr>() {
            return self.encode_expr(&self.value_of(expr)?);
        } else if let Some(key) = made_comparable(expr) {
            out.number(Form::Comparable as usize);
            out.expr(key)?;
        } else if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() {
            let (mut function, field) = (Vec::new(), expr.return_field(&Schema::empty())?);
            self.extensions.try_encode_udf(call.fun(), &mut function)?;
            out.number(Form::Call as usize);
            out.text(call.name());
            out.bytes(&function);
            out.exprs(call.args())?;
            out.schema(&Arc::new(Schema::new([field])))?;
        } else {
            let converter = Converter::new(*self, &[]);
            let node = serialize_physical_expr_with_converter(expr, self.extensions, &converter)?;
            out.number(Form::Stock as usize);
            out.message(&node);
        }
        Ok(out.into_bytes())
    }

    /// The coordinator has run a subquery by the time that it sends the stages which use it.
    fn value_of(&self, subquery: &PhysicalExprRef) -> Result<PhysicalExprRef> {
        if matches!(self.side, Side::Trial) {
            return Ok(lit(true));
        }
        let no_rows = RecordBatch::new_empty(Arc::new(Schema::empty()));
        match subquery.evaluate(&no_rows)? {
            ColumnarValue::Scalar(value) => Ok(lit(value)),
            ColumnarValue::Array(_) => datafusion::common::internal_err!("A subquery has no value"),
        }
    }

    pub fn decode_expr(&self, bytes: &[u8], input: &Schema) -> Result<PhysicalExprRef> {
        let (mut from, context) = (Reader::new(*self, bytes), self.context()?);
        match from.one_of(&[Form::Stock, Form::Comparable, Form::Call])? {
            Form::Comparable => comparable(&from.expr(input)?, input),
            Form::Call => {
                let name = from.text()?;
                let function = self.extensions.try_decode_udf(name, from.bytes()?)?;
                let (arguments, result) = (from.exprs(input)?, from.schema()?);
                let (field, options) = (result.fields()[0].clone(), context.session_config());
                let options = Arc::clone(options.options());
                let call = ScalarFunctionExpr::new(name, function, arguments, field, options);
                Ok(Arc::new(call))
            }
            Form::Stock => {
                let node: PhysicalExprNode = from.message()?;
                let (converter, decoding) = (Converter::new(*self, &[]), self.decoding()?);
                let expr = parse_physical_expr_with_converter(&node, input, &decoding, &converter)?;
                match node.expr_id {
                    Some(id) => Board::of(context)?.link(id, expr),
                    None => Ok(expr),
                }
            }
        }
    }
}

impl Writer<'_> {
    /// `source` has the columns that the function's arguments name.
    pub(crate) fn aggregate(
        &mut self,
        function: &AggregateFunctionExpr,
        source: &SchemaRef,
    ) -> Result<()> {
        let mut encoded = Vec::new();
        (self.wire.extensions).try_encode_udaf(function.fun(), &mut encoded)?;
        self.schema(source)?;
        self.text(function.name());
        self.bytes(&encoded);
        self.exprs(&function.expressions())?;
        self.list(function.order_bys(), |out, key| {
            out.flag(key.options.descending);
            out.flag(key.options.nulls_first);
            out.expr(&key.expr)
        })?;
        self.flag(function.is_distinct());
        self.flag(function.ignore_nulls());
        self.flag(function.is_reversed());
        Ok(())
    }
}

impl Reader<'_> {
    pub(crate) fn aggregate(&mut self) -> Result<(Arc<AggregateFunctionExpr>, SchemaRef)> {
        let (source, name) = (self.schema()?, self.text()?);
        let function = self.wire.extensions.try_decode_udaf(name, self.bytes()?)?;
        let arguments = self.exprs(&source)?;
        let order = self.list(|from| {
            let options = arrow::compute::SortOptions::new(from.flag()?, from.flag()?);
            Ok(PhysicalSortExpr::new(from.expr(&source)?, options))
        })?;
        let function = AggregateExprBuilder::new(function, arguments)
            .schema(Arc::clone(&source))
            .alias(name)
            .order_by(order)
            .with_distinct(self.flag()?)
            .with_ignore_nulls(self.flag()?)
            .with_reversed(self.flag()?);
        Ok((Arc::new(function.build()?), source))
    }
}
