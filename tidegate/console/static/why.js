// Why a start waits, and who holds what it waits for.

import { cancel, unpause } from "./actions.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { badge, card, code, itemLink, link, none, table, when, workflowLink } from "./parts.js";
import { controlName, counted, duration, number, relative } from "./words.js";

const MOST_DESCRIBED = 10;

const ofKey = (wait) => wait.key !== null && [" for key ", code(wait.key)];
const queue = (wait) => wait.waiting > 1 && ` It is one of ${number(wait.waiting)} in the queue.`;
const pool = (wait) => wait.name?.startsWith("pool:") && [" in pool ", code(wait.name.slice(5))];

const REASONS = {
  concurrency: (wait) => [`The concurrency limit of ${number(wait.limit)}`, ofKey(wait), pool(wait),
    wait.in_use >= wait.limit ? " is reached." : " has room, so it is about to go on.", queue(wait)],
  throttle: (wait) => [`The throttle of ${number(wait.limit)} in ${duration(wait.period_ms)}`, ofKey(wait), pool(wait),
    " is used up.", wait.until && ` A permit returns ${relative(wait.until)}.`, queue(wait)],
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

/** A holder may be a start that has this permit and waits for another. */
async function described(holder, index) {
  if (index >= MOST_DESCRIBED) return holder;
  return get("describe", { run_id: holder.run_id }).catch(() => holder);
}

export async function why(item) {
  const wait = item.waiting_for;
  const holders = await Promise.all((wait.holders ?? []).map(described));
  const reason = REASONS[wait.control]?.(wait) ?? `It is passing the ${controlName(wait.control)}, which takes a moment.`;
  const aside = wait.control === "pause" && wait.declared !== false
    ? unpause(item.workflow, wait.key)
    : link("waiting", { workflow: item.workflow, status: wait.control }, "Others that wait here");
  return card("Why it waits", aside, h("p.reason", reason), table([
    ["Held by", itemLink],
    ["Workflow", (holder) => workflowLink(holder.workflow)],
    ["State", (holder) => (holder.state ? badge(holder.stopping ? "stopping" : holder.state) : none())],
    ["Start", (holder) => code(holder.start_id)],
    ["Admitted", (holder) => when(holder.admitted_at)],
    ["", cancel, "act"],
  ], holders, (holder) => holder.run_id ?? holder.start_id));
}
