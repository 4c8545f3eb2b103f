// The way to a tenant, and one tenant's work.

import { confirmed, reason } from "../actions.js";
import { get, href, post } from "../api.js";
import { h } from "../dom.js";
import { list, pager } from "../filters.js";
import { atLeast, keysTable, pauseNotices, pausesTable, runsTable, tile, waitingTable } from "../lists.js";
import { overridesTable } from "../overrides.js";
import { card, code, empty, heading, link, tenantLink } from "../parts.js";
import { counted, exact } from "../words.js";
import { schedulesTable } from "./schedules.js";

const SHOWN = 10;

export async function tenants(view) {
  const [pauses, ...work] = await Promise.all([list("pauses", view), get("list", { kind: "runs", limit: 100 }), get("list", { kind: "waiting", limit: 100 })]);
  const seen = [...new Set(work.flatMap((page) => page.items.flatMap((item) => item.tenant ?? [])))].sort();
  function onsubmit(event) {
    event.preventDefault();
    location.hash = href("tenant", { name: new FormData(event.target).get("name") });
  }
  return [
    heading("Tenants", "The nodes keep no list of them, so open one by its name.",
      h("form.filters", { onsubmit }, h("input", { name: "name", "aria-label": "Tenant", placeholder: "Tenant", required: true, spellcheck: "false" }), h("button", "Open"))),
    card("Seen lately", "Among the latest runs and some waiting starts", seen.length
      ? h("div.chips.apart.inset", seen.map((name) => h("span.chip", tenantLink(name))))
      : empty("None", "Work has a tenant if its sender or its workflow names one.")),
    card("Pauses", null, pausesTable(pauses.items)),
    pager(view, pauses),
  ];
}

function pauseFor(tenant, workflows) {
  const choice = h("label", "Workflow", h("select", { name: "workflow" }, workflows.map(({ name }) => h("option", { value: name }, name))));
  const about = ["The starts of ", code(tenant), " collect and none is admitted. Its live runs, and other tenants, go on."];
  return confirmed("Pause", { title: "Pause a workflow for this tenant?", about, fields: [choice, reason()] }, (given) =>
    post("act", { op: "pause", tenant, ...given }).then(() => `${given.workflow} is paused for ${exact(tenant)}.`));
}

function erase(tenant) {
  const about = ["This cancels the waiting starts of ", code(tenant), ", terminates its runs without undoing them, and deletes its runs, ",
    "events, pauses, schedules and overrides. It cannot be taken back. Stop its producers first."];
  const fields = () => [h("label", "Type the tenant's name", h("input", { name: "typed", autocomplete: "off", spellcheck: "false", required: true })), reason()];
  return confirmed("Erase", () => ({ title: "Erase this tenant?", about, danger: true, fields: fields() }), async ({ typed, ...given }) => {
    if (typed !== tenant) throw new Error("that is not the tenant's name, so nothing was erased");
    const { result: { cancelled, terminated, ...deleted } } = await post("act", { op: "erase", tenant, ...given });
    const gone = Object.entries(deleted).map(([nouns, count]) => counted(count, nouns.slice(0, -1)));
    return `Stopped ${counted(cancelled, "waiting start")} and ${counted(terminated, "run")}. Deleted ${gone.join(", ")}.`;
  });
}

export async function tenant(view) {
  const { name } = view.query;
  if (!name) return tenants(view);
  const own = { tenant: name };
  const first = (kind, more) => get("list", { kind, limit: SHOWN, ...own, ...more });
  const total = async (label, tone, status) => {
    const { items: [found] } = await first("totals", { status });
    return tile(label, atLeast(found), found.count ? tone : "idle", href("runs", { ...own, status }));
  };
  const [pauses, waiting, runs, keys, overrides, schedules, ...tiles] = await Promise.all([
    first("pauses", { limit: 200 }), ...["waiting", "runs", "keys", "limits", "schedules"].map((kind) => first(kind)),
    total("Live runs", "busy", "live"), total("Succeeded", "good", "succeeded"), total("Failed", "bad", "failed"), total("Cancelled", "plain", "cancelled")]);
  return [
    heading(["Tenant ", code(name)], null, pauseFor(name, view.app.workflows), erase(name)),
    h("div.stack", pauseNotices(pauses.items, Infinity)),
    h("div.tiles", tiles),
    card("Waiting", link("waiting", own, "All waiting"), waitingTable(view, waiting.items,
      waiting.cursor ? empty("None among the first that wait", link("waiting", own, "Look further")) : empty("Nothing waits"))),
    keys.items.length > 0 && card("Keys at which it waits", link("keys", own, "All keys"), keysTable(keys.items)),
    card("Latest runs", link("runs", own, "All runs"), runsTable(view, runs.items, empty("No runs"))),
    card("Schedules", link("schedules", own, "All schedules"), schedulesTable(view, schedules.items, pauses.items, empty("No schedules"))),
    overrides.items.length > 0 && card("Overrides", overrides.cursor && link("limits", own, "All overrides"), overridesTable(overrides.items)),
  ];
}
