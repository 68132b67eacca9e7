//! The body of a lambda, which is sent compiled, in DataFusion's form for physical expressions.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr_with_converter;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::physical_expr_node::ExprType;
use datafusion_proto::protobuf::{
    self, PhysicalExprNode, PhysicalExtensionExprNode, PhysicalPlanNode,
};
use prost::Message;

use super::parts::readable_bytes;
use super::{decode_scalar, encode_scalar, unreadable};
use crate::functions::Compiled;

/// `prost` reads 100 levels of messages, and a level of an expression takes up to three.
const LEVELS_PER_MESSAGE: usize = 16;

#[derive(Message)]
struct Body {
    #[prost(message, required, tag = 1)]
    schema: protobuf::Schema,
    #[prost(message, required, tag = 2)]
    expr: PhysicalExprNode,
}

pub(super) fn encode(compiled: &Compiled) -> Result<Vec<u8>> {
    readable_bytes(&Body {
        schema: compiled.schema.as_ref().try_into()?,
        expr: Level(1).physical_expr_to_proto(&compiled.expr, &Calls)?,
    })
}

pub(super) fn decode(bytes: &[u8]) -> Result<Compiled> {
    /// A lambda is compiled with the default options.
    static DEFAULTS: LazyLock<TaskContext> = LazyLock::new(TaskContext::default);
    let body = Body::decode(bytes).map_err(unreadable)?;
    let schema = Arc::new(Schema::try_from(&body.schema)?);
    let context = PhysicalPlanDecodeContext::new(&DEFAULTS, &Calls);
    let expr = Level(1).proto_to_physical_expr(&body.expr, &schema, &context)?;
    Ok(Compiled { expr, schema })
}

fn no_plans<T>() -> Result<T> {
    internal_err!("A lambda holds no plan")
}

/// Converts the expressions at one depth. Every so often, it starts a message of their own.
struct Level(usize);

impl PhysicalProtoConverterExtension for Level {
    fn physical_expr_to_proto(
        &self,
        expr: &PhysicalExprRef,
        codec: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalExprNode> {
        let node = serialize_physical_expr_with_converter(expr, codec, &Self(self.0 + 1))?;
        if !self.0.is_multiple_of(LEVELS_PER_MESSAGE) {
            return Ok(node);
        }
        Ok(PhysicalExprNode {
            expr_id: None,
            expr_type: Some(ExprType::Extension(PhysicalExtensionExprNode {
                expr: readable_bytes(&node)?,
                inputs: Vec::new(),
            })),
        })
    }

    fn proto_to_physical_expr(
        &self,
        node: &PhysicalExprNode,
        schema: &Schema,
        context: &PhysicalPlanDecodeContext<'_>,
    ) -> Result<PhysicalExprRef> {
        let Some(ExprType::Extension(message)) = &node.expr_type else {
            return self.default_proto_to_physical_expr(node, schema, context);
        };
        let node = PhysicalExprNode::decode(&message.expr[..]).map_err(unreadable)?;
        self.default_proto_to_physical_expr(&node, schema, context)
    }

    fn execution_plan_to_proto(
        &self,
        _: &Arc<dyn ExecutionPlan>,
        _: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalPlanNode> {
        no_plans()
    }

    fn proto_to_execution_plan(
        &self,
        _: &PhysicalPlanNode,
        _: &PhysicalPlanDecodeContext<'_>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        no_plans()
    }
}

/// The codec of the functions in a plan or an expression that has nothing else of ours.
#[derive(Debug)]
pub(super) struct Calls;

impl PhysicalExtensionCodec for Calls {
    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        encode_scalar(function).map(|encoded| *bytes = encoded)
    }

    fn try_decode_udf(&self, _: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        decode_scalar(bytes)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, bytes: &mut Vec<u8>) -> Result<()> {
        super::encode_aggregate(function).map(|encoded| *bytes = encoded)
    }

    fn try_decode_udaf(&self, _: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        super::decode_aggregate(bytes)
    }

    fn try_encode_udwf(&self, function: &WindowUDF, bytes: &mut Vec<u8>) -> Result<()> {
        super::encode_window(function).map(|encoded| *bytes = encoded)
    }

    fn try_decode_udwf(&self, _: &str, bytes: &[u8]) -> Result<Arc<WindowUDF>> {
        super::decode_window(bytes)
    }

    fn try_encode(
        &self,
        _: Arc<dyn ExecutionPlan>,
        _: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        no_plans()
    }

    fn try_decode(
        &self,
        _: &[u8],
        _: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        no_plans()
    }
}
