// A statement's plan, with each operator's time and rows, what its scans skipped, and its stages.

import { blank, h, meter } from "./dom.js";
import { bytes, count, counted, duration } from "./format.js";

/**
 * @typedef {object} Operator
 * @property {number} depth
 * @property {string} name
 * @property {string} detail
 * @property {number | null} rows
 * @property {number | null} millis
 * @property {Record<string, number>} metrics
 */

/** Deeper operators stand no further in, and keep their room. */
const MOST_INDENTS = 24;

/** @param {Operator[]} operators */
export function planView(operators) {
  if (!operators.length) return blank("plan", "There is no plan to show for this statement.");
  const total = operators.reduce((sum, it) => sum + (it.millis ?? 0), 0) || 1;
  const lines = operators.map(({ depth, name, detail, rows, millis, metrics }) => {
    const isStage = name === "Stage";
    const step = h(
      depth ? ".step.input" : ".step",
      { style: { marginLeft: `${14 * Math.min(depth, MOST_INDENTS)}px` } },
      h(".what", {}, h("b", {}, name.replace(/Exec$/, "")), h("code", { title: detail }, detail)),
      h(".chips", {}, isStage ? workers(metrics) : remarks(metrics)),
    );
    const time = millis !== null && h(".timing", {}, meter(millis / total), duration(millis));
    return h(
      isStage ? "tr.stage" : "tr",
      {},
      h("td.wide", {}, step),
      h("td.number", {}, rows !== null && count(rows)),
      h("td.number", {}, time),
    );
  });
  const head = h(
    "tr",
    {},
    h("th", {}, "Operator"),
    h("th.number", {}, "Rows"),
    h("th.number", {}, "CPU time"),
  );
  return h("table.list.plan", {}, h("thead", {}, head), h("tbody", {}, lines));
}

/** @param {Record<string, number>} times The nanoseconds that each worker computed for a stage. */
function workers(times) {
  return Object.entries(times).map(([worker, time]) =>
    h("span.chip.live", {}, `${worker} · ${duration(time / 1e6)}`),
  );
}

/** @param {Record<string, number>} metrics */
function remarks(metrics) {
  const {
    files_scanned: read,
    files_skipped: skipped = 0,
    cache_hits: hits = 0,
    cache_misses: misses = 0,
  } = metrics;
  const chip = (/** @type {string} */ text, isSaving = false) =>
    h(isSaving ? "span.chip.good" : "span.chip", {}, text);
  return [
    read !== undefined &&
      chip(`${count(skipped)} of ${counted(read + skipped, "file")} pruned`, skipped > 0),
    metrics.row_groups_skipped > 0 &&
      chip(`${counted(metrics.row_groups_skipped, "row group")} pruned`, true),
    metrics.page_rows_skipped > 0 &&
      chip(`${counted(metrics.page_rows_skipped, "row")} pruned by page`, true),
    metrics.rows_scanned > 0 && chip(`${counted(metrics.rows_scanned, "row")} scanned`),
    metrics.bytes_read > 0 && chip(`${bytes(metrics.bytes_read)} read`),
    metrics.bytes_transferred > 0 && chip(`${bytes(metrics.bytes_transferred)} received`),
    metrics.retries > 0 && h("span.chip.warn", {}, `${counted(metrics.retries, "attempt")} lost`),
    hits > 0 && chip(`${Math.round((100 * hits) / (hits + misses))}% from cache`),
    metrics.spilled_bytes > 0 && h("span.chip.warn", {}, `${bytes(metrics.spilled_bytes)} spilled`),
  ];
}
