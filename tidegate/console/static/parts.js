// The pieces that pages are made of.

import { href, keyText, targetOf } from "./api.js";
import { h } from "./dom.js";
import { exact, instant, number, relative } from "./words.js";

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
export const below = (...children) => h("span.below", children);
export const none = () => quiet("–");
export const code = (text) => (text === null || text === undefined ? none() : h("code", { class: text.length > 25 && "long" }, exact(text)));
export const labelCode = (name, text) => code(`${name}=${exact(text)}`);
export const when = (ms) => (ms ? h("time", { title: instant(ms) }, relative(ms)) : none());
export const link = (page, query, ...children) => h("a", { href: href(page, query) }, children);
export const workflowLink = (name) => link("workflow", { name }, name);
export const tenantLink = (name) => (name ? link("tenant", { name }, code(name)) : none());
export const limitLink = (name) => link("limit", { name }, code(name));
export const queueLink = (name, key) => link("queue", { name, key: keyText(key) }, key === null ? "no key" : code(key));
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

/** A column is [heading, cell of an item, class]. `key` names an item's row. On a narrow screen, each cell shows its heading. */
export function table(columns, items, key, otherwise) {
  if (!items.length) return otherwise;
  const shown = columns.filter(Boolean);
  const row = (item) =>
    h("tr", { "data-key": key(item) }, shown.map(([name, cell, kind]) => h("td", { class: kind, "data-label": name }, h("div", cell(item)))));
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
