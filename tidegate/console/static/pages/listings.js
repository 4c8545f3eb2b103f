// The pages that show one of the nodes' lists.

import { release } from "../actions.js";
import { get } from "../api.js";
import { onAll } from "../bulk.js";
import { h } from "../dom.js";
import {
  chosenFilter, commaHint, emptyPage, filterBar, isFiltered, labelFilter, list, pager, tabs, textFilter, timeFilter, workflowFilter,
} from "../filters.js";
import { atLeast, errorsTable, errorText, keysTable, runsTable, waitingTable } from "../lists.js";
import { card, code, empty, heading, itemLink, link, quiet, table, workflowLink } from "../parts.js";
import { tally } from "../route.js";
import { controlName, number, sentence } from "../words.js";

const LIVE = ["live", "ready", "running", "sleeping", "parked"];
const ENDS = { succeeded: "success", failed: "failure", cancelled: "cancellation" };
const STATES = [...LIVE, ...Object.keys(ENDS)];

const workFilters = (view, ...more) =>
  filterBar(workflowFilter(view), textFilter(view, "tenant"), textFilter(view, "key"), labelFilter(view), timeFilter(view), more);

export async function runs(view) {
  const { status, error_group } = view.query;
  const [page, { items: [total] }] = await Promise.all([list("runs", view), list("totals", view, { cursor: null })]);
  const otherwise = isFiltered(view)
    ? empty("No run matches", "Try other filters.", commaHint(view))
    : empty("No runs yet", "Ask for one with ", h("code", "tidegate start APP WORKFLOW JSON"), ".");
  const any = page.items.length > 0;
  const order = ENDS[status]
    ? `These are the ${status} runs that are kept now. The overview and the charts count every ${ENDS[status]}, also of runs that have since been ${status === "failed" ? "restarted, " : ""}erased or forgotten.`
    : "Live ones come first, and then the latest to end.";
  return [
    heading("Runs", `${sentence(atLeast(total))} ${isFiltered(view) ? "found" : "in all"}. ${order}`,
      any && status === "failed" && link("failures", { ...view.query, status: null, cursor: null, error_group: null }, "Group by error"),
      any && status === "failed" && onAll("restart", "runs"),
      any && (!status || LIVE.includes(status)) && onAll("cancel", "runs")),
    filterBar(tabs(view, "status", [["", "All"], ...STATES.map((state) => [state])])),
    workFilters(view, error_group && chosenFilter(view, "error_group", any ? ["Errors like ", code(errorText(page.items[0].error).slice(0, 80).trim())] : "One kind of error")),
    card(null, null, runsTable(view, page.items, otherwise)),
    pager(view, page),
  ];
}

export async function failures(view) {
  const { items } = await list("errors", view, { limit: 100 });
  return [
    heading("Failures", ["Failed runs by their error, apart from its numbers, ids and quoted text. Open a group's runs to restart them.",
      items[0]?.at_least && " There are too many to count them all, so narrow the filters to see the rest."]),
    workFilters(view),
    card(null, null, errorsTable(view, items, view.query, empty(isFiltered(view) ? "No failed run matches" : "No run has failed", commaHint(view)))),
  ];
}

function controlTabs(view, counts) {
  const { workflow, status, cursor, ...narrower } = view.query;
  const own = counts.filter((each) => each.kind === "waiting" && (!workflow || each.workflow === workflow));
  const controls = new Set([...own.map((each) => each.control).sort(), ...(status ? [status] : [])]);
  // The nodes keep no counts by tenant, key, label or time.
  const label = (text, fields) => [text, !Object.keys(narrower).length && quiet(` ${number(tally(own, fields))}`)];
  return tabs(view, "status", [["", label("All", {})],
    ...[...controls].map((control) => [control, label(sentence(controlName(control)), { control })])]);
}

export async function waiting(view) {
  const { workflow, tenant } = view.query;
  const [page, { counts }, held] = await Promise.all(
    [list("waiting", view), get("counts"), get("list", { kind: "budgets", workflow, tenant, limit: 20 })]);
  return [
    heading("Waiting", "Starts that are not yet admitted, in no particular order. Open one to see why.", page.items.length > 0 && onAll("cancel", "waiting")),
    filterBar(controlTabs(view, counts)),
    workFilters(view),
    card(null, null, waitingTable(view, page.items,
      emptyPage(page, isFiltered(view) ? "Nothing waits here" : "Nothing waits", "Starts show here while a control holds them.", commaHint(view)))),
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
    heading("Busiest keys", "The longest queues at concurrency limits and throttles."),
    filterBar(workflowFilter(view), textFilter(view, "tenant"), view.query.name && chosenFilter(view, "name", code(view.query.name))),
    card(null, null, keysTable(page.items)),
    pager(view, page),
  ];
}
