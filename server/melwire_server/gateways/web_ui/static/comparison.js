// The table that compares the results of one recording in several profiles.

import { createElement, getElement, joinWithSpaces } from "./dom.js";
import { formatInteger } from "./format.js";

const MAX_DISPLAYED_WORDS = 60;
const MAX_ALIGNED_WORDS = 2 * MAX_DISPLAYED_WORDS;

const normalizeWord = (word) => word.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");
const splitWords = (result) => result.downloads.text.split(/\s+/, MAX_ALIGNED_WORDS).filter(Boolean);

/** Element [i][j] is the length of the longest common subsequence of hypothesis[i:] and reference[j:]. */
function computeLcsLengths(hypothesis, reference) {
  const lengths = Array.from({ length: hypothesis.length + 1 }, () => new Uint16Array(reference.length + 1));
  for (let i = hypothesis.length - 1; i >= 0; i--) {
    for (let j = reference.length - 1; j >= 0; j--) {
      const isMatch = hypothesis[i] === reference[j];
      lengths[i][j] = isMatch ? lengths[i + 1][j + 1] + 1 : Math.max(lengths[i + 1][j], lengths[i][j + 1]);
    }
  }
  return lengths;
}

/** Nodes for the start of `words`, with differences from `referenceWords` marked. Ignores case and punctuation. */
function markDifferences(words, referenceWords) {
  const hypothesis = words.map(normalizeWord);
  const reference = referenceWords.map(normalizeWord);
  const lcsLengths = computeLcsLengths(hypothesis, reference);
  const nodes = [];
  let i = 0;
  let j = 0;
  let isAfterMark = false;
  while (i < MAX_DISPLAYED_WORDS && (i < hypothesis.length || j < reference.length)) {
    const isMatch = hypothesis[i] === reference[j];
    if (isMatch) {
      nodes.push(words[i++]);
      j++;
    } else if (i < hypothesis.length && lcsLengths[i + 1][j] === lcsLengths[i][j]) {
      nodes.push(createElement("mark", {}, words[i++]));
    } else {
      if (!isAfterMark) nodes.push(createElement("mark", { title: "Words are missing here" }, "_"));
      j++;
    }
    isAfterMark = !isMatch;
  }
  return joinWithSpaces(words.length > MAX_DISPLAYED_WORDS ? [...nodes, "…"] : nodes);
}

function createRow(result, reference, isSelected) {
  const bitRate = result.duration && (8 * result.payload_bytes) / result.duration;
  return createElement(
    "tr",
    { className: isSelected ? "selected" : "" },
    createElement("th", { scope: "row" }, result.profile),
    createElement("td", { className: "number" }, formatInteger(bitRate)),
    createElement("td", { className: "number" }, formatInteger(result.payload_bytes)),
    createElement("td", {}, ...markDifferences(splitWords(result), splitWords(reference))),
  );
}

/** `results` are the "done" messages of the completed runs. The one with the largest payload is the reference. */
export function renderComparison(results, selectedProfile) {
  getElement("comparison").hidden = !results.length;
  if (!results.length) return;
  const sortedResults = results.toSorted((a, b) => b.payload_bytes - a.payload_bytes);
  const reference = sortedResults[0];
  getElement("comparison-note").textContent =
    results.length > 1 ? `Marked words differ from ${reference.profile}.` : "Switch profile to add another.";
  const rows = sortedResults.map((result) => createRow(result, reference, result.profile === selectedProfile));
  getElement("runs").replaceChildren(...rows);
}
