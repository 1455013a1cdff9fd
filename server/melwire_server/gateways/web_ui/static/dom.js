export const getElement = (id) => document.getElementById(id);

/** Strings in `children` become text nodes, never markup. */
export function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

export const joinWithSpaces = (nodes) => nodes.flatMap((node) => [" ", node]).slice(1);

/** Set `element[attribute]` to a URL for `blob`, and revoke the previous URL. */
export function setBlobUrl(element, attribute, blob) {
  URL.revokeObjectURL(element[attribute]);
  element[attribute] = URL.createObjectURL(blob);
}
