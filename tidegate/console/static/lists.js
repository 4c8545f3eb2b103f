// The tables that several pages show.

import { actionsFor, unpause } from "./actions.js";
import { href, keyText } from "./api.js";
import { h } from "./dom.js";
import { labelQuery } from "./filters.js";
import { remarks } from "./limits.js";
import {
  badge, below, code, empty, itemLink, labelCode, limitLink, link, meter, none, notice, queueLink, quiet, table, tenantLink, when, workflowLink,
} from "./parts.js";
import { controlName, counted, duration, instant, now, number } from "./words.js";

export const tenantColumn = (items) => items.some((item) => item.tenant) && ["Tenant", (item) => tenantLink(item.tenant)];
const ofWorkflow = (view, item) => view.page !== "workflow" && below(workflowLink(item.workflow));
const actionColumn = ["", (item) => actionsFor(item)[0], "act"];

export const errorText = (error) => error && `${error.type}: ${error.message}`;

export const atLeast = ({ count, at_least }) => `${at_least ? "at least " : ""}${number(count)}`;

export const tile = (label, figure, tone, address) => h(`a.tile.${tone}`, { href: address }, h("span", label), h("b", figure));

/** A run's key and labels, each of which leads to the runs that share it. */
const marks = (run) => [run.key !== null && h("div", link("runs", { key: keyText(run.key) }, code(run.key))),
  Object.entries(run.labels).map(([name, text]) => h("a.label", { href: href("runs", labelQuery(name, text)) }, labelCode(name, text))),
  run.partly && below("Only some of its items match")];

const timeOf = (run) => [instant(run.ended_at ?? run.admitted_at),
  below(run.ended_at ? ["ended ", when(run.ended_at), `, took ${duration(run.ended_at - run.admitted_at)}`] : `admitted ${duration(now() - run.admitted_at)} ago`)];

export const runsTable = (view, items, otherwise) => table([
  ["Run", (run) => [itemLink(run), run.generation > 1 && quiet(` #${run.generation}`), ofWorkflow(view, run)]],
  ["State", (run) => [badge(run.state), run.error && h("span.clip.problem", { title: errorText(run.error) }, errorText(run.error))]],
  items.some((run) => run.key !== null || run.partly || Object.keys(run.labels).length) && ["Key and labels", marks],
  view.page !== "tenant" && tenantColumn(items),
  ["Time", timeOf, "roomy"],
  actionColumn,
], items, (run) => run.run_id, otherwise);

/** `query` holds the filters under which the groups were counted. */
export const errorsTable = (view, items, query, otherwise) => table([
  ["Latest error of its kind", (group) => [h("span.clip.problem", { title: errorText(group.error) }, errorText(group.error) ?? "No error was given"), ofWorkflow(view, group)]],
  ["Last", (group) => link("run", { run_id: group.run_id }, when(group.ended_at)), "figure"],
  ["Runs", (group) => link("runs", { ...query, status: "failed", workflow: group.workflow, error_group: group.error_group }, atLeast(group)), "figure"],
], items, (group) => `${group.workflow} ${group.error_group}`, otherwise);

const waitKey = ({ waiting_for: wait }) => (wait.limit_name ? queueLink(wait.limit_name, wait.key) : code(wait.key));

export const waitingTable = (view, items, otherwise) => table([
  ["Start", (start) => [itemLink(start), start.run_id && quiet(" restart"), ofWorkflow(view, start)]],
  ["Waits for", ({ waiting_for: wait }) => [badge(controlName(wait.control), "warn"), wait.until && below("due ", when(wait.until))]],
  ["Key", waitKey],
  view.page !== "tenant" && tenantColumn(items),
  ["Sent", (start) => when(start.sent_at)],
  actionColumn,
], items, (start) => JSON.stringify([start.workflow, start.start_id, start.tenant, start.run_id]), otherwise);

