//! A plan with what its operators have done, in a form that holds none of their state.

use std::fmt::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use datafusion::physical_plan::metrics::MetricValue;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan};

const MAX_OPERATORS: usize = 500;
/// In bytes, for one operator and for all.
const MAX_DETAIL: usize = 2 << 10;
const MAX_DETAILS: usize = 32 << 10;

/// One operator. Its inputs are those that follow it and are one deeper.
#[derive(Clone, Debug)]
pub struct PlanNode {
    pub depth: usize,
    pub name: String,
    /// What `EXPLAIN` has after the name, cut short if it is long.
    pub detail: String,
    pub rows: Option<u64>,
    /// Computing, summed over the cores, without that of its inputs.
    pub time: Option<Duration>,
    /// The rest of what `EXPLAIN ANALYZE` shows, such as a scan's `files_skipped`.
    pub metrics: Vec<Metric>,
}

#[derive(Clone, Debug)]
pub struct Metric {
    pub name: String,
    pub value: u64,
    pub unit: MetricUnit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricUnit {
    Count,
    Bytes,
    Nanoseconds,
}

pub(super) fn render(plan: &dyn ExecutionPlan) -> Arc<[PlanNode]> {
    let (mut nodes, mut pending) = (Vec::new(), vec![(plan, 0)]);
    let mut room = MAX_DETAILS;
    while nodes.len() < MAX_OPERATORS
        && let Some((operator, depth)) = pending.pop()
    {
        let node = node(operator, depth, room.min(MAX_DETAIL));
        room = room.saturating_sub(node.detail.len());
        nodes.push(node);
        let inputs = operator.children().into_iter().rev();
        pending.extend(inputs.map(|input| (input.as_ref(), depth + 1)));
    }
    nodes.into()
}

/// A scan's metrics, and those of a stage and of what reads it, are few and all of interest.
pub(crate) fn shows_all_metrics(operator: &dyn ExecutionPlan) -> bool {
    let name = operator.name();
    operator.children().is_empty() || name == "Stage" || name.starts_with("Network")
}

fn node(operator: &dyn ExecutionPlan, depth: usize, room: usize) -> PlanNode {
    let mut node = PlanNode {
        depth,
        name: operator.name().to_owned(),
        detail: detail(operator, room),
        rows: None,
        time: None,
        metrics: Vec::new(),
    };
    let shows_all = shows_all_metrics(operator);
    let metrics = operator.metrics().unwrap_or_default().aggregate_by_name();
    for metric in metrics.sorted_for_display().timestamps_removed().iter() {
        let (name, value) = (metric.value().name(), metric.value().as_usize() as u64);
        let mut add = |unit| {
            let name = name.to_owned();
            node.metrics.push(Metric { name, value, unit });
        };
        match metric.value() {
            MetricValue::OutputRows(_) => node.rows = Some(value),
            MetricValue::ElapsedCompute(_) => node.time = Some(Duration::from_nanos(value)),
            MetricValue::SpilledBytes(_) if value > 0 => add(MetricUnit::Bytes),
            MetricValue::Time { .. } if shows_all => add(MetricUnit::Nanoseconds),
            MetricValue::Count { .. } if shows_all && name.contains("bytes") => {
                add(MetricUnit::Bytes);
            }
            MetricValue::Count { .. } if shows_all => add(MetricUnit::Count),
            _ => {}
        }
    }
    node
}

fn detail(operator: &dyn ExecutionPlan, room: usize) -> String {
    let mut bounded = Bounded(String::new(), room);
    let line = fmt::from_fn(|f| operator.fmt_as(DisplayFormatType::Default, f));
    let is_cut = room == 0 || write!(bounded, "{line}").is_err();
    match bounded.0.split_once(": ") {
        Some((_, detail)) if is_cut => format!("{detail}…"),
        Some((_, detail)) => detail.to_owned(),
        None => String::new(),
    }
}

/// Text, and how long it may become. Writing more fails.
struct Bounded(String, usize);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fitting = text.floor_char_boundary(self.1 - self.0.len());
        self.0.push_str(&text[..fitting]);
        (fitting == text.len()).then_some(()).ok_or(fmt::Error)
    }
}
