//! `EXPLAIN [ANALYZE]`: the physical plan as one text, wrapped to fit a terminal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::human_readable_duration;
use datafusion::physical_plan::metrics::MetricValue;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use futures::{StreamExt, TryStreamExt, stream};
use sandbar_common::Result;
use sandbar_sql_ext::Query;

use super::Request;
use crate::queries::shows_all_metrics;
use crate::rows::Output;

const WIDTH: usize = 100;
/// However deep an operator is, its lines have this much room.
const MIN_TEXT_WIDTH: usize = 60;

pub(super) fn schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new(
        "Query Plan",
        DataType::Utf8,
        true,
    )]))
}

impl Request {
    pub(super) async fn explain(&self, query: &Query, analyze: bool) -> Result<Output> {
        let began = Instant::now();
        let analyzed = self.plan_query(query).await?;
        let plan = self
            .pipeline
            .optimize(analyzed.plan, self.start_time)
            .await?;
        let plan = self.pipeline.distribute(plan)?;
        Ok(self.show_plan(None, plan, analyze.then(|| began.elapsed())))
    }

    /// With the time that `planning` took, this also runs the plan and shows what it did.
    pub(super) fn show_plan(
        &self,
        heading: Option<String>,
        plan: Arc<dyn ExecutionPlan>,
        planning: Option<Duration>,
    ) -> Output {
        let task = Arc::clone(&self.pipeline.task_context);
        let Output {
            mut batches,
            progress,
            ..
        } = Output::new(plan.schema(), Arc::clone(&plan), task);
        let report = async move {
            let mut lines = Vec::from_iter(heading);
            if let Some(planning) = planning {
                let (began, mut rows) = (Instant::now(), 0);
                while let Some(batch) = batches.try_next().await? {
                    rows += batch.num_rows();
                }
                let [planning, execution] = [planning, began.elapsed()]
                    .map(|time| human_readable_duration(time.as_nanos() as u64));
                lines.push(format!(
                    "Planning: {planning}, Execution: {execution}, Rows: {rows}"
                ));
            }
            render(plan.as_ref(), 0, planning.is_some(), &mut lines);
            let text = StringArray::from(vec![lines.join("\n")]);
            Ok::<_, sandbar_common::Error>(RecordBatch::try_new(schema(), vec![Arc::new(text)])?)
        };
        Output {
            schema: schema(),
            batches: stream::once(report).boxed(),
            progress,
        }
    }
}

fn render(plan: &dyn ExecutionPlan, indent: usize, with_metrics: bool, lines: &mut Vec<String>) {
    wrap(
        displayable(plan).one_line().to_string().trim_end(),
        indent,
        "- ",
        lines,
    );
    if with_metrics && let Some(metrics) = metrics(plan) {
        wrap(&metrics, indent + 4, "", lines);
    }
    for child in plan.children() {
        render(child.as_ref(), indent + 2, with_metrics, lines);
    }
}

/// Of most operators' dozens: rows, time, and any spill.
fn metrics(plan: &dyn ExecutionPlan) -> Option<String> {
    let shows_all = shows_all_metrics(plan);
    let metrics = plan
        .metrics()?
        .aggregate_by_name()
        .sorted_for_display()
        .timestamps_removed();
    let shown = metrics
        .iter()
        .map(|metric| metric.value())
        .filter(|value| match value {
            MetricValue::OutputRows(_) | MetricValue::ElapsedCompute(_) => true,
            MetricValue::SpilledBytes(bytes) => bytes.value() > 0,
            MetricValue::OutputBytes(_) | MetricValue::OutputBatches(_) => false,
            _ => shows_all,
        });
    let shown: Vec<_> = shown
        .map(|value| format!("{}={value}", value.name()))
        .collect();
    (!shown.is_empty()).then(|| shown.join(", "))
}

/// Breaks lines after commas. Those that continue an operator line up with its metrics.
fn wrap(text: &str, indent: usize, bullet: &str, lines: &mut Vec<String>) {
    let width = WIDTH.max(indent + MIN_TEXT_WIDTH);
    let hanging = " ".repeat(indent + 2 * bullet.len());
    let mut line = " ".repeat(indent) + bullet;
    for (position, item) in text.split_inclusive(", ").enumerate() {
        if position > 0 && line.len() + item.trim_end().len() > width {
            lines.push(
                std::mem::replace(&mut line, hanging.clone())
                    .trim_end()
                    .to_owned(),
            );
        }
        line += item;
    }
    lines.push(line);
}
