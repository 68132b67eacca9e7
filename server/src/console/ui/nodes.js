// The page of the server and its workers.

import { failure, figures, fill, h, redraw } from "./dom.js";
import { bytes, count } from "./format.js";
import { poll, request } from "./http.js";

/**
 * @typedef {object} ClusterNode
 * @property {string | null} id
 * @property {string | null} uri
 * @property {boolean} isCoordinator
 * @property {keyof typeof STATES} state
 * @property {string | null} problem
 * @property {Record<string, number> | null} load
 */

const REFRESH_MILLIS = 1000;
const STATES = {
  active: ["Active", "good"],
  shutting_down: ["Draining", "warn"],
  inactive: ["Inactive", "bad"],
};
/** @type {[string, string, (value: number) => string][]} */
const LOAD = [
  ["Cores", "cores", count],
  ["Queries", "runningQueries", count],
  ["Memory", "memoryBytes", bytes],
  ["Cache", "cacheBytes", bytes],
  ["Tasks run", "tasks", count],
  ["Sent", "sentBytes", bytes],
];

/** @param {ClusterNode} node */
function line({ id, uri, isCoordinator, state, problem, load }) {
  const [label, tone] = STATES[state];
  return h(
    "tr",
    {},
    h("td", {}, h(`span.chip.${tone}`, {}, label)),
    h("td.wide", {}, h("code", { title: id }, uri), problem && h(".problem", {}, problem)),
    h("td.muted", {}, isCoordinator ? "Server" : "Worker"),
    LOAD.map(([, key, format]) => h("td.number", {}, load && format(load[key]))),
  );
}

/** @param {ClusterNode[]} nodes */
function summary(nodes) {
  const workers = nodes.filter((it) => !it.isCoordinator);
  if (!workers.length) {
    return h("p.muted", {}, "This server runs every query itself. cluster.workers adds machines.");
  }
  const active = workers.filter((it) => it.state === "active");
  const total = (/** @type {string} */ key) =>
    active.reduce((sum, it) => sum + (it.load?.[key] ?? 0), 0);
  return figures([
    ["Active workers", `${active.length} of ${workers.length}`],
    ["Cores", count(total("cores"))],
    ["Memory of queries", bytes(total("memoryBytes"))],
    ["Cache", bytes(total("cacheBytes"))],
  ]);
}

/** @param {AbortSignal} signal Aborts when the page is left. */
export function nodesPage(signal) {
  const content = h(".stack");

  async function refresh() {
    try {
      const nodes = await (await request("api/nodes")).json();
      const head = h(
        "tr",
        {},
        ["State", "Address", "Role"].map((name) => h("th", {}, name)),
        LOAD.map(([name]) => h("th.number", {}, name)),
      );
      const table = h("table.list.nodes", {}, h("thead", {}, head), h("tbody", {}, nodes.map(line)));
      redraw(content, summary(nodes), h("section.card", {}, table));
    } catch (error) {
      fill(content, failure(error));
    }
    return true;
  }

  poll(refresh, REFRESH_MILLIS, signal);
  return h(".page", {}, h("header", {}, h("h1", {}, "Nodes")), content);
}
