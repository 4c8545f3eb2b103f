// Buttons that change something. Each asks first, and reports what the nodes answered.

import { post, targetOf } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./words.js";

function toast(tone, text) {
  const element = h(`div.toast.${tone}`, text);
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), 5000);
}

/** `send` is given the form's values, and returns what to report. A refusal stays in the dialog. */
function confirm({ title, about, verb, danger, fields }, send) {
  const problem = h("p.problem", { role: "alert" });
  const submit = h(`button.${danger ? "danger" : "primary"}`, verb);
  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      const given = [...new FormData(event.target)].filter(([, text]) => text !== "");
      toast("good", await send(Object.fromEntries(given)));
      dialog.close();
    } catch (error) {
      problem.textContent = `${sentence(error.message)}.`;
    }
    submit.disabled = false;
    dispatchEvent(new Event("acted"));
  }
  const back = h("button", { type: "button", onclick: () => dialog.close() }, "Back");
  const dialog = h("dialog", h("form", { onsubmit },
    h("h2", title), h("p", about), fields, problem, h("div.actions", back, submit)));
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

export const confirmed = (label, dialog, send) =>
  h("button", { type: "button", onclick: () => confirm({ verb: label, ...dialog }, send) }, label);

const request = (label, dialog, body, done) =>
  confirmed(label, dialog, (given) => post("act", { ...body, ...given }).then(() => done));

const reason = () => h("label", "Reason (optional)", h("input", { name: "reason", autocomplete: "off" }));
const naming = (item) => [h("code", item.run_id ?? item.start_id), " of ", h("b", item.workflow), ". "];

export function cancel(item) {
  const noun = item.run_id ? "run" : "start";
  const effect = item.run_id
    ? "It is asked to stop and to undo its steps, and then frees what it holds."
    : "It will never run.";
  const dialog = { title: `Cancel this ${noun}?`, about: [naming(item), effect], verb: `Cancel ${noun}`, danger: true, fields: reason() };
  return request("Cancel", dialog, { op: "cancel", ...targetOf(item) }, `The ${noun} is ${item.run_id ? "asked to stop" : "cancelled"}.`);
}

function terminate(item) {
  const about = [naming(item), "It ends now: nothing is undone, and its executor may still be at work."];
  const dialog = { title: "Terminate this run?", about, danger: true, fields: reason() };
  return request("Terminate", dialog, { op: "terminate", run_id: item.run_id }, "The run has ended.");
}

function restart(item) {
  const names = [...new Set((item.steps ?? []).map((step) => step.name))];
  const fields = names.length > 0 && h("label", "From step", h("select", { name: "from_step" },
    h("option", { value: "" }, "Where it failed"), names.map((name) => h("option", { value: name }, name))));
  const about = [naming(item), "It meets its controls again, and keeps the steps that it finished."];
  const body = { op: "restart", run_id: item.run_id, generation: item.generation };
  return request("Restart", { title: "Restart this run?", about, fields }, body, "The run is restarted.");
}

function resume(item) {
  const dialog = { title: "Resume this run?", about: [naming(item), "It tries the step that failed again."] };
  return request("Resume", dialog, { op: "resume", run_id: item.run_id }, "The run is resumed.");
}

const LIVE = ["ready", "running", "sleeping", "parked"];

/** The likeliest first. */
export const actionsFor = (item) => [
  item.state === "failed" && restart(item),
  item.state === "parked" && resume(item),
  ["waiting", ...LIVE].includes(item.state) && cancel(item),
  LIVE.includes(item.state) && terminate(item),
].filter(Boolean);

export function pause(workflow) {
  const dialog = { title: `Pause ${workflow}?`, about: "Its starts collect and none is admitted. Live runs go on.", fields: reason() };
  return request("Pause", dialog, { op: "pause", workflow }, `${workflow} is paused.`);
}

export function unpause(workflow, tenant) {
  const dialog = { title: `Unpause ${workflow}?`, about: "Its waiting starts go on through their controls." };
  return request("Unpause", dialog, { op: "unpause", workflow, tenant }, `${workflow} is unpaused.`);
}

export function release(budget) {
  const dialog = { title: `Release ${budget}?`, about: "Every run that this budget holds checks it again now." };
  return request("Release", dialog, { op: "release_budget", budget }, "The runs check the budget again.");
}
