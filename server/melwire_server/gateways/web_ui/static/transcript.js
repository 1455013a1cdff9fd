// The finals, the partial, and the download links.

import { updateWithAutoScroll } from "./autoscroll.js";
import { createElement, getElement, joinWithSpaces, setBlobUrl } from "./dom.js";
import { formatPercent, formatTimeRange } from "./format.js";
import { startPlayback } from "./player.js";
import { clearWordSelection, createWord } from "./words.js";

/** `result` is a run's "done" message, or null if it has none. */
export const hasText = (result) => Boolean(result?.downloads.text.trim());

function createLine({ start, end, words }) {
  const meanConfidence = words.reduce((sum, word) => sum + word.confidence, 0) / words.length;
  const { channel = null } = words[0]; // set if the file's channels were recognized separately
  const onclick = () => startPlayback(start);
  const text = createElement("p", {}, ...joinWithSpaces(words.map(createWord)));
  if (channel !== null) text.prepend(createElement("span", { className: "channel" }, `Channel ${channel}`), " ");
  return createElement(
    "li",
    {},
    createElement("button", { onclick, title: "Play from here" }, formatTimeRange(start, end)),
    text,
    createElement("span", { className: "muted" }, `${formatPercent(meanConfidence)} confidence`),
  );
}

export function clearPartial() {
  getElement("partial").textContent = "";
}

export function renderFinals(finals) {
  getElement("finals").replaceChildren(...finals.map(createLine));
  clearPartial();
  clearWordSelection();
}

function renderResult(update, isLive) {
  if (isLive) updateWithAutoScroll(update);
  else update();
}

export function renderPartial({ text }, isLive) {
  renderResult(() => (getElement("partial").textContent = text), isLive);
}

/** Insert `final` as line `index`, and clear the partial. */
export function insertFinal(final, index, isLive) {
  const list = getElement("finals");
  renderResult(() => {
    list.insertBefore(createLine(final), list.children[index] ?? null);
    clearPartial();
  }, isLive);
}

export function renderDownloadsAndWarnings(result, fileName) {
  getElement("downloads").hidden = !hasText(result);
  getElement("warnings").hidden = !result?.warnings.length;
  if (!result) return;
  getElement("warnings").textContent = `Note: ${result.warnings.join("; ")}.`;
  const stem = fileName.replace(/(?<=.)\.[^.]*$/, "");
  for (const link of getElement("downloads").children) {
    const format = link.dataset.format;
    setBlobUrl(link, "href", new Blob([result.downloads[format]]));
    link.download = `${stem}.${format === "text" ? "txt" : format}`;
  }
}
