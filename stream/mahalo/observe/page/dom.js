// Strings only ever become text nodes or attribute values, so users' text cannot become markup.

const builder =
  (namespace) =>
  (name, attributes, ...children) => {
    const node = document.createElementNS(namespace, name);
    for (const [attribute, value] of Object.entries(attributes)) node.setAttribute(attribute, value);
    node.append(...children.flat().filter(Boolean));
    return node;
  };
export const html = builder("http://www.w3.org/1999/xhtml");
export const svg = builder("http://www.w3.org/2000/svg");

// Changes only what differs, so that selected text and unfolded rows survive a refresh.
export function fill(parent, ...children) {
  const wanted = html("div", {}, ...children).childNodes;
  const identity = (node) => `${node.nodeName} ${node.dataset?.id}`;
  const unused = [...parent.childNodes];
  const nodes = [...wanted].map((node) => {
    const index = unused.findIndex((old) => identity(old) === identity(node));
    return index < 0 ? node : update(unused.splice(index, 1)[0], node);
  });
  for (const old of unused) old.remove();
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

function update(old, node) {
  if (old.isEqualNode(node)) return old;
  if (node.nodeType === Node.TEXT_NODE) return Object.assign(old, { data: node.data });
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) old.setAttribute(name, value);
  fill(old, ...node.childNodes);
  return old;
}

export const count = (value) => Math.round(value).toLocaleString("en");
export const percent = (share) => `${Number((100 * share).toPrecision(2))}%`;
export const clock = (time) => new Date(1000 * time).toLocaleTimeString("en-GB");
export const day = (time) => new Date(1000 * time).toLocaleDateString("en-GB", { day: "numeric", month: "long" });
export const keyName = (stream) => stream.key || stream.source;
export const sameKey = (one) => (other) => one.key === other.key && one.source === other.source;

export function number(value, digits = 3) {
  if (value === null) return "off the scale";
  const size = Math.abs(value);
  if (size >= 1e12 || (size > 0 && size < 1e-4)) return value.toExponential(digits - 1);
  return size >= 10 ** digits ? count(value) : value.toLocaleString("en", { maximumSignificantDigits: digits });
}

export function duration(seconds) {
  const [size, unit] = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${count(seconds / size)} ${unit}`;
}
