// All limits, one limit, and the queue at one of its keys.

import { cancel } from "../actions.js";
import { get, keyOf } from "../api.js";
import { h } from "../dom.js";
import { emptyPage, filterBar, list, pager, textFilter, workflowFilter } from "../filters.js";
import { keysTable, tenantColumn } from "../lists.js";
import { amount, changeLimit, limitActions, origin, overridesTable, resetLimit } from "../overrides.js";
import { card, code, count, empty, facts, heading, itemLink, limitLink, link, meter, none, quiet, table, when, workflowLink } from "../parts.js";
import { tally } from "../route.js";
import { number } from "../words.js";

const forAll = (item) => item.key === null;
const drops = (name) => name.startsWith("rate_limit/"); // it has no queue, and the nodes keep no sum of its use

function limitsTable(items, counts, otherwise) {
  const figure = (kind) => ({ name }) => (drops(name) ? none() : count(tally(counts, { kind, control: name }), "limit", { name }));
  return table([
    ["Limit", ({ name }) => limitLink(name)],
    ["Per key", (item) => amount(item.limit, item.period_ms), "figure"],
    ["Units in use", figure("permits"), "figure"],
    ["Queued", figure("queued"), "figure"],
    items.some((item) => item.at) && ["Override", (item) => item.at && origin(item)],
    ["", limitActions, "act"],
  ], items, ({ name }) => name, otherwise);
}

const overridesCard = (page) => page.items.some((item) => !forAll(item)) &&
  card("Overrides for one key", null, overridesTable(page.items.filter((item) => !forAll(item))));

export async function limits(view) {
  const [page, { counts }] = await Promise.all([list("limits", view, { status: "all", limit: 100 }), get("counts")]);
  const blank = empty("No limits", "Give a workflow or a step ", h("code", "Concurrency"), " or ", h("code", "Throttle"), ".");
  return [
    heading("Limits", "Units and queues are sums over a limit's keys. A step's limit is known once a step has asked for it.", workflowFilter(view)),
    (page.items.some(forAll) || !page.items.length) && card("For all keys", null, limitsTable(page.items.filter(forAll), counts, blank)),
    overridesCard(page),
    pager(view, page),
  ];
}

export async function limit(view) {
  const { name = "" } = view.query;
  const [page, keys, { counts }] = await Promise.all(
    [list("limits", view, { status: "all" }), get("list", { kind: "keys", name, limit: 20 }), get("counts")]);
  if (!page.items.length) return [heading(code(name)), card(null, null, empty("The nodes know no such limit", link("limits", {}, "See all limits")))];
  return [
    heading(["Limit ", code(name)]),
    page.items.some(forAll) && card("For all keys", null, limitsTable(page.items.filter(forAll), counts)),
    !drops(name) && card("Busiest keys", keys.cursor && link("keys", { name }, "All keys"), keysTable(keys.items)),
    overridesCard(page),
    pager(view, page),
  ];
}

const useOf = (key) => facts({
  "Allows": key.limit === null ? "Any number, since the limit was removed" : amount(key.limit, key.period_ms),
  "Override": key.override && [origin(key.override), key.override.key === null && quiet(" (for all keys)")],
  "Units in use": [number(key.in_use), meter(key.in_use, key.limit, "busy")],
  "Queued": [number(key.waiting), key.max_waiting !== null && quiet(` (at most ${number(key.max_waiting)})`)],
  "Over the whole limit": key.oversize > 0 && number(key.oversize),
  "Waiting at another limit": key.waiting_elsewhere > 0 && number(key.waiting_elsewhere),
  [key.hold_until ? "The hold ends" : "Units return"]: key.until && when(key.until),
});

function sharesTable(items) {
  const shares = [...new Map(items.map((item) => [item.share, item])).values()];
  const longest = Math.max(...shares.map((item) => item.waiting));
  return table([
    ["Share", (item) => code(item.share)],
    ["Weight", (item) => String(item.weight), "figure"],
    ["Waiting", (item) => [number(item.waiting), meter(item.waiting, longest, "warn")], "figure"],
  ], shares, (item) => item.share);
}

const queueTable = (items, otherwise) => table([
  ["Waits", (item) => [itemLink(item), item.step !== null && [quiet(" at step "), code(item.step)]]],
  ["Workflow", (item) => workflowLink(item.workflow)],
  tenantColumn(items),
  items.some((item) => item.share !== null) && ["Share", (item) => code(item.share)],
  items.some((item) => item.cost > 1) && ["Cost", (item) => number(item.cost), "figure"],
  items.some((item) => item.sent_at) && ["Sent", (item) => when(item.sent_at)],
  ["", (item) => item.state === "waiting" && cancel(item), "act"],
], items, (item) => JSON.stringify([item.workflow, item.tenant, item.start_id, item.run_id, item.step]), otherwise);

export async function queue(view) {
  const { name = "", key = null } = view.query;
  const [page, shares, keys] = await Promise.all([list("queue", view, { limit: 20 }),
    get("list", { kind: "shares", name, key, limit: 20 }), get("list", { kind: "keys", name, key })]);
  const state = keys.items.find((each) => key !== null || each.key === null);
  const hasOwn = state?.override && state.override.key === state.key;
  return [
    heading(key === null ? "Queue" : ["Key ", code(state?.key ?? keyOf(key))], ["At ", limitLink(name)],
      hasOwn && resetLimit({ name, key: state.key }), changeLimit({ name, key, limit: state?.limit, until: state?.override?.until })),
    state && h("div.columns", card("Use", null, useOf(state)),
      shares.items.length > 0 && card("Fair shares", shares.cursor ? "The next 20 to be served" : "In the order of their turns", sharesTable(shares.items))),
    filterBar(textFilter(view, "tenant"), workflowFilter(view)),
    card("Queue", shares.items.length ? "The first of each share, and then the rest" : "The next first",
      queueTable(page.items, emptyPage(page, "Nothing waits here", "Starts and steps show here while they wait for this key."))),
    pager(view, page),
  ];
}
