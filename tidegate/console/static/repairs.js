// What a restart or a resume will do to one run, for their dialogs.

import { h, patch } from "./dom.js";
import { code, facts, none } from "./parts.js";
import { counted } from "./words.js";

const MOST_NAMED = 12;

function named(names) {
  const more = names.length - MOST_NAMED;
  if (!names.length) return none();
  return [names.slice(0, MOST_NAMED).map((name, index) => [index > 0 && ", ", code(name)]), more > 0 && ` and ${more} more`];
}

/** The choice of a step to begin at, and which steps then run again. `run` is a description. */
export function restartFields(run) {
  const steps = run.steps.filter((step) => step.kind !== "now");
  const names = [...new Set(steps.map((step) => step.name))];
  if (!names.length) return null;
  const plan = h("div.plan");
  function show(from) {
    const later = from ? steps.slice(steps.findIndex((step) => step.name === from)) : [];
    const again = new Set([...run.restart_repeats ?? [], ...later.map((step) => step.name)]);
    patch(plan, facts({
      "Runs again": named([...new Set([...names.filter((name) => again.has(name)), ...again])]),
      "Is kept": named(names.filter((name) => !again.has(name))),
      "Not listed": run.steps_omitted > 0 && counted(run.steps_omitted, "earlier step"),
    }));
  }
  show("");
  const choice = h("select", { name: "from_step", onchange: (event) => show(event.target.value) },
    h("option", { value: "" }, "Where it failed"), names.map((name) => h("option", { value: name }, name)));
  return [h("label", "From step", choice), plan];
}

export const hasDiverged = (run) => run.error?.type === "ReplayDiverged";

export function resumeEffect(run) {
  if (hasDiverged(run)) return "Its code no longer reaches all the calls that it recorded. Unless that code is back, it parks again.";
  return run.stopping ? "It goes on undoing its steps, with fresh attempts." : "It goes on, and tries again whatever failed.";
}

export const resumeFields = (run) => hasDiverged(run) && h("label.tick",
  h("input", { type: "checkbox", name: "accept_divergence" }),
  "Go on with the new code. Calls with new names run, so a renamed step has its effect again.");
