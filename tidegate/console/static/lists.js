// The tables that several pages show.

import { actionsFor, unpause } from "./actions.js";
import { h } from "./dom.js";
import { remarks } from "./limits.js";
import { badge, code, empty, itemLink, link, meter, none, notice, quiet, table, when, workflowLink } from "./parts.js";
import { controlName, duration, now, number } from "./words.js";

const workflowColumn = (view) => view.page !== "workflow" && ["Workflow", (item) => workflowLink(item.workflow)];
const tenantColumn = (items) => items.some((item) => item.tenant) && ["Tenant", (item) => code(item.tenant)];
const actionColumn = ["", (item) => actionsFor(item)[0], "act"];

export const errorText = (error) => error && `${error.type}: ${error.message}`;

export const runsTable = (view, items, otherwise) => table([
  ["State", (run) => badge(run.state)],
  ["Run", (run) => [itemLink(run), run.generation > 1 && quiet(` #${run.generation}`)]],
  workflowColumn(view),
  ["Key", (run) => code(run.key)],
  tenantColumn(items),
  ["Admitted", (run) => when(run.admitted_at)],
  ["Duration", (run) => duration((run.ended_at ?? now()) - run.admitted_at), "figure"],
  items.some((run) => run.error) && ["Error", (run) => h("span.clip.problem", { title: errorText(run.error) }, errorText(run.error))],
  actionColumn,
], items, (run) => run.run_id, otherwise);

export const waitingTable = (view, items, otherwise) => table([
  ["Start", (start) => [itemLink(start), start.run_id && quiet(" restart")]],
  workflowColumn(view),
  ["Waits for", (start) => badge(controlName(start.waiting_for.control), "warn")],
  ["Key", (start) => code(start.waiting_for.key)],
  tenantColumn(items),
  ["Sent", (start) => when(start.sent_at)],
  items.some((start) => start.waiting_for.until) && ["Due", (start) => when(start.waiting_for.until)],
  actionColumn,
], items, (start) => JSON.stringify([start.workflow, start.start_id, start.tenant, start.run_id]), otherwise);

export function keysTable(items, { brief = false } = {}) {
  const longest = Math.max(...items.map((key) => key.waiting));
  const limit = (key) => [`${number(key.in_use)} of ${key.limit === null ? "any" : number(key.limit)}`,
    key.period_ms && quiet(` in ${duration(key.period_ms)}`)];
  return table([
    ["Key", (key) => (key.key === null ? quiet("no key") : code(key.key))],
    ["Limit", (key) => h("span.clip", { title: key.limit_name }, key.control, " ", quiet(key.name.replace(/\(\)$/, "")))],
    ["In use", limit, "figure"],
    items.some(remarks) && ["Note", (key) => quiet(remarks(key))],
    !brief && ["Next permit", (key) => when(key.until)],
    ["Waiting", (key) => [number(key.waiting), meter(key.waiting, longest, "warn")], "figure"],
  ], items, (key) => `${key.control} ${key.name} ${key.key}`,
  empty("No key has a queue", "Keys show here while starts or steps wait for their concurrency limit or throttle."));
}

const RUN_ID = /^[0-9a-f]{20,40}x?$/;

function subjectLink({ type, subject, workflow }) {
  if (type === "dead_letter") return link("dead-letters", {}, code(subject));
  if (RUN_ID.test(subject)) return link("run", { run_id: subject }, workflow ?? code(subject));
  return workflow ? workflowLink(workflow) : code(subject);
}

export const notesTable = (notes, { subjects = true } = {}) => table([
  ["Event", (note) => badge(note.type)],
  subjects && ["Of", subjectLink],
  ["Detail", (note) => (note.text ? h("span.clip", { title: note.text }, note.text) : none()), "wide"],
  ["When", (note) => when(note.at), "figure"],
], notes, (note) => `${note.at} ${note.subject}`,
empty("Nothing to report", "Failures, retries, stalls and requests show here as they happen."));

export const pauseNotice = (held) => notice("warn",
  [held.workflow, " is paused", held.tenant && [" for tenant ", held.tenant]],
  h("span", held.by && `By ${held.by}, `, when(held.at), held.reason && `: ${held.reason}`),
  unpause(held.workflow, held.tenant));

export const codeNotice = (app, { nodes }) => nodes.some((node) => node.fingerprint !== app.fingerprint) && notice("warn", "The code differs",
  h("span", "A node runs other code than this console. Runs are shown as they are, but routes, forms and the check of a dead letter follow the console's code. Restart it with the nodes' code."));

/** Runs of a workflow that no live worker has stay `ready`, which looks like nothing is wrong. */
export function workerNotice({ workers }, counts) {
  const served = new Set(workers.flatMap(({ info }) => (info.capacity ? Object.keys(info.workflows) : [])));
  const stuck = counts.filter((each) => each.state === "ready" && !served.has(each.workflow)).map((each) => each.workflow);
  return stuck.length > 0 && notice("bad", "Runs are ready, but no worker takes them",
    h("span", `No live worker has ${stuck.join(", ")}. Start one with `, h("code", "tidegate worker APP"), "."));
}
