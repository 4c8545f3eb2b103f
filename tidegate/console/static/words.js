// Numbers, times and the nodes' names for things, as people read them.

let skew = 0;

/** Ages are measured on the server's clock, which is likelier to agree with the nodes'. */
export const setClock = (serverMs) => { skew = serverMs - Date.now(); };
export const now = () => Date.now() + skew;

export const number = (value) => (value ?? 0).toLocaleString("en-US");
export const compact = (value) => value.toLocaleString("en-US", { notation: "compact" });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sum = (values) => values.reduce((total, value) => total + (value ?? 0), 0);
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
/** Quotes show that a name is empty, or has a space at an edge. */
export const exact = (text) => (/^$|^\s|\s$/.test(text) ? `"${text}"` : text);
// A time that stands alone names its zone, which is the browser's unless a schedule has its own.
export const clock = (ms) => new Date(ms).toLocaleTimeString("en-GB", { timeZoneName: "short" });
export const instant = (ms) => new Date(ms).toLocaleString("sv-SE", { timeZoneName: "shortOffset" }).replace("−", "-").replace(/GMT(\+0)?$/, "UTC");
export const zone = (ms) => instant(ms).split(" ").at(-1);
export const minute = (ms) => new Date(ms).toLocaleString("en-GB", { weekday: "short", hour: "2-digit", minute: "2-digit", timeZoneName: "short" });
export const localTime = (ms) => (ms ? new Date(ms).toLocaleString("sv-SE").replace(" ", "T") : "");

export function inZone(ms, timeZone) {
  try {
    return `${new Date(ms).toLocaleString("sv-SE", { timeZone }).replace(/:00$/, "")} ${timeZone}`;
  } catch { // a zone that is newer than the browser
    return inZone(ms, "UTC");
  }
}

const UNITS = [["d", 86_400], ["h", 3600], ["m", 60], ["s", 1]];

export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))}ms`;
  if (ms < 10_000) return `${Math.round(ms / 100) / 10}s`;
  const seconds = Math.floor(ms / 1000);
  const index = UNITS.findIndex(([, size]) => seconds >= size);
  const [[unit, size], next] = UNITS.slice(index);
  const rest = next && Math.floor((seconds % size) / next[1]);
  return `${Math.floor(seconds / size)}${unit}${rest ? ` ${rest}${next[0]}` : ""}`;
}

export function relative(ms) {
  const ahead = Math.round((ms - now()) / 1000) * 1000;
  if (ahead === 0) return "now";
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

const CONTROLS = { idempotency_key: "idempotency", id: "id check", cancel_on: "cancel check" };

export const controlName = (control) => CONTROLS[control] ?? control.replaceAll("_", " ");
