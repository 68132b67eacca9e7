//! `system.runtime`: the statements that the user may see, and the nodes. The columns are Trino's,
//! and then some of ours.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, ListBuilder, RecordBatch, StringArray,
    StringBuilder, TimestampMicrosecondArray,
};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use sandbar_common::{ErrorKind, Result};
use sandbar_sql_ext::time::{UTC, timestamp_type};

use crate::run::Request;
use crate::{NodeInfo, QueryInfo};

pub(super) const TABLES: &[&str] = &["nodes", "queries"];

pub(super) fn schema(table: &str) -> Option<SchemaRef> {
    let empty = match table {
        "nodes" => nodes(&[]),
        "queries" => queries(&[]),
        _ => return None,
    };
    empty.ok().map(|batch| batch.schema())
}

pub(super) fn table(request: &Request, table: &str) -> Result<Option<Arc<dyn TableProvider>>> {
    let engine = &request.session.engine;
    let rows = match table {
        "nodes" => nodes(&engine.nodes())?,
        "queries" => queries(&engine.queries(&request.session.user).list())?,
        _ => return Ok(None),
    };
    let table = MemTable::try_new(rows.schema(), vec![vec![rows]])?;
    Ok(Some(Arc::new(table)))
}

fn nodes(nodes: &[NodeInfo]) -> Result<RecordBatch> {
    let text = |of| texts(nodes, of);
    let coordinator = BooleanArray::from_iter(nodes.iter().map(|it| Some(it.is_coordinator)));
    batch([
        ("node_id", text(|it| it.id.as_deref())),
        ("http_uri", text(|it| it.uri.as_deref())),
        ("node_version", text(|it| it.version)),
        ("coordinator", Arc::new(coordinator)),
        ("state", text(|it| Some(it.state.name()))),
    ])
}

fn texts<T>(rows: &[T], of: fn(&T) -> Option<&str>) -> ArrayRef {
    Arc::new(StringArray::from_iter(rows.iter().map(of)))
}

fn queries(queries: &[QueryInfo]) -> Result<RecordBatch> {
    let text = |of| texts(queries, of);
    let number = |of: &dyn Fn(&QueryInfo) -> u64| {
        let numbers = queries.iter().map(|query| of(query) as i64);
        Arc::new(Int64Array::from_iter_values(numbers)) as ArrayRef
    };
    let millis = |of: fn(&QueryInfo) -> Duration| number(&|query| of(query).as_millis() as u64);
    let moment = |of: &dyn Fn(&QueryInfo) -> Option<DateTime<Utc>>| {
        let micros = |query| of(query).map(|moment| moment.timestamp_millis() * 1000);
        let moments = TimestampMicrosecondArray::from_iter(queries.iter().map(micros));
        Arc::new(moments.with_data_type(timestamp_type(Some(UTC)))) as ArrayRef
    };
    let mut groups = ListBuilder::new(StringBuilder::new());
    groups.extend(queries.iter().map(|_| Some([Some("global")])));
    let progress = Float64Array::from_iter(queries.iter().map(|query| query.progress));
    let now = Utc::now();
    batch([
        ("query_id", text(|it| Some(&it.id))),
        ("state", text(|it| Some(it.state.name()))),
        ("user", text(|it| Some(&it.user))),
        ("source", text(|it| it.client.source.as_deref())),
        ("query", text(|it| Some(&it.text))),
        ("resource_group_id", Arc::new(groups.finish())),
        ("queued_time_ms", millis(|it| it.queued_time)),
        ("analysis_time_ms", millis(|it| it.analysis_time)),
        ("planning_time_ms", millis(|it| it.planning_time)),
        ("created", moment(&|it| Some(it.created))),
        ("started", moment(&|it| it.started)),
        ("last_heartbeat", moment(&|it| it.ended.or(Some(now)))),
        ("end", moment(&|it| it.ended)),
        ("error_type", text(error_type)),
        (
            "error_code",
            text(|it| Some(it.error.as_ref()?.code().name())),
        ),
        ("protocol", text(|it| Some(it.client.protocol))),
        ("elapsed_time_ms", millis(|it| it.elapsed_time)),
        ("progress", Arc::new(progress)),
        ("scanned_rows", number(&|it| it.rows_scanned)),
        ("output_rows", number(&|it| it.rows)),
        ("memory_bytes", number(&|it| it.memory)),
        ("peak_memory_bytes", number(&|it| it.peak_memory)),
        ("spilled_bytes", number(&|it| it.spilled_bytes)),
    ])
}

fn error_type(query: &QueryInfo) -> Option<&str> {
    Some(match query.error.as_ref()?.code().kind() {
        ErrorKind::User => "USER_ERROR",
        ErrorKind::Resources => "INSUFFICIENT_RESOURCES",
        ErrorKind::External => "EXTERNAL",
        ErrorKind::Internal => "INTERNAL_ERROR",
    })
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    let columns = columns.map(|(name, values)| (name, values, true));
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}
