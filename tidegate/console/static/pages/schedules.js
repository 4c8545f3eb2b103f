import { get } from "../api.js";
import { h } from "../dom.js";
import { choiceFilter, emptyPage, filterBar, isFiltered, list, pager, textFilter, workflowFilter } from "../filters.js";
import { tenantColumn } from "../lists.js";
import { badge, below, card, code, heading, link, quiet, table, when, workflowLink } from "../parts.js";
import { counted, inZone } from "../words.js";

const FATES = ["started", "succeeded", "failed", "cancelled", "rejected", "dropped", "skipped", "superseded", "duplicate", "expired", "abandoned"];

function lastSlot(app, item) {
  if (item.last_slot === null) return quiet("None yet");
  const time = new Date(item.last_slot).toISOString().replace(".000", "");
  const start_id = ["schedule", item.schedule_id, time].filter((part) => part !== null).join(":");
  // Where the payload names the tenant, only a search finds the start.
  const unknown = !item.tenant && app.workflows.find((each) => each.name === item.workflow)?.has_tenants;
  const [page, query] = unknown ? ["search", { q: start_id }] : ["run", { workflow: item.workflow, start_id, tenant: item.tenant }];
  const label = inZone(item.last_slot, item.timezone);
  return [item.last_status === "rejected" ? link("dead-letters", {}, label) : link(page, query, label),
    below(item.last_status && [badge(item.last_status), " "], when(item.last_slot)),
    item.last_reason && h("span.clip.problem", item.last_reason)];
}

export function schedulesTable(view, items, pauses, otherwise) {
  const paused = (item) => pauses.some((held) => held.workflow === item.workflow && (!held.tenant || held.tenant === item.tenant));
  return table([
    ["Schedule", (item) => [h("b", workflowLink(item.workflow)), paused(item) && [" ", badge("paused")],
      below(item.schedule_id === null ? "declared" : code(item.schedule_id))]],
    view.page !== "tenant" && tenantColumn(items),
    ["Cron", (item) => [code(item.cron), " ", below(item.timezone)]],
    ["Next slot", (item) => (item.next_at ? [inZone(item.next_at, item.timezone), below(when(item.next_at))] : quiet("None"))],
    ["Last slot", (item) => lastSlot(view.app, item)],
    ["Overlap", (item) => [item.overlap, item.buffered > 0 && [" ", badge(counted(item.buffered, "slot"), "warn")], below(`backfill: ${item.backfill}`)], "roomy"],
  ], items, (item) => JSON.stringify([item.workflow, item.schedule_id, item.tenant]), otherwise);
}

export async function schedules(view) {
  const [page, { pauses }] = await Promise.all([list("schedules", view), get("counts")]);
  const otherwise = isFiltered(view)
    ? emptyPage(page, "No schedule matches", "Try other filters.")
    : emptyPage(page, "No schedules", "Give a workflow ", h("code", 'schedule=Schedule("0 3 * * *")'), ".");
  return [
    heading("Schedules", "Times are in each schedule's own zone."),
    filterBar(workflowFilter(view), textFilter(view, "tenant"), choiceFilter(view, "status", "Last slot", "Any last slot", FATES)),
    card(null, null, schedulesTable(view, page.items, pauses, otherwise)),
    pager(view, page),
  ];
}
