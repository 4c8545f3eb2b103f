// What a live run waits for and until when, the steps that it retries, and its children.

import { release } from "./actions.js";
import { targetOf } from "./api.js";
import { h } from "./dom.js";
import { failure } from "./failures.js";
import { sendButton } from "./messages.js";
import { badge, card, code, itemLink, link, none, quiet, table, when, workflowLink } from "./parts.js";
import { counted, instant, number, relative } from "./words.js";

const atKey = ({ key }) => key !== null && [" at key ", code(key)];

function child(wait, awaited, run) {
  const found = run.children.find((each) => each.start_id === awaited?.start_id);
  return [`The ${wait.kind === "child" ? "start" : "result"} of its child `,
    found ? link("run", targetOf(found), code(wait.name)) : code(wait.name)];
}

const PURPOSES = {
  sleep: (wait) => ["The end of its sleep ", code(wait.name)],
  retry: (wait) => ["The next attempt of ", code(wait.name)],
  signal: (_, awaited) => ["The signal ", code(awaited.signal)],
  update: (_, awaited) => ["The update ", code(awaited.update)],
  event: (_, awaited) => ["The event ", code(awaited.event), atKey(awaited)],
  budget: (_, awaited) => ["Headroom in the budget ", code(awaited.budget)],
  permit: (wait, awaited) => (awaited
    ? ["A permit of ", code(awaited.limit_name), atKey(awaited), " for ", code(wait.name)]
    : ["Its step ", code(wait.name), ", which has its permits"]),
  child,
  result: child,
};
const ENDS = { sleep: "Ends", retry: "Begins", budget: "Is checked again" };

function until(wait) {
  if (!wait.until) return quiet("No time limit");
  return [`${ENDS[wait.kind] ?? "Times out"} ${relative(wait.until)}`, h("small.below", instant(wait.until))];
}

function action(run, { kind, waiting_for: awaited }) {
  if (kind === "budget") return release(awaited.budget);
  return ["signal", "update"].includes(kind) && sendButton(run, kind, awaited[kind]);
}

export const waitsCard = (run) => run.waits?.length > 0 && card("Waits for",
  run.waits_omitted > 0 && `${number(run.waits_omitted)} more are not shown`, table([
    ["What", (wait) => PURPOSES[wait.kind]?.(wait, wait.waiting_for, run) ?? code(wait.name), "wraps"],
    ["Since", (wait) => when(wait.started_at)],
    ["Until", until],
    ["", (wait) => action(run, wait), "act"],
  ], run.waits, (wait) => `${wait.kind} ${wait.name}`));

export const retryingCard = (run) => run.retrying?.length > 0 && card("Retrying", null, run.retrying.map((step) => {
  const last = [...run.steps, ...run.waits].findLast((each) => each.kind === "retry" && each.name === step.name);
  return h("div", { "data-key": step.name },
    h("p.inset", code(step.name), ` has failed ${counted(step.attempts, "time")}. The last error:`),
    failure(step.error, last?.traceback));
}));

export const childrenCard = (run) => run.children?.length > 0 && card("Children",
  run.children_omitted > 0 && `${number(run.children_omitted)} more are not shown`, table([
    ["State", (each) => badge(each.state)],
    ["Name", (each) => (each.name === null ? none() : code(each.name))],
    ["Run or start", itemLink],
    ["Workflow", (each) => workflowLink(each.workflow)],
  ], run.children, (each) => `${each.workflow} ${each.start_id}`));
