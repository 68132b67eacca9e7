//! Joins the crates' wire forms: the functions of `sql-ext`, the catalog's scan and writer, and the
//! barrier of the access rules.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use sandbar_catalog::delta::wire as catalog;
use sandbar_exec::Plan;
use sandbar_exec::wire::{Extensions, Reader, Wire, Writer};
use sandbar_sql_ext::wire as functions;

use crate::Engine;
use crate::access::ProtectedScanExec;

pub(crate) struct StageCodec {
    /// A worker's, whose catalogs the scans use.
    engine: Option<Arc<Engine>>,
}

impl StageCodec {
    pub fn new(engine: Arc<Engine>) -> Self {
        let engine = Some(engine);
        Self { engine }
    }

    pub(super) fn for_sending() -> Self {
        Self { engine: None }
    }
}

impl fmt::Debug for StageCodec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("StageCodec")
    }
}

struct Expressions<'a>(Wire<'a>);

impl catalog::Expressions for Expressions<'_> {
    fn encode(&self, expr: &PhysicalExprRef) -> Result<Vec<u8>> {
        self.0.encode_expr(expr)
    }

    fn decode(&self, bytes: &[u8], input: &Schema) -> Result<PhysicalExprRef> {
        self.0.decode_expr(bytes, input)
    }
}

impl Extensions for StageCodec {
    fn write(&self, node: &Plan, out: &mut Writer) -> Result<bool> {
        let barrier = node.downcast_ref::<ProtectedScanExec>();
        out.flag(barrier.is_some());
        if let Some(barrier) = barrier {
            return barrier.write(out).map(|()| true);
        }
        let encoded = catalog::encode(node.as_ref(), &Expressions(out.wire))?;
        Ok(encoded.inspect(|bytes| out.bytes(bytes)).is_some())
    }

    fn read(&self, inputs: &[Plan], from: &mut Reader) -> Result<Plan> {
        let Some(engine) = &self.engine else {
            return internal_err!("Only a worker decodes plans");
        };
        if from.flag()? {
            return ProtectedScanExec::read(from);
        }
        catalog::decode(
            from.bytes()?,
            inputs,
            &engine.catalogs,
            &Expressions(from.wire),
        )
    }
}

/// The library sees a stage only as one sealed node, since its own encoding loses functions.
impl PhysicalExtensionCodec for StageCodec {
    fn try_encode(
        &self,
        node: Plan,
        out: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        Wire::sealed_bytes(&node).map(|bytes| out.extend_from_slice(bytes))
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        _: &[Plan],
        context: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        // Or the library would keep only the error's text.
        Wire::unseal(self, bytes, context)
            .map_err(|error| sandbar_common::Error::from(error).for_wire())
    }

    fn try_encode_udf(&self, function: &ScalarUDF, out: &mut Vec<u8>) -> Result<()> {
        functions::encode_scalar(function).map(|bytes| out.extend(bytes))
    }

    fn try_decode_udf(&self, _: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        functions::decode_scalar(bytes)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, out: &mut Vec<u8>) -> Result<()> {
        functions::encode_aggregate(function).map(|bytes| out.extend(bytes))
    }

    fn try_decode_udaf(&self, _: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        functions::decode_aggregate(bytes)
    }

    fn try_encode_udwf(&self, function: &WindowUDF, out: &mut Vec<u8>) -> Result<()> {
        functions::encode_window(function).map(|bytes| out.extend(bytes))
    }

    fn try_decode_udwf(&self, _: &str, bytes: &[u8]) -> Result<Arc<WindowUDF>> {
        functions::decode_window(bytes)
    }
}
