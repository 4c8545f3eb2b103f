// One start, and the run that it became.

import { LIVE, actionsFor } from "../actions.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { failure } from "../failures.js";
import { codeNotice, notesTable, workerNotice } from "../lists.js";
import { otherMessages } from "../messages.js";
import { badge, card, code, facts, heading, itemLink, link, notice, quiet, tenantLink, value, workflowLink } from "../parts.js";
import { hasDiverged } from "../repairs.js";
import { timeline } from "../timeline.js";
import { childrenCard, retryingCard, waitsCard } from "../waits.js";
import { whys } from "../why.js";
import { counted, duration, exact, instant, now } from "../words.js";

function parked(run) {
  if (run.stopping) {
    return notice("bad", "It is parked, and not wholly undone",
      h("span", `It was being stopped (${run.stopping}). Resume tries the rest again, and Terminate ends it as it is.`));
  }
  return notice("warn", "It is parked", h("span", hasDiverged(run)
    ? "Its code has changed under it. Restore the code and resume, or resume with the new code."
    : "It does nothing until it is resumed. Mend the cause first."));
}

function verdict(item) {
  const reason = item.outcome?.reason ?? item.reason;
  if (item.state === "parked") return parked(item);
  if (item.stopping) return notice("warn", "It is asked to stop", h("span", item.stopping));
  if (item.state === "cancelled" && item.run_id) return notice("plain", "It was cancelled", h("span", reason));
  if (item.state === "waiting" || item.run_id) return null;
  const instead = item.instead && [" ", link("run", { workflow: item.workflow, start_id: item.instead, tenant: item.tenant }, "Go to the start that stands for it")];
  return notice("plain", "It never ran", h("span", reason, instead));
}

const errorCard = (item) => item.error && card({ parked: "Why it is parked", cancelled: "Its last error" }[item.state] ?? "Why it failed",
  null, failure(item.error, item.traceback));

function labels(item) {
  const given = Object.entries(item.labels ?? {});
  return given.length > 0 && given.map(([name, text]) => h("span.label", quiet(name), " ", code(text)));
}

const details = (item) => facts({
  "Workflow": workflowLink(item.workflow),
  "Start id": code(item.start_id),
  "Key": item.key !== null && item.key !== undefined && code(item.key),
  "Tenant": item.tenant && tenantLink(item.tenant),
  "Labels": labels(item),
  "Parent": item.parent && [itemLink(item.parent), " of ", workflowLink(item.parent.workflow)],
  "Generation": item.generation > 1 && item.generation,
  "Lap": item.lap > 1 && item.lap,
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
  const members = await view.members;
  const kept = item.run_id || (item.state === "waiting" && item.waiting_for.control !== "deploy");
  return [
    heading([item.run_id ? "Run " : "Start ", h("code", exact(item.run_id ?? item.start_id)), " ", badge(item.state)], null, actionsFor(item)),
    h("div.stack", codeNotice(view.app, members), workerNotice(members, [item]), verdict(item)),
    h("div.stack", await whys(view, item), errorCard(item), retryingCard(item), waitsCard(item), item.steps && timeline(item), childrenCard(item)),
    h("div.columns",
      h("div.stack",
        card("Details", null, details(item)),
        (item.run_id ? LIVE.includes(item.state) : kept) && otherMessages(view, item)),
      h("div.stack",
        item.progress && card("Progress", null, value(item.progress)),
        kept && card("Payload", null, value(item.payload)),
        item.context && card("Context", null, value(item.context)),
        item.state === "succeeded" && card("Output", null, value(item.outcome.output)))),
    item.notes.length > 0 && card("Events", "As the console saw them", notesTable(item.notes, { subjects: false })),
  ];
}
