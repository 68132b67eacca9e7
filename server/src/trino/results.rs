//! Trino's `QueryResults`: one page, with the way to the next and the statement's progress.

use std::io::Write;

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use sandbar_engine::{QueryHandle, QueryInfo, QueryState, Type};
use serde::Serialize;
use serde_json::json;

use super::failure::query_error;
use super::headers::Changes;
use super::run::{End, Page};
use super::types::{self, Precision};
use super::values::write_json;

/// Clients draw their progress from splits, which we lack. Each stands for a percent of the scans.
const SPLITS: u32 = 100;
/// Trino has no warning for a skipped write. Its own codes count up from 1.
const REPLAY_WARNING: u32 = 0x1_0000;

#[derive(Clone)]
pub struct Reply {
    pub body: Bytes,
    pub is_last: bool,
    changes: Changes,
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let json = [(CONTENT_TYPE, "application/json")];
        (self.changes.0, json, self.body).into_response()
    }
}

impl Reply {
    /// The last page has no use for `next_uri`.
    pub fn new(
        query: &QueryHandle,
        columns: Option<&str>,
        page: Page,
        next_uri: &str,
        base_url: &str,
    ) -> Self {
        let id = query.id();
        let size = page.rows.len() + columns.map_or(0, str::len) + 1024;
        let mut out = Vec::with_capacity(size);
        out.extend_from_slice(b"{\"id\":");
        write_json(id, &mut out);
        member("infoUri", &format!("{base_url}/v1/query/{id}"), &mut out);
        if page.end.is_none() {
            member("nextUri", next_uri, &mut out);
        }
        if let Some(columns) = columns {
            let _ = write!(out, ",\"columns\":{columns}");
        }
        if !page.rows.is_empty() {
            out.extend_from_slice(b",\"data\":[");
            out.extend_from_slice(&page.rows);
            out.push(b']');
        }
        let mut warning = None;
        match page.end.as_ref().map(|end| &end.outcome) {
            Some(Err(error)) => member("error", &query_error(error), &mut out),
            Some(Ok(Some(update))) => {
                let column = |_| types::column("rows", &Type::BigInt, Precision::Exact);
                member("columns", update.count.map(column).as_slice(), &mut out);
                if let Some(count) = update.count {
                    member("data", &[[count]], &mut out);
                    member("updateCount", &count, &mut out);
                }
                member("updateType", update.kind, &mut out);
                warning = update.warning.as_ref().map(|message| {
                    let code = json!({"code": REPLAY_WARNING, "name": "REPLAYED_WRITE"});
                    json!({"warningCode": code, "message": message})
                });
            }
            Some(Ok(None)) | None => {}
        }
        let stats = Stats::new(&query.info(), page.end.as_ref());
        member("stats", &stats, &mut out);
        member("warnings", warning.as_slice(), &mut out);
        out.push(b'}');
        Self {
            body: out.into(),
            is_last: page.end.is_some(),
            changes: page.end.map(|end| end.changes).unwrap_or_default(),
        }
    }
}

fn member(name: &str, value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
    let _ = write!(out, ",\"{name}\":");
    write_json(value, out);
}

/// Clients expect every field. Those that we do not measure are zero.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Stats {
    state: &'static str,
    queued: bool,
    scheduled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    progress_percentage: Option<f64>,
    nodes: u32,
    total_splits: u32,
    queued_splits: u32,
    running_splits: u32,
    completed_splits: u32,
    cpu_time_millis: u64,
    wall_time_millis: u128,
    queued_time_millis: u128,
    analysis_time_millis: u128,
    planning_time_millis: u128,
    elapsed_time_millis: u128,
    processed_rows: u64,
    processed_bytes: u64,
    physical_input_bytes: u64,
    peak_memory_bytes: u64,
    spilled_bytes: u64,
}

impl Stats {
    fn new(info: &QueryInfo, end: Option<&End>) -> Self {
        let (state, fraction) = match end.map(|end| &end.outcome) {
            Some(Ok(_)) => (QueryState::Finished, Some(1.0)),
            Some(Err(_)) => (QueryState::Failed, info.progress),
            // Clients take the end to mean that no page is left.
            None if info.state.is_done() => (QueryState::Running, info.progress),
            None => (info.state, info.progress),
        };
        let total_splits = fraction.map_or(0, |_| SPLITS);
        let completed_splits = (fraction.unwrap_or(0.0) * f64::from(SPLITS)) as u32;
        let (elapsed, queued) = (info.elapsed_time, info.queued_time);
        Self {
            state: state.name(),
            queued: state == QueryState::Queued,
            scheduled: fraction.is_some(),
            progress_percentage: fraction.map(|fraction| fraction * 100.0),
            nodes: 1,
            total_splits,
            queued_splits: total_splits.saturating_sub(completed_splits),
            completed_splits,
            wall_time_millis: elapsed.saturating_sub(queued).as_millis(),
            queued_time_millis: queued.as_millis(),
            analysis_time_millis: info.analysis_time.as_millis(),
            planning_time_millis: info.planning_time.as_millis(),
            elapsed_time_millis: elapsed.as_millis(),
            processed_rows: info.rows_scanned,
            peak_memory_bytes: info.peak_memory,
            spilled_bytes: info.spilled_bytes,
            ..Self::default()
        }
    }
}
