// Makes nodes. A string always becomes a text node, so no name or message can turn into markup.

// These characters override the writing direction, and would reorder the text after them. The command line spells them
// in the same way.
const OVERRIDES = /[\u202a-\u202e\u2066-\u2069]/g;
const spelled = (child) =>
  typeof child === "string" ? child.replace(OVERRIDES, (it) => `\\u${it.charCodeAt(0).toString(16)}`) : child;

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== null && value !== undefined) node.setAttribute(name, value === true ? "" : value);
  }
  const shown = children.flat(Infinity).filter((child) => child || child === 0);
  node.append(...shown.map(spelled));
  return node;
}

export const h = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
