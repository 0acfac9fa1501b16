export const byId = (id) => document.getElementById(id);

// Children that are strings become text, so nothing that a user typed is read as HTML.
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}
