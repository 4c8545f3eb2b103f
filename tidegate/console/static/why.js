// Why a start waits, and who holds what it waits for.

import { cancel, unpause } from "./actions.js";
import { get, keyText } from "./api.js";
import { h } from "./dom.js";
import { atLimit } from "./limits.js";
import { tenantColumn } from "./lists.js";
import { badge, card, code, itemLink, link, none, table, when, workflowLink } from "./parts.js";
import { controlName, counted, relative } from "./words.js";

const MOST_DESCRIBED = 10;

const ofKey = (wait) => wait.key !== null && [" for key ", code(wait.key)];

const REASONS = {
  concurrency: atLimit,
  throttle: atLimit,
  singleton: (wait) => ["The singleton", ofKey(wait), " is held. It takes over once the holder has stopped."],
  debounce: (wait) => ["It is debounced", ofKey(wait), `, and is due ${relative(wait.until)} unless a later start replaces it.`],
  batch: (wait) => ["Its batch", ofKey(wait), ` has ${counted(wait.items, "item")}, and closes ${relative(wait.until)} or when full.`],
  delay: (wait) => [`It was sent with a delay, and arrives ${relative(wait.until)}.`],
  deploy: () => ["The nodes that govern do not declare its workflow, so it waits for one that does."],
  pause: (wait) => (wait.declared === false
    ? ["The nodes no longer declare the workflow. It goes on if they declare it again."]
    : ["The workflow is paused", wait.key && [" for tenant ", code(wait.key)], wait.by && ` by ${wait.by}`,
      wait.reason ? `: ${wait.reason}` : "."]),
};

/** A holder may be a start that is not yet admitted. */
async function described(holder, index) {
  if (index >= MOST_DESCRIBED) return holder;
  return get("describe", { run_id: holder.run_id }).then((found) => ({ ...found, step: holder.step }), () => holder);
}

/** A card for what the start or run waits for, and one for each step whose wait is explained. */
export function whys({ app }, item) {
  const own = item.state === "sleeping" ? "Why it waits to take its slots again" : item.run_id ? "Why its restart waits" : "Why it waits";
  const steps = (item.waits ?? []).filter((step) => step.waiting_for?.cause);
  return Promise.all([item.waiting_for && why(app, own, item, item.waiting_for),
    ...steps.map((step) => why(app, `Why its step ${step.name} waits`, item, step.waiting_for))]);
}

/** The list of waiting starts knows a start only by the key of its first keyed control. */
function others(app, item, { control, limit_name: name, key = null }) {
  if (name) return link("queue", { name, key: keyText(key) }, "Others that wait here");
  const query = { workflow: item.workflow, status: control };
  return key === null || app.workflows.find((each) => each.name === item.workflow)?.listed_by.includes(control)
    ? link("waiting", { ...query, key: keyText(key) }, "Others that wait here")
    : link("waiting", query, `All that wait at a ${controlName(control)}, of any key`);
}

async function why(app, title, item, wait) {
  const holders = await Promise.all((wait.holders ?? []).map(described));
  const reason = REASONS[wait.control]?.(wait) ?? `It is passing the ${controlName(wait.control)}, which takes a moment.`;
  const aside = wait.control === "pause" && wait.declared !== false
    ? unpause(item.workflow, wait.key)
    : others(app, item, wait);
  return card(title, aside, h("p.reason", reason), table([
    ["Held by", itemLink],
    holders.some((holder) => holder.step) && ["In its step", (holder) => code(holder.step)],
    ["Workflow", (holder) => workflowLink(holder.workflow)],
    tenantColumn(holders),
    ["State", (holder) => (holder.state ? badge(holder.stopping && holder.state !== "parked" ? "stopping" : holder.state) : none())],
    ["Start", (holder) => code(holder.start_id)],
    ["Admitted", (holder) => when(holder.admitted_at)],
    ["", (holder) => !holder.stopping && cancel(holder), "act"],
  ], holders, (holder) => `${holder.run_id ?? holder.start_id} ${holder.step}`));
}
