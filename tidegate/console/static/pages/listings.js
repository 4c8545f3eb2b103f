// The pages that show one of the nodes' lists.

import { release } from "../actions.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { keysTable, runsTable, waitingTable } from "../lists.js";
import {
  badge, card, code, count, emptyPage, heading, itemLink, link, pager, quiet, table, tabs,
  tenantFilter, when, workflowFilter, workflowLink,
} from "../parts.js";
import { tally } from "../route.js";
import { controlName, instant, number, sentence } from "../words.js";

const STATES = ["live", "ready", "running", "sleeping", "parked", "succeeded", "failed", "cancelled"];

function list(kind, { query: { workflow, status, tenant, cursor } }) {
  return get("list", { kind, workflow, status, tenant, cursor });
}

const filters = (view, ...others) => h("div.filters", others, h("div.actions", tenantFilter(view), workflowFilter(view)));
const filtered = ({ query }) => query.workflow || query.status || query.tenant || query.cursor;

export async function runs(view) {
  const page = await list("runs", view);
  const otherwise = filtered(view)
    ? emptyPage(page, "No run matches", "Try other filters.")
    : emptyPage(page, "No runs yet", "Ask for one with ", h("code", "tidegate start APP WORKFLOW JSON"), ".");
  return [
    heading("Runs"),
    filters(view, tabs(view, "status", [["", "All"], ...STATES.map((state) => [state])])),
    card(null, null, runsTable(view, page.items, otherwise)),
    pager(view, page),
  ];
}

function controlTabs(view, counts) {
  const { workflow, status, tenant } = view.query;
  const own = counts.filter((each) => each.kind === "waiting" && (!workflow || each.workflow === workflow));
  const controls = new Set([...own.map((each) => each.control).sort(), ...(status ? [status] : [])]);
  // The nodes keep no counts by tenant.
  const label = (text, fields) => [text, !tenant && quiet(` ${number(tally(own, fields))}`)];
  return tabs(view, "status", [["", label("All", {})],
    ...[...controls].map((control) => [control, label(sentence(controlName(control)), { control })])]);
}

export async function waiting(view) {
  const { workflow, tenant } = view.query;
  const [page, { counts }, held] = await Promise.all(
    [list("waiting", view), get("counts"), get("list", { kind: "budgets", workflow, tenant, limit: 20 })]);
  return [
    heading("Waiting", "Starts that are not yet admitted, in no particular order. Open one to see why."),
    filters(view, controlTabs(view, counts)),
    card(null, null, waitingTable(view, page.items,
      emptyPage(page, filtered(view) ? "Nothing waits here" : "Nothing waits", "Starts show here while a control holds them."))),
    pager(view, page),
    held.items.length > 0 && card("Runs that a budget holds", held.cursor && "The first 20", table([
      ["Budget", (hold) => code(hold.budget)],
      ["Run", itemLink],
      ["Workflow", (hold) => workflowLink(hold.workflow)],
      ["", (hold) => release(hold.budget), "act"],
    ], held.items, (hold) => `${hold.budget} ${hold.run_id}`)),
  ];
}

export async function keys(view) {
  const page = await list("keys", view);
  return [
    heading("Busiest keys", "The longest queues at concurrency limits and throttles.", tenantFilter(view), workflowFilter(view)),
    card(null, null, keysTable(page.items)),
    pager(view, page),
  ];
}

export async function schedules(view) {
  const [page, { pauses }] = await Promise.all([list("schedules", view), get("counts")]);
  const paused = (item) => pauses.some((held) => held.workflow === item.workflow && (!held.tenant || held.tenant === item.tenant));
  return [
    heading("Schedules"),
    card(null, null, table([
      ["Workflow", (item) => [h("b", workflowLink(item.workflow)), paused(item) && [" ", badge("paused")]]],
      ["Id", (item) => [item.schedule_id ?? quiet("declared"), item.tenant && quiet(` · ${item.tenant}`)]],
      ["Cron", (item) => [code(item.cron), " ", quiet(item.timezone)]],
      ["Next slot", (item) => [when(item.next_at), item.next_at && quiet(` · ${instant(item.next_at)}`)]],
      ["Last slot", (item) => [when(item.last_slot), item.last_status && [" ", badge(item.last_status)]]],
      ["Overlap", (item) => item.overlap],
      ["Backfill", (item) => item.backfill],
      ["Buffered", (item) => count(item.buffered), "figure"],
      ["", (item) => link("runs", { workflow: item.workflow }, "Runs"), "figure"],
    ], page.items, (item) => JSON.stringify([item.workflow, item.schedule_id, item.tenant]),
    emptyPage(page, "No schedules", "Give a workflow ", h("code", 'schedule=Schedule("0 3 * * *")'), "."))),
    pager(view, page),
  ];
}
