// Chooses the page, and refreshes it for as long as somebody can see it.

import { Refusal, address, get, href } from "./api.js";
import { h, patch } from "./dom.js";
import { cluster, health } from "./pages/cluster.js";
import { deadLetters } from "./pages/dead_letters.js";
import { limit, limits, queue } from "./pages/limits.js";
import { failures, keys, runs, waiting } from "./pages/listings.js";
import { overview } from "./pages/overview.js";
import { run } from "./pages/run.js";
import { schedules } from "./pages/schedules.js";
import { search } from "./pages/search.js";
import { offerSignOut, signIn } from "./pages/sign_in.js";
import { tenant, tenants } from "./pages/tenants.js";
import { workflow } from "./pages/workflow.js";
import { card, empty, notice } from "./parts.js";
import { clock, now, sentence, setClock } from "./words.js";

const REFRESH_MS = 2000;
const AIM_MS = 1000; // rows hold still while the pointer moves over them
const PAGES = new Map(Object.entries({
  "": overview, workflow, runs, failures, waiting, keys, limits, limit, queue, tenants, tenant, schedules,
  "dead-letters": deadLetters, cluster, run, search,
}));
const MENU = {
  "": "Overview", runs: "Runs", failures: "Failures", waiting: "Waiting", keys: "Busiest keys", limits: "Limits",
  tenants: "Tenants", schedules: "Schedules", "dead-letters": "Dead letters", cluster: "Nodes and workers",
};
const PROBLEMS = {
  node: "No node is answering", kafka: "Kafka cannot be read", console: "The console is not answering",
  not_found: "Not found", input: "That cannot be shown",
};

const element = (id) => document.getElementById(id);
let turn = 0;
let timer;
let aimedAt = 0;
let shownAt = null; // when this page last had fresh data

function menu({ app, page, query }) {
  const entry = (target, label, current) => h("a", { href: target, title: label, "aria-current": current && "page" }, label);
  return [
    h("a.brand", { href: href("") }, h("img", { src: "static/icon.svg", alt: "" }), h("span", "Tidegate", h("small", app.name))),
    Object.entries(MENU).map(([name, label]) => entry(href(name), label, name === page)),
    h("h2", "Workflows"),
    app.workflows.map(({ name }) => entry(href("workflow", { name }), name, page === "workflow" && query.name === name)),
  ];
}

// The first child is for a problem that arises while older data is shown.
function show(content) {
  patch(element("page"), h("div", { role: "alert" }), h("div.stack", content));
  element("page").ariaBusy = null;
}

function fail(error) {
  if (!(error instanceof Refusal)) reportError(error);
  const title = PROBLEMS[error.kind] ?? "Something went wrong";
  const text = `${sentence(error.message)}.`.split("`").map((part, index) => (index % 2 ? h("code", part) : part));
  if (error.kind === "token") show(signIn());
  else if (shownAt === null) show(card(null, null, empty(title, text)));
  else patch(element("page").firstElementChild, notice("bad", title, h("span", text, ` This page is as of ${clock(shownAt)}.`)));
}

async function load(mine) {
  const { page, query } = address();
  const app = await get("app");
  if (mine !== turn) return;
  setClock(app.now);
  const view = { app, page, query, members: get("members") };
  document.title = `${app.name} · Tidegate`;
  patch(element("nav"), menu(view));
  view.members.catch(() => null).then((members) => patch(element("health"), health(app, members)));
  if (!PAGES.has(page)) throw new Refusal("not_found", "the console has no such page");
  if (page === "search" && shownAt !== null) return; // it asks every workflow, so only once
  const content = await PAGES.get(page)(view);
  while (shownAt !== null && Date.now() - aimedAt < AIM_MS) await new Promise((go) => setTimeout(go, 100));
  if (mine !== turn) return;
  show(content);
  shownAt = now();
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++turn;
  if (document.hidden) return;
  let locked = false;
  try {
    await load(mine);
  } catch (error) {
    locked = error.kind === "token";
    if (mine === turn) fail(error);
    if (error.kind === "console") patch(element("health"));
  }
  document.body.classList.toggle("locked", locked);
  if (mine === turn && !locked) timer = setTimeout(refresh, REFRESH_MS);
}

function navigate() {
  shownAt = null;
  document.querySelector("dialog")?.close();
  element("page").replaceChildren();
  show(h("p.loading", "Asking the nodes…"));
  scrollTo(0, 0);
  refresh();
}

/** The page stays, since the click that ended the typing may still be under way. */
function refiltered() {
  shownAt = null;
  element("page").ariaBusy = "true";
  refresh();
}

element("search").onsubmit = (event) => {
  event.preventDefault();
  const wanted = href("search", { q: event.target.q.value });
  if (wanted === location.hash) navigate();
  else location.hash = wanted;
};

const root = document.documentElement.dataset;
root.theme = localStorage.getItem("theme") ?? "";
element("theme").onclick = () => {
  const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = dark ? "light" : "dark";
  localStorage.setItem("theme", root.theme);
};

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select, textarea")) return;
  event.preventDefault();
  element("search").q.select();
});
addEventListener("pointermove", (event) => { aimedAt = event.target.closest?.("tbody") ? Date.now() : 0; });
addEventListener("hashchange", navigate);
addEventListener("refiltered", refiltered);
addEventListener("acted", refresh);
document.addEventListener("visibilitychange", refresh);
offerSignOut(element("sign-out"));
navigate();
