// Inputs for the fields of `forms.py`. Each is { element, read }, and `read` gives JSON text, or
// undefined to leave the field out. No number is ever parsed here, so none is rounded.

import { h } from "./dom.js";
import { quiet } from "./parts.js";

const WHOLE = "-?(0|[1-9][0-9]*)";
const PATTERNS = { integer: WHOLE, number: `${WHOLE}(\\.[0-9]+)?([eE][+\\-]?[0-9]+)?` };
const HINTS = { integer: "A whole number", number: "A number, such as 12.5", json: "JSON" };
const FORMATS = {
  "date-time": "2030-01-31T09:00:00Z", date: "2030-01-31", time: "09:00:00", duration: "PT1H30M", decimal: "12.50",
};

const caption = (field) => h("span", field.name, !field.required && quiet(" (optional)"));
const about = (field) => field.about && h("small", field.about);

/** What a field means when it is left empty. Only text that must be there is the empty text. */
const blank = (field) => (!field.required ? undefined : field.nullable ? "null" : field.kind === "text" ? '""' : undefined);

function controlFor(field) {
  const required = field.required && blank(field) === undefined;
  const usual = ![null, "null"].includes(field.default) && `Default: ${field.default}`;
  if (field.kind === "choice") {
    const only = required && field.options.length === 1;
    return h("select", { required }, !only && h("option", { value: "" }, usual || ""),
      field.options.map(([json, label]) => h("option", { value: json }, label)));
  }
  const placeholder = usual || FORMATS[field.format] || HINTS[field.kind];
  if (field.kind === "json") return h("textarea", { required, placeholder, rows: 3, spellcheck: "false" });
  const type = field.format === "password" ? "password" : "text";
  return h("input", { type, required, placeholder, pattern: PATTERNS[field.kind], title: HINTS[field.kind], autocomplete: "off" });
}

function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

function single(field) {
  const control = controlFor(field);
  if (field.kind === "json") {
    control.oninput = () => control.setCustomValidity(!control.value.trim() || isJson(control.value) ? "" : "This is not JSON.");
  }
  const read = () => (field.kind === "text" ? control.value && JSON.stringify(control.value) : control.value.trim()) || blank(field);
  return { element: h("label", caption(field), control, about(field)), read };
}

/** A model that may be left out has a box to tick. Until then, its own fields are not required. */
function group(field, outermost) {
  const members = field.fields.map((each) => ({ name: each.name, ...inputFor(each) }));
  const optional = !field.required || field.nullable;
  const body = h("fieldset", { disabled: optional }, about(field), members.map((each) => each.element));
  const box = optional && h("input", { type: "checkbox", onchange: () => { body.disabled = !box.checked; } });
  function read() {
    if (body.disabled) return blank(field);
    const given = members.map((each) => [each.name, each.read()]).filter(([, json]) => json !== undefined);
    return `{${given.map(([name, json]) => `${JSON.stringify(name)}: ${json}`).join(", ")}}`;
  }
  if (outermost && !optional) return { element: body, read };
  return { element: h("div.group", { role: "group", "aria-label": field.name }, h("label.tick", box, caption(field)), body), read };
}

const inputFor = (field, outermost = false) => (field.kind === "group" ? group(field, outermost) : single(field));

/** The fields, with a switch to the whole payload as JSON, for what they cannot say. */
export function payloadForm(field) {
  const fields = inputFor(field, true);
  if (field.kind === "json") return fields;
  const whole = single({ name: "payload", kind: "json", required: true, default: null });
  const [plain, raw] = [h("fieldset", fields.element), h("fieldset", { disabled: true }, whole.element)];
  const problem = h("p.problem", { role: "status" });
  function onchange({ target: box }) {
    const area = raw.querySelector("textarea");
    const written = fields.read() ?? "";
    const edited = !box.checked && !["", written].includes(area.value.trim());
    problem.textContent = edited ? "The fields cannot take over your edits. Send it as JSON, or empty the text to go back to the fields as they were." : "";
    if (edited) box.checked = true;
    else area.value = written;
    area.oninput();
    [plain.disabled, raw.disabled] = [box.checked, !box.checked];
  }
  return {
    element: h("div.payload", plain, raw, h("label.tick", h("input", { type: "checkbox", onchange }), "Write it as JSON"), problem),
    read: () => (plain.disabled ? whole : fields).read(),
  };
}
