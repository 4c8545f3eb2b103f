// Buttons that change something. Each asks first, and reports what the nodes answered.

import { get, post, targetOf } from "./api.js";
import { h } from "./dom.js";
import { restartFields, resumeEffect, resumeFields } from "./repairs.js";
import { counted, exact, sentence } from "./words.js";

function toast(tone, text) {
  const element = h(`div.toast.${tone}`, text);
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), 5000);
}

/** `send` is given the form's values, and returns what to report. A refusal stays in the dialog. */
export function confirm({ title, about, verb, danger, fields }, send) {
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
      problem.scrollIntoView({ block: "nearest" });
    }
    submit.disabled = false;
    dispatchEvent(new Event("acted"));
  }
  const back = h("button", { type: "button", onclick: () => dialog.close() }, "Back");
  const dialog = h("dialog", h("form", { onsubmit },
    h("h2", title), h("p", about), fields, problem, h("div.actions", back, submit)));
  showModal(dialog);
}

export function inform(title, ...children) {
  const close = h("button", { type: "button", onclick: () => dialog.close() }, "Close");
  const dialog = h("dialog", h("form", h("h2", title), children, h("div.actions", close)));
  showModal(dialog);
}

function showModal(dialog) {
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

/** A click's handler that asks the console something. It takes no second click meanwhile. */
export const reporting = (handle) => async ({ currentTarget: button }) => {
  if (asking.has(button)) return;
  asking.add(button);
  await handle().catch((error) => toast("bad", `${sentence(error.message)}.`));
  asking.delete(button);
};
const asking = new WeakSet();

export const opening = (label, open) => h("button", { type: "button", onclick: reporting(open) }, label);

/** `dialog` may be a function that first fetches what it is to say. */
export const confirmed = (label, dialog, send) =>
  opening(label, async () => confirm({ verb: label, ...(dialog instanceof Function ? await dialog() : dialog) }, send));

const request = (label, dialog, body, done) =>
  confirmed(label, dialog, (given) => post("act", { ...body, ...given }).then(() => done));

export const reason = () => h("label", "Reason (optional)", h("input", { name: "reason", autocomplete: "off" }));
const naming = (item) => [h("code", exact(item.run_id ?? item.start_id)), " of ", h("b", item.workflow), ". "];

/** By what the nodes found, which need not be what the page showed. */
function stopped(item, { run_id, state }) {
  if (!run_id) return "The start is cancelled, and never ran.";
  if (state === "failed") return "The restart is cancelled, and the run stays failed.";
  const effect = state === "stopping" ? "asked to stop" : "cancelled";
  return item.state === "waiting" ? `It had been admitted meanwhile, so steps may have run. Its run is ${effect}.` : `The run is ${effect}.`;
}

export function cancel(item) {
  const noun = !item.run_id ? "start" : item.state === "waiting" ? "restart" : "run";
  const effect = noun === "run"
    ? "It is asked to stop and to undo its steps, and then frees what it holds."
    : "If it still waits, it will not run. If it has been admitted meanwhile, its run is asked to stop.";
  const dialog = { title: `Cancel this ${noun}?`, about: [naming(item), effect], verb: `Cancel ${noun}`, danger: true, fields: reason() };
  return confirmed("Cancel", dialog, async (given) => stopped(item, (await post("act", { op: "cancel", ...targetOf(item), ...given })).result));
}

function terminate(item) {
  const about = [naming(item), "It ends now: nothing is undone, and its executor may still be at work."];
  const dialog = { title: "Terminate this run?", about, danger: true, fields: reason() };
  return request("Terminate", dialog, { op: "terminate", run_id: item.run_id }, "The run has ended.");
}

// A list's item lacks the steps, and a page may be seconds old.
const described = (item) => get("describe", { run_id: item.run_id });

function restart(item) {
  const about = [naming(item), "It meets its controls again. Steps that failed or were undone run again."];
  const dialog = async () => ({ title: "Restart this run?", about, fields: restartFields(await described(item)) });
  return request("Restart", dialog, { op: "restart", run_id: item.run_id, generation: item.generation }, "The restart is accepted.");
}

function resume(item) {
  const dialog = () => described(item).then((run) =>
    ({ title: "Resume this run?", about: [naming(item), resumeEffect(run)], fields: resumeFields(run) }));
  return confirmed("Resume", dialog, (given) =>
    post("act", { op: "resume", run_id: item.run_id, accept_divergence: "accept_divergence" in given }).then(() => "The run is resumed."));
}

export const LIVE = ["ready", "running", "sleeping", "parked"];

/** The likeliest first. */
export const actionsFor = (item) => [
  item.state === "failed" && restart(item),
  item.state === "parked" && resume(item),
  ["waiting", ...LIVE].includes(item.state) && !item.stopping && cancel(item),
  LIVE.includes(item.state) && terminate(item),
].filter(Boolean);

export function pause(workflow) {
  const dialog = { title: `Pause ${workflow}?`, about: "Its starts collect and none is admitted. Live runs go on.", fields: reason() };
  return request("Pause", dialog, { op: "pause", workflow }, `${workflow} is paused.`);
}

export function unpause(workflow, tenant) {
  const whose = tenant ? ` for ${exact(tenant)}` : "";
  const about = `Only this pause ends. Starts go on through their controls, unless ${tenant ? "the whole workflow" : "their tenant"} is paused too.`;
  return request("Unpause", { title: `Unpause ${workflow}${whose}?`, about }, { op: "unpause", workflow, tenant }, `${workflow} is unpaused${whose}.`);
}

export function release(budget) {
  const dialog = { title: `Release ${budget}?`, about: "Every run that this budget holds checks it again now." };
  return confirmed("Release", dialog, () =>
    post("act", { op: "release_budget", budget }).then(({ result }) => `${counted(result?.released ?? 0, "run")} will check the budget again.`));
}
