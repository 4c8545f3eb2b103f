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

/** An address drops empty values, so the empty key goes as a key of one part. */
export const keyText = (key) => (key === "" ? '[""]' : key);

/** How a request names a run, or a start that has none yet. */
export const targetOf = (item) =>
  item.run_id ? { run_id: item.run_id } : { workflow: item.workflow, start_id: item.start_id, tenant: item.tenant ?? undefined };
