// Addresses are relative, so that a proxy can serve the console under a path.

export class Refusal extends Error {
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

function queryOf(values) {
  const given = Object.entries(values).filter(([, value]) => value !== null && value !== undefined && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

async function call(path, options) {
  let response, body;
  try {
    response = await fetch(`api/${path}`, { ...options, signal: AbortSignal.timeout(60_000) });
    body = await response.json();
  } catch {
    throw new Refusal("console", response ? `it answered with status ${response.status}` : "check that it still runs");
  }
  if (!response.ok) throw new Refusal(body.kind, body.error);
  return body;
}

export const get = (path, query = {}) => call(path + queryOf(query));

export const post = (path, body) =>
  call(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

export const href = (page, query = {}) => `#/${page}${queryOf(query)}`;

export function address() {
  const [, page, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  return { page, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** An address drops empty values, an input drops line ends, and commas part fields. So such a key goes as an array of one part. */
export const keyText = (key) => (key === "" || /^(?!\[).*[,\r\n]/s.test(key ?? "") ? JSON.stringify([key]) : key);

/** The key that `keyText` made this text of. */
export function keyOf(text) {
  try {
    const [part] = JSON.parse(text);
    return typeof part === "string" && keyText(part) === text ? part : text;
  } catch {
    return text;
  }
}

/** How a request names a run, or a start that has none yet. */
export const targetOf = (item) =>
  item.run_id ? { run_id: item.run_id } : { workflow: item.workflow, start_id: item.start_id, tenant: item.tenant ?? undefined };
