// A page's filters. They live in its address, so that it can be shared.

import { address, get, href, keyOf, keyText } from "./api.js";
import { h } from "./dom.js";
import { code, empty, labelCode } from "./parts.js";
import { instant, localTime, now, sentence, zone } from "./words.js";

const LABEL = "label."; // begins the name of a label's parameter
const PERIODS = { "": "Any time", "1h": "Last hour", "1d": "Last day", "7d": "Last 7 days", "30d": "Last 30 days" };

export const labelQuery = (name, text) => ({ [LABEL + name]: keyText(text) });
const labelsOf = (query) => Object.entries(query).filter(([name]) => name.startsWith(LABEL)).map(([name, text]) => [name.slice(LABEL.length), text]);

/** The address's filters, as the API takes them. */
export function filtersOf({ query }) {
  const { workflow, status, tenant, key, since, until, error_group, name } = query;
  const labels = labelsOf(query);
  return { workflow, status, tenant, key, since, until, error_group, name, labels: labels.length ? JSON.stringify(Object.fromEntries(labels)) : null };
}

/** The same filters in words, as `facts` takes them. */
export function filterFacts({ query }) {
  const { workflow, status, tenant, key, since, until, error_group } = query;
  const time = (text) => text && (Date.parse(text) && text.includes("T") ? instant(Date.parse(text)) : `${text} ago`);
  const labels = labelsOf(query).map(([name, text]) => h("div", labelCode(name, keyOf(text))));
  return {
    "Workflow": workflow || "All", "Tenant": tenant ? code(tenant) : "All", "State": status, "Key": key && code(keyOf(key)),
    "Labels": labels.length > 0 && labels, "Since": time(since), "Until": time(until), "Error group": error_group && code(error_group),
  };
}

/** Where workflows' keys differ in their fields, a comma may have been read the other way. */
export const commaHint = ({ query: { key } }) => key && keyText(key) !== key &&
  [" If the key is of one field, write it as ", code(keyText(key)), "."];

export const list = (kind, view, more) => get("list", { kind, ...filtersOf(view), cursor: view.query.cursor, ...more });
export const isFiltered = (view) => Object.values(view.query).some(Boolean);

/** Any change to a filter goes back to the first page. */
const refiltered = (view, change) => href(view.page, { ...address().query, cursor: null, ...change });
const refilter = (view, change) => { location.hash = refiltered(view, change); };
/** A link's attributes. A filter may have been typed since it was drawn. */
const leadingTo = (view, change) =>
  ({ href: refiltered(view, change), onclick: ({ currentTarget }) => currentTarget.setAttribute("href", refiltered(view, change)) });

/** What is typed is in the address at once, and the page is not cleared under the pointer. */
function typed(view, change) {
  if (address().page !== view.page) return;
  history.pushState(null, "", refiltered(view, change));
  dispatchEvent(new Event("refiltered"));
}

/** The address once it holds all that the filters show, or null if one of them cannot be used. */
export function shownAddress() {
  const inputs = [...document.querySelectorAll(".filters input")];
  if (!inputs.every((input) => input.reportValidity())) return null;
  const edited = (input) => input.type === "datetime-local" && !Object.is(Date.parse(input.value), Date.parse(input.defaultValue));
  inputs.find(edited)?.form.requestSubmit();
  return address();
}

export const filterBar = (...children) => h("div.filters", children);

export const tabs = (view, name, options) =>
  h("div.tabs", options.map(([option, label = sentence(option)]) =>
    h("a", { ...leadingTo(view, { [name]: option }), "aria-current": (view.query[name] ?? "") === option && "true" }, label)));

const select = (label, options, chosen, choose) => h("select", { "aria-label": label, onchange: (event) => choose(event.target.value) },
  options.map(([option, text]) => h("option", { value: option, selected: option === chosen }, text)));

export function choiceFilter(view, name, label, all, choices) {
  const chosen = view.query[name] ?? "";
  const options = [...new Set(["", ...choices, chosen])].map((choice) => [choice, choice || all]);
  return select(label, options, chosen, (choice) => refilter(view, { [name]: choice }));
}

export const workflowFilter = (view) =>
  choiceFilter(view, "workflow", "Workflow", "All workflows", view.app.workflows.map((each) => each.name));

export const textFilter = (view, name) => h("input.short", {
  "aria-label": sentence(name), placeholder: sentence(name), value: view.query[name], spellcheck: "false",
  onchange: (event) => typed(view, { [name]: event.target.value }),
});

/** A filter that is in force, and a way to lift it. */
export const chosenFilter = (view, name, ...label) =>
  h("a.chip", { ...leadingTo(view, { [name]: null }), title: "Remove this filter" }, label, " ×");

export function labelFilter(view) {
  function onchange({ target }) {
    const [, name, text] = /^\s*([^=]+?)\s*=(.*)$/s.exec(target.value) ?? [];
    target.setCustomValidity(name || !target.value ? "" : "Write a label as name=value.");
    if (!target.reportValidity() || !name) return;
    typed(view, { [LABEL + name]: text || keyText(text) });
    target.value = "";
  }
  return [h("input.short", { "aria-label": "Label", placeholder: "label=value", spellcheck: "false", onchange }),
    labelsOf(view.query).map(([name, text]) => chosenFilter(view, LABEL + name, labelCode(name, keyOf(text))))];
}

export const between = (since, until) => ({ since: new Date(since).toISOString(), until: new Date(until).toISOString() });

export function timeFilter(view) {
  const { since = "", until } = view.query;
  const exact = Boolean(until) || !Object.hasOwn(PERIODS, since);
  const choose = (period) => refilter(view, period === "between" ? between(now() - 3_600_000, now()) : { since: period, until: null });
  const field = (name, label) => h("input", { type: "datetime-local", step: 1, name, "aria-label": label, value: localTime(Date.parse(view.query[name])) });
  function onsubmit(event) {
    event.preventDefault();
    typed(view, Object.fromEntries([...new FormData(event.target)].map(([name, text]) => [name, text && new Date(text).toISOString()])));
  }
  return [select("Time", [...Object.entries(PERIODS), ["between", "Between…"]], exact ? "between" : since, choose),
    exact && h("form.filters", { onsubmit }, field("since", "From"), field("until", "Until"), h("span.quiet", zone(now())), h("button", "Apply"))];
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
