// Measures a table's files, and says what would make it quicker to read.

import { browse } from "./client.js";
import { bytes, counted } from "./format.js";
import { quoteName, quoteText } from "./sql.js";

/**
 * @typedef {object} Files
 * @property {{ label: string, files: number, isSmall: boolean }[]} sizes
 * @property {number} files
 * @property {number} size
 * @property {number} rows Deleted ones included, and without those of `uncounted` files.
 * @property {number} deleted
 * @property {number} uncounted Files without statistics.
 * @property {number} partitions
 * @property {Record<string, any>} health The table's row in `system.table_health`.
 *
 * @typedef {{ title: string, text: string, sql?: string }} Advice
 */

const MB = 1 << 20;
const SMALL = 32 * MB;
const BOUNDS = [MB / 8, MB, 8 * MB, SMALL, 128 * MB, 512 * MB];
const MANY_PARTITIONS = 100;
const WEEK = 7 * 24 * 3600 * 1000;

/**
 * @param {string[]} path
 * @param {boolean} isPartitioned
 * @returns {Promise<Files>}
 */
export async function measureFiles([catalog, schema, table], isPartitioned) {
  const files = quoteName(catalog, schema, `${table}$files`);
  const bucket = `CASE ${BOUNDS.map((bound, at) => `WHEN size < ${bound} THEN ${at}`).join(" ")} ELSE ${BOUNDS.length} END`;
  const [buckets, [groups], [health]] = await Promise.all([
    browse(`SELECT ${bucket} AS bucket, count(*) AS files, sum(size) AS size, sum(record_count) AS records,
      sum(deleted_record_count) AS deleted, count(record_count) AS counted FROM ${files} GROUP BY 1`),
    browse(`SELECT count(*) AS partitions FROM (
      SELECT count(*) FROM ${files} ${isPartitioned ? 'GROUP BY "partition"' : ""})`),
    browse(`SELECT * FROM system.metadata.table_health WHERE catalog_name = lower(${quoteText(catalog)})
      AND schema_name = lower(${quoteText(schema)}) AND table_name = lower(${quoteText(table)})`),
  ]);
  const total = (/** @type {string} */ key) =>
    buckets.reduce((sum, it) => sum + Number(it[key]), 0);
  return {
    sizes: [...BOUNDS, Infinity].map((bound, at) => ({
      label: bound === Infinity ? "larger" : `< ${bytes(bound)}`,
      files: buckets.find((it) => it.bucket === at)?.files ?? 0,
      isSmall: bound <= SMALL,
    })),
    files: total("files"),
    size: total("size"),
    rows: total("records"),
    deleted: total("deleted"),
    uncounted: total("files") - total("counted"),
    partitions: groups.partitions,
    health,
  };
}

/**
 * @param {string} table As SQL.
 * @param {Files} files
 * @param {import("./history.js").Commit[]} history Newest first.
 * @returns {Advice[]}
 */
export function advise(table, { size, deleted, uncounted, partitions, health }, history) {
  const advice = [];
  if (health.small_file_fix) {
    const text = `${counted(health.small_files, "small file")} can be merged. Fewer files are quicker to scan.`;
    advice.push({ title: "Many small files", text, sql: health.small_file_fix });
  }
  if (health.deleted_row_fix) {
    const text = `${counted(deleted, "deleted row")} still lie in the files, and every scan passes over them.`;
    advice.push({ title: "Deleted rows", text, sql: health.deleted_row_fix });
  }
  if (health.checkpoint_fix) {
    const text = `Every new reader must replay ${counted(health.commits_since_checkpoint, "commit")}.`;
    advice.push({ title: "Long log", text, sql: health.checkpoint_fix });
  }
  if (uncounted > 0) {
    const text = `The log has no statistics for ${counted(uncounted, "file")}, so only partitions can rule them out.`;
    advice.push({ title: "Missing statistics", text });
  }
  if (partitions >= MANY_PARTITIONS && size / partitions < SMALL) {
    const text = `${counted(partitions, "partition")} hold ${bytes(size / partitions)} each. Coarser ones allow larger files.`;
    advice.push({ title: "Small partitions", text });
  }
  const rewrite = history.find(
    (it) =>
      /^(OPTIMIZE|REORG|DELETE|UPDATE|MERGE)/.test(it.operation) && it.time < Date.now() - WEEK,
  );
  if (rewrite) {
    const text = `Version ${rewrite.version} is over a week old. Files that it replaced take room until they are vacuumed.`;
    advice.push({ title: "Old files may remain", text, sql: `VACUUM ${table} DRY RUN` });
  }
  return advice;
}
