// Why a start, step or run waits at a concurrency limit or throttle.

import { code, limitLink, queueLink } from "./parts.js";
import { duration, number, relative } from "./words.js";

const theLimit = (wait) => [
  wait.control === "throttle"
    ? `The throttle of ${number(wait.limit)} in ${duration(wait.period_ms)}`
    : `The concurrency limit of ${number(wait.limit)}`,
  wait.key !== null && [" for key ", queueLink(wait.limit_name, wait.key)],
  wait.name.startsWith("pool:") && [" in pool ", code(wait.name.slice(5))],
];

const CAUSES = {
  closed: () => " lets nothing pass.",
  oversize: (wait) => ` is less than its cost of ${number(wait.cost)}. It blocks nobody, and waits until the limit is raised.`,
  hold: (wait) => ` is on hold, since a step was told to back off. The hold ends ${relative(wait.hold_until)}.`,
  other_limit: (wait) => ` has room, but it waits behind ${number(wait.waiting_elsewhere)} ahead of it at another limit that it needs.`,
  queue: () => " has room for it, but not for the one that is first in the queue.",
  full: (wait) => [
    wait.cost !== null ? ` has ${number(wait.in_use)} in use, and it costs ${number(wait.cost)}.`
      : wait.control === "throttle" ? " is used up." : " is reached.",
    wait.until && ` ${wait.cost === null ? "A permit returns" : "Units return"} ${relative(wait.until)}.`],
};

const overridden = ({ override }) => override && [
  ` It is declared as ${number(override.declared)}, and was set for ${override.key === null ? "all keys" : "this key"}`,
  override.by && ` by ${override.by}`, override.reason && ` (${override.reason})`,
  override.until ? `, which ends ${relative(override.until)}.` : "."];

export const atLimit = (wait) => (wait.limit === null ? "Its limit was removed, so it is about to go on." : [
  theLimit(wait), CAUSES[wait.cause](wait),
  wait.waiting > 1 && ` It is one of ${number(wait.waiting)} in the queue.`,
  wait.max_waiting !== null && ` At most ${number(wait.max_waiting)} may wait${wait.share === null ? "" : " in each share"}.`,
  wait.share !== null && [" Its fair share ", code(wait.share), ` has weight ${wait.weight}, and ${number(wait.waiting_in_share)} waiting.`],
  overridden(wait), " Its name is ", limitLink(wait.limit_name), ".",
]);

/** What is unusual about one of the busiest keys. */
export const remarks = (key) => [
  key.override && `set from ${number(key.override.declared)}`,
  key.hold_until && "on hold",
  key.oversize > 0 && `${number(key.oversize)} over the whole limit`,
].filter(Boolean).join(", ");
