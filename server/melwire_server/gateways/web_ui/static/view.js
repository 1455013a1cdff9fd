// Renders the controls and the panels from the state in runs.js.

import { renderComparison } from "./comparison.js";
import { getElement } from "./dom.js";
import { formatTime, formatTimeRange } from "./format.js";
import { getBitRate, getSelectedOptions } from "./options.js";
import { hasText, renderDownloadsAndWarnings } from "./transcript.js";

const PCM_BITS_PER_SECOND = 256_000;

export function renderSpectrograms({ run, microphone }) {
  run.spectrograms.drawCanvases(Boolean(microphone));
  const [start, end] = run.spectrograms.timeRange;
  const placeholder = run.result?.payload_bytes ? "not in a feature file" : "";
  getElement("time-range").textContent = end ? formatTimeRange(start, end) : placeholder;
}

/** Without `fraction`, the progress bar is indeterminate. */
export function renderProgress(fraction) {
  if (fraction === undefined) getElement("progress").removeAttribute("value");
  else getElement("progress").value = fraction;
}

function formatStatus({ run, microphone, microphoneOpening, recording }) {
  if (microphoneOpening) return "Connecting…";
  if (run.isActive) {
    if (run.isStalled) return "Waiting for the server…";
    if (run.isLive) return microphone ? "Listening…" : "Finishing…";
    return `Transcribing ${recording.name}…`;
  }
  if (hasText(run.result)) return `${recording.name}, ${formatTime(run.result.duration)}`;
  if (run.result) return "No speech was recognized.";
  if (run.error) return run.finals.length ? "Stopped early: this is only a part of the text." : "Stopped.";
  return "Speak, or choose a recording.";
}

function renderControls({ run, microphone, microphoneOpening, recording }) {
  const isBusy = run.isActive || Boolean(microphoneOpening);
  const isRecording = Boolean(microphone);
  getElement("speak").textContent = isRecording ? "Stop" : "Speak";
  getElement("speak").classList.toggle("recording", isRecording);
  for (const id of ["choose-file", "language", "profiles"]) getElement(id).disabled = isRecording;
  getElement("cancel").hidden = !isBusy;
  getElement("progress").hidden = !run.isActive || isRecording;
  getElement("retry").hidden = Boolean(isBusy || run.result || !recording);
}

export function renderPage(state) {
  const { result } = state.run;
  const profile = result?.profile ?? getSelectedOptions().profile;
  const ratio = PCM_BITS_PER_SECOND / getBitRate(profile);
  getElement("decoded-profile").textContent = profile;
  getElement("compression-ratio").textContent = ratio > 1 ? `1/${Math.round(ratio)} of the bits` : "all of it";
  getElement("status").textContent = formatStatus(state);
  renderControls(state);
  renderSpectrograms(state);
  renderDownloadsAndWarnings(result, state.recording?.name);
  renderComparison([...state.completedRuns.values()].map((run) => run.result), profile);
}
