// The error banner.

import { getElement } from "./dom.js";

/** `message` has the form of the server's errors: lower case, with no full stop. */
export function showError(message) {
  const banner = getElement("error");
  const text = `${message[0].toUpperCase()}${message.slice(1)}.`;
  if (!banner.hidden && banner.textContent === text) return; // a screen reader would announce each retry
  banner.textContent = text;
  banner.hidden = false;
  banner.scrollIntoView({ block: "nearest" });
}

export function clearError() {
  getElement("error").hidden = true;
}
