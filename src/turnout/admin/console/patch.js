// Redraws by changing only what differs, so that selected text, the focus and scroll positions outlive a refresh.
// A node with a `data-key` is matched by that, and any other by its place among those of its kind.

function selectedRange() {
  const selection = getSelection();
  return selection.rangeCount && !selection.isCollapsed ? selection.getRangeAt(0) : null;
}

function identity(node) {
  return node.nodeType === Node.ELEMENT_NODE ? `${node.nodeName} ${node.dataset.key ?? node.classList[0] ?? ""}` : node.nodeName;
}

function patchNode(node, wanted, range) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== wanted.data && !range?.intersectsNode(node)) node.data = wanted.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) node.removeAttribute(name); // The user opens a <details>.
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patchChildren(node, [...wanted.childNodes], range);
}

function patchChildren(parent, wanted, range) {
  const unused = Map.groupBy([...parent.childNodes], identity);
  const children = wanted.map((each) => {
    const node = unused.get(identity(each))?.shift();
    if (node) patchNode(node, each, range);
    return node ?? each;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  // A node that is moved loses its selection and focus, so the others move around the one that has them.
  const held = range?.startContainer ?? document.activeElement;
  const fixedAt = children.findIndex((node) => node.contains(held));
  let next = children[fixedAt] ?? null;
  for (const node of children.slice(0, fixedAt < 0 ? undefined : fixedAt).reverse()) {
    if (node.parentNode !== parent || node.nextSibling !== next) parent.insertBefore(node, next);
    next = node;
  }
  for (let at = fixedAt + 1; fixedAt >= 0 && at < children.length; at++) {
    if (children[at - 1].nextSibling !== children[at]) children[at - 1].after(children[at]);
  }
}

export function patch(parent, ...wanted) {
  patchChildren(parent, wanted.filter(Boolean), selectedRange());
}
