// The pages of running and past statements, from every protocol.

import { BROWSING } from "./client.js";
import { blank, card, failure, figures, fill, h, icon, meter, redraw } from "./dom.js";
import { ago, bytes, count, duration, moment } from "./format.js";
import { poll, request } from "./http.js";
import { planView } from "./plan.js";
import { href, openInEditor } from "./routes.js";

/**
 * @typedef {object} Query
 * @property {string} id
 * @property {string} user
 * @property {string} protocol
 * @property {string | null} source
 * @property {string} text
 * @property {"QUEUED" | "PLANNING" | "RUNNING" | "FINISHED" | "FAILED"} state
 * @property {number} created
 * @property {number} queuedMillis
 * @property {number} planningMillis
 * @property {number} elapsedMillis
 * @property {number | null} progress
 * @property {number} rowsScanned
 * @property {number} rows
 * @property {number} peakMemory
 * @property {number} spilledBytes
 * @property {boolean} mayCancel
 * @property {{ name: string, message: string } | null} error
 */

const API = "api/queries";
const REFRESH_MILLIS = 1000;
const MOST_LISTED = 200;
const CANCELED = ["USER_CANCELED", "ADMINISTRATIVELY_KILLED"];

const isActive = (/** @type {Query} */ query) =>
  query.state !== "FINISHED" && query.state !== "FAILED";
/** @type {Record<string, (query: Query) => boolean>} */
const FILTERS = {
  All: () => true,
  Running: isActive,
  Finished: (query) => query.state === "FINISHED",
  Failed: (query) => query.state === "FAILED",
};

/**
 * @param {string} id
 * @returns {Promise<Query & { plan: import("./plan.js").Operator[] }>}
 */
export const fetchQuery = async (id) => (await request(`${API}/${encodeURIComponent(id)}`)).json();

/** @param {Query} query */
function badge(query) {
  if (CANCELED.includes(query.error?.name ?? "")) return h("span.chip", {}, "Canceled");
  const tone = isActive(query) ? "live" : query.error ? "bad" : "good";
  return h(
    `span.chip.${tone}`,
    { title: query.error?.name },
    query.state[0] + query.state.slice(1).toLowerCase(),
  );
}

/**
 * @param {Query} query
 * @param {HTMLElement} notice Where a refusal is shown.
 */
function cancelButton(query, notice) {
  const cancel = () =>
    request(`${API}/${query.id}`, { method: "DELETE" }).catch((it) => fill(notice, failure(it)));
  return (
    isActive(query) &&
    query.mayCancel &&
    h("button.danger", { onclick: cancel }, icon("stop"), "Cancel")
  );
}

/** @param {AbortSignal} signal Aborts when the page is left. */
export function queriesPage(signal) {
  /** @type {Query[]} */
  let queries = [];
  let filter = "All";
  const [notice, tabs, list] = [h(""), h(".tabs", { role: "tablist" }), h("section.card")];
  const search = h("input", {
    type: "search",
    placeholder: "Search SQL, user or id",
    "aria-label": "Search",
    oninput: draw,
  });

  /** @param {Query} query */
  function line(query) {
    const text = h("a.sql", { href: href("queries", query.id) }, query.text);
    return h(
      "tr",
      {},
      h("td", {}, badge(query)),
      h("td.wide", {}, text, isActive(query) && meter(query.progress ?? 0)),
      h("td", {}, query.user),
      h("td.muted.short", { title: query.protocol }, query.source ?? query.protocol),
      h("td.muted", { title: moment(query.created) }, ago(query.created)),
      h("td.number", {}, duration(query.elapsedMillis)),
      h("td.number", {}, count(query.rows)),
      h("td.number", {}, cancelButton(query, notice)),
    );
  }

  function draw() {
    const wanted = search.value.trim().toLowerCase();
    const found = queries.filter((it) =>
      `${it.id} ${it.user} ${it.text}`.toLowerCase().includes(wanted),
    );
    const tab = (/** @type {string} */ name) => {
      const attributes = {
        role: "tab",
        "aria-selected": String(name === filter),
        onclick: () => ((filter = name), draw()),
      };
      return h("button", attributes, name, h("span.tally", {}, found.filter(FILTERS[name]).length));
    };
    fill(tabs, Object.keys(FILTERS).map(tab));
    const shown = found
      .filter(FILTERS[filter])
      .sort((a, b) => Number(isActive(b)) - Number(isActive(a)));
    const head = ["State", "Statement", "User", "Client", "Started"].map((name) =>
      h("th", {}, name),
    );
    const numbers = ["Time", "Rows", ""].map((name) => h("th.number", {}, name));
    const table = h(
      "table.list",
      {},
      h("thead", {}, h("tr", {}, head, numbers)),
      h("tbody", {}, shown.slice(0, MOST_LISTED).map(line)),
    );
    redraw(list, shown.length ? table : blank("pulse", "No statements to show."));
  }

  async function refresh() {
    try {
      queries = (await (await request(API)).json()).filter(
        (/** @type {Query} */ it) => it.source !== BROWSING,
      );
      if (!tabs.matches(":active")) draw();
    } catch (error) {
      fill(list, failure(error));
    }
    return true;
  }

  poll(refresh, REFRESH_MILLIS, signal);
  return h(
    ".page",
    {},
    h("header", {}, h("h1", {}, "Queries")),
    h(".filters", {}, tabs, search),
    notice,
    list,
  );
}

/**
 * @param {string} id
 * @param {AbortSignal} signal
 */
export function queryPage(id, signal) {
  const [page, notice] = [h(".page"), h("")];

  /** @param {Awaited<ReturnType<typeof fetchQuery>>} query */
  function draw(query) {
    const open = h(
      "button",
      { onclick: () => openInEditor(query.text) },
      icon("code"),
      "Open in editor",
    );
    const origin = `${query.user} · ${query.source ?? query.protocol} · ${moment(query.created)}`;
    const trail = h("p.trail", {}, h("a", { href: href("queries") }, "Queries"), ` / ${origin}`);
    const title = h("", {}, trail, h("h1", {}, query.id, badge(query)));
    redraw(
      page,
      h("header", {}, title, h(".actions", {}, cancelButton(query, notice), open)),
      notice,
      isActive(query) && meter(query.progress ?? 0),
      query.error && failure(query.error),
      figures([
        ["Elapsed", duration(query.elapsedMillis)],
        ["Queued", duration(query.queuedMillis)],
        ["Planning", duration(query.planningMillis)],
        ["Rows scanned", count(query.rowsScanned)],
        ["Rows", count(query.rows)],
        ["Peak memory", bytes(query.peakMemory)],
        ["Spilled", bytes(query.spilledBytes)],
      ]),
      card("Statement", h("pre.text", {}, query.text)),
      card("Plan", planView(query.plan)),
    );
    return isActive(query);
  }

  poll(
    () => fetchQuery(id).then(draw, (error) => (fill(page, failure(error)), false)),
    REFRESH_MILLIS,
    signal,
  );
  return page;
}
