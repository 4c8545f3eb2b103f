// Signals and updates. The form is in a dialog, which the page's refresh leaves alone.

import { confirmed, inform } from "./actions.js";
import { get, post, targetOf } from "./api.js";
import { h } from "./dom.js";
import { payloadForm } from "./forms.js";
import { card, code, table, value } from "./parts.js";

const UNANSWERED = ["pending", "node", "kafka", "console"];
const ABOUT = {
  signal: "The run takes it when it waits for it.",
  update: "The run answers it when it waits for it.",
};

const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export function sendButton(item, op, name) {
  let form;
  let unanswered = null; // it may have acted, so the same payload goes again under the same id
  async function dialog() {
    form = payloadForm(await get("form", { workflow: item.workflow, op, name }));
    return { title: `Send the ${op} ${name}`, about: ABOUT[op], verb: "Send", fields: form.element };
  }
  return confirmed("Send", dialog, async () => {
    const payload = form.read();
    const id = unanswered?.payload === payload ? unanswered.id : newId();
    unanswered = null;
    try {
      const { result } = await post("message", { ...targetOf(item), workflow: item.workflow, op, name, payload, id });
      if (op === "update") inform(`The answer to ${name}`, value(result));
      return op === "update" ? "The update is answered." : "The signal is sent.";
    } catch (error) {
      if (UNANSWERED.includes(error.kind)) unanswered = { payload, id };
      throw error;
    }
  });
}

/** Those that the workflow declares, but for the ones that are listed among the run's waits. */
export function otherMessages({ app }, item) {
  const declared = app.workflows.find((each) => each.name === item.workflow)?.messages ?? [];
  const others = declared.filter(([op, name]) => !item.waits?.some((wait) => wait.waiting_for?.[op] === name));
  return others.length > 0 && card("Signals and updates", "It does not wait for these now", table([
    ["Name", ([, name]) => code(name)],
    ["Kind", ([op]) => h("span.quiet", op)],
    ["", ([op, name]) => sendButton(item, op, name), "act"],
  ], others, (each) => each.join()));
}