export function keysTable(items, { brief = false } = {}) {
  const longest = Math.max(...items.map((key) => key.waiting));
  const use = (key) => [`${number(key.in_use)} of ${key.limit === null ? "any" : number(key.limit)}`,
    key.period_ms && below(`in ${duration(key.period_ms)}`)];
  return table([
    ["Key", (key) => [queueLink(key.limit_name, key.key), below(brief && limitLink(key.limit_name)), below(remarks(key))]],
    !brief && ["Limit", (key) => limitLink(key.limit_name)],
    ["In use", use, "figure"],
    !brief && ["Next permit", (key) => when(key.until)],
    ["Waiting", (key) => [number(key.waiting), meter(key.waiting, longest, "warn")], "figure"],
  ], items, (key) => `${key.limit_name} ${key.key}`,
  empty("No key has a queue", "Keys show here while starts or steps wait for their concurrency limit or throttle."));
}

const RUN_ID = /^[0-9a-f]{20,40}x?$/;

function subjectLink({ type, subject, workflow }) {
  if (type === "dead_letter") return link("dead-letters", {}, code(subject));
  if (RUN_ID.test(subject)) return link("run", { run_id: subject }, workflow ?? code(subject));
  return workflow ? workflowLink(workflow) : code(subject);
}

export const notesTable = (notes, { subjects = true } = {}) => table([
  ["Event", (note) => [badge(note.type), subjects && below(subjectLink(note))]],
  ["Detail", (note) => (note.text ? h("span.clip", { title: note.text }, note.text) : none())],
  ["When", (note) => when(note.at), "figure"],
], notes, (note) => `${note.at} ${note.subject}`,
empty("Nothing to report", "Retries, stalls and requests show here as they happen."));

const pausedBy = (held) => h("span", held.by && `By ${held.by}, `, when(held.at), held.reason && `: ${held.reason}`);

const pauseNotice = (held) => notice("warn", [held.workflow, " is paused", held.tenant && [" for tenant ", tenantLink(held.tenant)]],
  pausedBy(held), unpause(held.workflow, held.tenant));

/** Every pause of a whole workflow, and a few of tenants. */
export function pauseNotices(pauses, most = 3) {
  const ofTenants = pauses.filter((held) => held.tenant);
  const more = ofTenants.length - most;
  return [[...pauses.filter((held) => !held.tenant), ...ofTenants.slice(0, most)].map(pauseNotice),
    more > 0 && notice("warn", `${counted(more, "more pause")} of tenants`, link("tenants", {}, "See all pauses"))];
}

export const pausesTable = (items) => table([
  ["Workflow", (held) => workflowLink(held.workflow)],
  ["Tenant", (held) => (held.tenant ? tenantLink(held.tenant) : quiet("all"))],
  ["Paused", (held) => h("span.clip", pausedBy(held))],
  ["", (held) => unpause(held.workflow, held.tenant), "act"],
], items, (held) => JSON.stringify([held.workflow, held.tenant]), empty("Nothing is paused"));

export const codeNotice = (app, { nodes }) => nodes.some((node) => node.fingerprint !== app.fingerprint) && notice("warn", "The code differs",
  h("span", "A node runs other code than this console. Runs are shown as they are, but routes, forms and the check of a dead letter follow the console's code. Restart it with the nodes' code."));

/** Those of `names` that no worker takes runs of. One that drains takes none. */
export function unserved({ workers }, names) {
  const served = new Set(workers.flatMap(({ info }) => (info.capacity ? Object.keys(info.workflows) : [])));
  return [...new Set(names)].filter((name) => !served.has(name));
}

export const withBodies = (workflows) => workflows.filter((each) => !each.external).map((each) => each.name);

/** Runs of a workflow that no live worker has stay `ready`, which looks like nothing is wrong. */
export function workerNotice(members, counts, workflows = []) {
  const stuck = unserved(members, counts.filter((each) => each.state === "ready").map((each) => each.workflow));
  const names = stuck.length ? stuck : unserved(members, withBodies(workflows));
  const named = names.slice(0, 5).join(", ") + (names.length > 5 ? ` or ${number(names.length - 5)} more` : "");
  return names.length > 0 && notice(...(stuck.length ? ["bad", "Runs are ready, but no worker takes them"] : ["warn", "A worker is missing"]),
    h("span", `No live worker has ${named}. Start one with `, h("code", "tidegate worker APP"), "."));
}
