// The words of the finals. Selecting one, by pointer or keyboard, shows its times and confidence.

import { createElement, getElement } from "./dom.js";
import { formatPercent, formatTimeRange } from "./format.js";

const LOW_CONFIDENCE_THRESHOLD = 0.6;
const ARROW_KEY_OFFSETS = { ArrowLeft: -1, ArrowRight: 1 };

const finals = getElement("finals");
const details = getElement("word-details");
const USAGE_HINT = details.textContent;

/** Only the first word of a line is a tab stop; the arrow keys reach the others. */
export function createWord({ word, start, end, confidence }, index) {
  const title = `${formatTimeRange(start, end)}, ${formatPercent(confidence)} confidence`;
  const className = confidence < LOW_CONFIDENCE_THRESHOLD ? "word low-confidence" : "word";
  return createElement("span", { title, className, tabIndex: index ? -1 : 0 }, word);
}

export function clearWordSelection() {
  finals.querySelector(".selected")?.classList.remove("selected");
  details.textContent = USAGE_HINT;
}

function selectWord({ target }) {
  if (!target.matches(".word")) return;
  clearWordSelection();
  target.classList.add("selected");
  details.replaceChildren(createElement("b", {}, target.textContent), ` ${target.title}`);
}

function moveWordFocus(event) {
  const offset = ARROW_KEY_OFFSETS[event.key];
  if (!offset || event.altKey || event.metaKey || !event.target.matches(".word")) return;
  event.preventDefault();
  const words = [...finals.querySelectorAll(".word")];
  words[words.indexOf(event.target) + offset]?.focus();
}

finals.addEventListener("focusin", selectWord);
finals.addEventListener("click", selectWord); // a tap does not move the focus in every browser
finals.addEventListener("keydown", moveWordFocus);
