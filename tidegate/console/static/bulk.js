// Cancels or restarts all that a page's filters find: first a count, and then only those counted.

import { confirm, inform, opening, reason } from "./actions.js";
import { get, post } from "./api.js";
import { h } from "./dom.js";
import { filterFacts, filtersOf, shownAddress } from "./filters.js";
import { facts } from "./parts.js";
import { counted, number, sentence } from "./words.js";

const AT_ONCE = 500;
const MOST_CHARACTERS = 60_000; // of one request
const WORDS = {
  "cancel waiting": ["waiting start", "cancelled", "One that is admitted meanwhile is asked to stop."],
  "cancel runs": ["live run", "asked to stop", "Each is asked to stop and to undo its steps. Waiting starts then take their slots, so cancel those first if they should not run."],
  "restart runs": ["failed run", "restarted", "Each meets its controls again, and repeats the steps that failed or were undone."],
};

function batchOf(targets) {
  let size = 0;
  return targets.slice(0, AT_ONCE).filter((target) => (size += JSON.stringify(target).length) <= MOST_CHARACTERS);
}

/** After an error, a second click goes on from where it stopped. Closing the dialog stops it. */
function sender(op, targets, progress, [noun, done]) {
  const total = targets.length;
  const sums = { confirmed: 0, already_terminal: 0, rejected: 0, not_found: 0 };
  let refusal;
  return async (given) => {
    while (targets.length && progress.isConnected) {
      const batch = batchOf(targets);
      const answer = await post("act-on-all", { op, targets: batch, ...given });
      targets.splice(0, batch.length);
      for (const [status, count] of Object.entries(answer.statuses)) sums[status] += count;
      refusal ??= answer.refusal;
      progress.textContent = `${number(total - targets.length)} of ${number(total)} done.`;
    }
    const report = [`${counted(sums.confirmed, noun)} ${done}.`,
      sums.already_terminal && `${number(sums.already_terminal)} had already ended.`,
      targets.length && `${number(targets.length)} were left alone.`].filter(Boolean).join(" ");
    if (refusal) inform(`${number(sums.rejected + sums.not_found)} could not be ${done}`, h("p", `The first: ${refusal}.`), h("p", report));
    return report;
  };
}

export const onAll = (op, kind) => opening(`${sentence(op)} all…`, async () => {
  const words = WORDS[`${op} ${kind}`];
  const [noun, , effect] = words;
  const view = shownAddress();
  if (!view) return;
  const asked = location.hash;
  const { targets, more } = await get("matching", { op, kind, ...filtersOf(view) });
  if (location.hash !== asked) throw new Error("the filters changed while it was counting, so nothing was done");
  const filters = facts(filterFacts(view));
  if (!targets.length) return inform(`Nothing to ${op}`, h("p", more ? "None was found in time. Narrow the filters." : `No ${noun} matches.`), filters);
  const verb = `${sentence(op)} ${counted(targets.length, noun)}`;
  const about = [more ? "Still more match, so do this again afterwards. " : "These match now. Any that come later are left alone. ", effect];
  const progress = h("p.quiet", { role: "status" });
  return confirm({ title: `${verb}?`, about, verb, danger: op === "cancel", fields: [filters, reason(), progress] }, sender(op, targets, progress, words));
});
