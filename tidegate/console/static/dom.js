// Every node is made here, and a string only ever becomes a text node.

const SVG_TAGS = new Set(["svg", "rect", "g", "title"]);
const HANDLERS = ["onclick", "onchange", "onsubmit"];
// Control codes, and the marks that reverse the reading order.
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;

const spelled = (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`;
const present = (value) => value !== null && value !== undefined && value !== false;

function nodes(children) {
  return children.flat(Infinity).filter(present).map((child) =>
    child instanceof Node ? child : new Text(String(child).replace(UNSEEN, spelled)));
}

/** h("a.quiet", { href }, "text"). The attributes are optional. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (name === "style") Object.assign(element.style, value);
    else if (present(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

/** Changes only what differs, so that a refresh keeps focus, selections and open details.
 *
 * A node with a `data-key` stays the same node wherever its siblings push it. So an open row stays
 * open, and a click that began on one run's row cannot end on another's.
 */
export function patch(parent, ...children) {
  const wanted = nodes(children);
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  for (const old of [...parent.childNodes].filter((each) => keyOf(each) !== undefined)) {
    if (keys.has(keyOf(old)) && !keyed.has(keyOf(old))) keyed.set(keyOf(old), old);
    else old.remove();
  }
  let next = parent.firstChild;
  for (const node of wanted) {
    const old = keyOf(node) === undefined ? keyOf(next) === undefined && next : keyed.get(keyOf(node));
    keyed.delete(keyOf(node));
    if (old && old === next) next = next.nextSibling;
    else parent.insertBefore(old || node, next);
    if (old?.nodeName === node.nodeName) update(old, node);
    else if (old) old.replaceWith(node);
  }
  while (next?.nextSibling) next.nextSibling.remove();
  next?.remove();
}

const keyOf = (node) => node?.dataset?.key;

function update(old, node) {
  if (old instanceof Text) {
    if (old.data !== node.data) old.data = node.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
    const value = node.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = node.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = node[name];
  patch(old, [...node.childNodes]);
}
