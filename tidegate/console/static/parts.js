// The pieces that pages are made of.

import { href, targetOf } from "./api.js";
import { h } from "./dom.js";
import { instant, number, relative, sentence } from "./words.js";

const TONES = {
  good: ["succeeded", "admitted", "resumed", "unpaused"],
  busy: ["running", "ready", "restarted"],
  calm: ["sleeping"],
  warn: ["waiting", "paused", "parked", "dropped", "expired", "retry", "stalled", "restoring", "draining"],
  bad: ["failed", "rejected", "abandoned", "dead_letter"],
};

const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "plain";

export const badge = (state, tone = toneOf(state)) => h(`span.badge.${tone}`, state.replaceAll("_", " "));
export const quiet = (...children) => h("span.quiet", children);
export const none = () => quiet("–");
export const code = (text) => (text === null || text === undefined ? none() : h("code", { title: text }, text === "" ? '""' : text));
export const when = (ms) => (ms ? h("time", { title: instant(ms) }, relative(ms)) : none());
export const link = (page, query, ...children) => h("a", { href: href(page, query) }, children);
export const workflowLink = (name) => link("workflow", { name }, name);
export const itemLink = (item) => link("run", targetOf(item), code(item.run_id ?? item.start_id));
export const count = (value, page, query) => (!value ? quiet("0") : page ? link(page, query, number(value)) : number(value));

export const heading = (title, about, ...actions) =>
  h("div.heading", h("div", h("h1", title), about && h("p", about)), h("div.actions", actions));

export const card = (title, aside, ...children) =>
  h("section.card", { "aria-label": title, "data-key": title }, title && h("div.top", h("h2", title), aside && h("div.aside", aside)), children);

export const empty = (title, ...hint) => h("div.empty", h("strong", title), h("p", hint));

export const notice = (tone, title, ...children) => h(`div.notice.${tone}`, h("strong", title), h("div", children));

export const facts = (pairs) =>
  h("dl.facts", Object.entries(pairs).map(([name, fact]) => fact && [h("dt", name), h("dd", fact)]));

/** A column is [heading, cell of an item, class]. `key` names an item's row. */
export function table(columns, items, key, otherwise) {
  if (!items.length) return otherwise;
  const shown = columns.filter(Boolean);
  const row = (item) =>
    h("tr", { "data-key": key(item) }, shown.map(([, cell, kind]) => h("td", { class: kind }, cell(item))));
  return h("div.scroll", h("table",
    h("thead", h("tr", shown.map(([name, , kind]) => h("th", { class: kind }, name)))),
    h("tbody", items.map(row))));
}

/** A user's value, as the server has written it out. */
export function value(shown) {
  if (!shown) return h("p.inset.quiet", "None");
  if (shown.sealed) return h("p.inset.quiet", "Encrypted. The console never shows it.");
  return h("pre", shown.text, shown.omitted > 0 && quiet(`\n… and ${number(shown.omitted)} more characters`));
}

export const meter = (part, whole, tone) =>
  h("span.meter", h(`span.${tone}`, { style: { width: `${Math.min(100, (100 * part) / (whole || 1))}%` } }));

/** Any change to a filter goes back to the first page. */
const refiltered = (view, change) => href(view.page, { ...view.query, cursor: null, ...change });

export const tabs = (view, name, options) =>
  h("div.tabs", options.map(([option, label = sentence(option)]) =>
    h("a", { href: refiltered(view, { [name]: option }), "aria-current": (view.query[name] ?? "") === option && "true" }, label)));

export function workflowFilter(view) {
  const chosen = view.query.workflow ?? "";
  const names = new Set(["", ...view.app.workflows.map((each) => each.name), chosen]);
  const onchange = (event) => { location.hash = refiltered(view, { workflow: event.target.value }); };
  return h("select", { "aria-label": "Workflow", onchange },
    [...names].map((name) => h("option", { value: name, selected: name === chosen }, name || "All workflows")));
}

export function tenantFilter(view) {
  const onchange = (event) => { location.hash = refiltered(view, { tenant: event.target.value }); };
  return h("input.short", { "aria-label": "Tenant", placeholder: "Tenant", value: view.query.tenant, onchange });
}

export function pager(view, page) {
  if (!view.query.cursor && !page.cursor) return null;
  return h("div.pager",
    view.query.cursor && h("a.button", { href: refiltered(view, {}) }, "First page"),
    page.cursor && h("a.button", { href: refiltered(view, { cursor: page.cursor }) }, "Next page"));
}

/** A page can be empty though the list goes on, because the nodes read only so many rows at once. */
export const emptyPage = (page, title, ...hint) =>
  page.cursor ? empty("None in this stretch", "The next page looks further.") : empty(title, hint);
