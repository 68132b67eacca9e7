// Signs in, draws the frame, and shows the page that the address names.

import { Session, browse } from "./client.js";
import { failure, fill, h, icon } from "./dom.js";
import { signIn, signOut } from "./login.js";
import { nodesPage } from "./nodes.js";
import { queriesPage, queryPage } from "./queries.js";
import { currentRoute, href } from "./routes.js";
import { tablePage } from "./table.js";
import { catalogTree } from "./tree.js";
import { workbench } from "./workbench.js";

const THEME = "sandbar.theme";

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (localStorage.getItem(THEME) ?? system) === "dark" ? "light" : "dark";
  if (other === system) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, other);
  applyTheme();
}

async function start() {
  const { user, logins } = await signIn();
  const session = new Session("sandbar-console");
  const [place] = await browse("SELECT current_catalog AS c, current_schema AS s").catch(() => []);
  Object.assign(session, { catalog: place?.c ?? "", schema: place?.s ?? "" });
  addEventListener("signedout", () => location.reload());

  const editor = workbench(session, user);
  const other = h(".scroller");
  const links = [
    h("a", { href: href() }, icon("code"), "Editor"),
    h("a", { href: href("queries") }, icon("pulse"), "Queries"),
    h("a", { href: href("nodes") }, icon("nodes"), "Nodes"),
  ];
  let leaving = new AbortController();

  function navigate() {
    leaving.abort();
    const { signal } = (leaving = new AbortController());
    const [name, ...rest] = currentRoute();
    let page = null;
    if (name === "queries") page = rest.length ? queryPage(rest[0], signal) : queriesPage(signal);
    if (name === "nodes") page = nodesPage(signal);
    if (name === "table" && rest.length === 3) page = tablePage(rest);
    fill(other, page).hidden = !page;
    editor.element.hidden = Boolean(page);
    links[0].ariaCurrent = page ? null : "page";
    links[1].ariaCurrent = name === "queries" ? "page" : null;
    links[2].ariaCurrent = name === "nodes" ? "page" : null;
    if (!page) editor.focus();
  }

  const bar = h(
    "header.top",
    {},
    h("a.brand", { href: href() }, h("img", { src: "logo.svg", alt: "" }), "Sandbar"),
    h("nav", {}, links),
    h(
      "button.quiet",
      { title: "Light or dark", "aria-label": "Light or dark", onclick: switchTheme },
      icon("moon"),
    ),
    h("span.user", {}, h("span.avatar", { "aria-hidden": "true" }, [...user][0]), user),
    h("button.quiet", { onclick: signOut }, logins ? "Sign out" : "Switch user"),
  );
  const tree = catalogTree([session.catalog, session.schema]);
  fill(document.body, h(".frame", {}, bar, tree, h("main", {}, editor.element, other)));
  addEventListener("hashchange", navigate);
  navigate();
}

applyTheme();
start().catch((error) => fill(document.body, failure(error)));
