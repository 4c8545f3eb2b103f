// Changes of a limit, and the table of those in force.

import { confirmed, reason } from "./actions.js";
import { keyText, post } from "./api.js";
import { h } from "./dom.js";
import { code, limitLink, queueLink, quiet, table, when } from "./parts.js";
import { duration, exact, now, number, relative } from "./words.js";

const field = (label, attributes) => h("label", label, h("input", { autocomplete: "off", ...attributes }));
const scope = (key) => (key === null ? "all keys" : `key ${exact(key)}`);

export const amount = (limit, period_ms) => [number(limit), quiet(period_ms ? ` in ${duration(period_ms)}` : " at once")];

export function changeLimit({ name, key = null, limit, until }) {
  let left; // as the dialog first shows it. Unless that is edited, the override ends when it would have
  const about = [code(name), ". It is in force at once. A lower number stops no run, and at 0 nothing passes."];
  const fields = () => [
    field("New limit", { name: "limit", type: "number", min: 0, required: true, value: limit }),
    field("Key (empty for all keys)", { name: "key", value: keyText(key) }),
    field("For how long (empty until it is reset)", { name: "duration", placeholder: "30m, 2h or 1d", value: left }),
    reason(),
  ];
  function dialog() {
    left = until && duration(until - now());
    return { title: "Change this limit?", about, fields: fields() };
  }
  return confirmed("Change", dialog, async (given) => {
    if (left && given.duration === left) {
      if (until <= now()) throw new Error("the override has ended meanwhile, so give a new duration");
      given.duration = `${until - now()}ms`;
    }
    const { result } = await post("act", { op: "set_limit", name, ...given, limit: Number(given.limit) });
    return `The limit is ${number(result.limit)} for ${scope(result.key)}${result.until ? `, which ends ${relative(result.until)}` : ""}.`;
  });
}

export function resetLimit({ name, key }) {
  const about = [code(name), ` loses its override for ${scope(key)}. Its other overrides stay.`];
  return confirmed("Reset", { title: "Reset this limit?", about }, async () => {
    const { result } = await post("act", { op: "reset_limit", name, key: keyText(key) });
    return result.was === null ? "The override had already ended." : "The override is lifted.";
  });
}

/** Who set an override, why, and until when. */
export const origin = ({ declared, by, reason: why, until }) => h("span.lines",
  declared === null ? "Dormant" : `Set from ${number(declared)}`, by && ` by ${by}`, until && [", ends ", when(until)], why && `: ${why}`);

export const limitActions = (item) => h("div.actions", item.at && resetLimit(item), item.declared !== null && changeLimit(item));

export const overridesTable = (items, otherwise) => table([
  ["Key", (item) => queueLink(item.name, item.key)],
  ["Limit", (item) => limitLink(item.name)],
  ["Allows", (item) => amount(item.limit, item.period_ms), "figure"],
  ["Override", origin],
  ["", limitActions, "act"],
], items, (item) => JSON.stringify([item.name, item.key]), otherwise);
