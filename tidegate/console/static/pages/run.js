// One start, and the run that it became.

import { actionsFor } from "../actions.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { errorText, notesTable, workerNotice } from "../lists.js";
import { badge, card, code, facts, heading, link, notice, value, workflowLink } from "../parts.js";
import { timeline } from "../timeline.js";
import { whys } from "../why.js";
import { counted, duration, instant, now } from "../words.js";

function verdict(item) {
  const reason = item.outcome?.reason ?? item.reason;
  if (item.stopping) return notice("warn", "It is asked to stop", h("span", item.stopping));
  if (item.state === "waiting") return null;
  if (item.error) return notice(item.state === "parked" ? "warn" : "bad", `It ${item.state === "parked" ? "is parked" : "failed"}`, h("span.lines", errorText(item.error)));
  if (item.state === "cancelled" && item.run_id) return notice("plain", "It was cancelled", h("span", reason));
  if (item.run_id) return null;
  const instead = item.instead && [" ", link("run", { workflow: item.workflow, start_id: item.instead, tenant: item.tenant }, "Go to the start that stands for it")];
  return notice("plain", "It never ran", h("span", reason, instead));
}

const details = (item) => facts({
  "Workflow": workflowLink(item.workflow),
  "Start id": code(item.start_id),
  "Key": item.key !== null && item.key !== undefined && code(item.key),
  "Tenant": item.tenant && code(item.tenant),
  "Parent": item.parent && link("run", { run_id: item.parent.run_id }, item.parent.run_id),
  "Generation": item.generation > 1 && item.generation,
  "Version": item.version,
  "Executor": item.executor && code(item.executor),
  "Stands for": item.collapsed > 1 && counted(item.collapsed, "start"),
  "Sent": item.sent_at && instant(item.sent_at),
  "Waiting for": item.state === "waiting" && !item.run_id && duration(now() - item.sent_at),
  "Admitted": item.admitted_at && instant(item.admitted_at),
  "Ended": (item.ended_at ?? item.at) && instant(item.ended_at ?? item.at),
});

export async function run(view) {
  const { run_id, workflow, start_id, tenant } = view.query;
  const item = await get("describe", { run_id, workflow, start_id, tenant });
  const kept = item.run_id || (item.state === "waiting" && item.waiting_for.control !== "deploy");
  return [
    heading([item.run_id ? "Run " : "Start ", h("code", item.run_id ?? item.start_id), " ", badge(item.state)], null, actionsFor(item)),
    h("div.stack", workerNotice(await view.members, [item]), verdict(item), await whys(item)),
    h("div.stack", item.steps && timeline(item)),
    h("div.columns",
      card("Details", null, details(item)),
      h("div.stack",
        item.progress && card("Progress", null, value(item.progress)),
        kept && card("Payload", null, value(item.payload)),
        item.state === "succeeded" && card("Output", null, value(item.outcome.output)))),
    item.notes.length > 0 && card("Events", "As the console saw them", notesTable(item.notes, { subjects: false })),
  ];
}
