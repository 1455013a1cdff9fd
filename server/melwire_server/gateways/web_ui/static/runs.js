// The page's state and its transitions. A run is the recognition of one recording in one profile.

import { scrollToTranscript } from "./autoscroll.js";
import { apiClient, reportError, serverInfo } from "./connection.js";
import { UNRESPONSIVE_MESSAGE } from "./errors.js";
import { MAX_RECORDING_MINUTES, Microphone } from "./microphone.js";
import { getSelectedOptions } from "./options.js";
import { loadRecording } from "./player.js";
import { Spectrograms } from "./spectrograms.js";
import { clearError, showError } from "./banner.js";
import { clearPartial, insertFinal, renderFinals, renderPartial } from "./transcript.js";
import { renderPage, renderProgress, renderSpectrograms } from "./view.js";

const BYTES_PER_MB = 2 ** 20;

class Run {
  spectrograms = new Spectrograms();
  finals = [];
  result = null; // the "done" message
  durationSeconds = 0; // of a file, if its header has one
  error = null;
  isLive = false;
  isActive = false;
  isStalled = false;
  abortController = new AbortController();
}

const state = {
  run: new Run(), // the one that is displayed
  recording: null, // a File
  microphone: null, // while recording
  microphoneOpening: null, // an AbortController, while the microphone is being opened
  completedRuns: new Map(), // of `recording`, by profile name
};

const refreshPage = () => renderPage(state);

export function cancelRun() {
  state.microphoneOpening?.abort();
  state.run.abortController.abort();
}

function selectRun(run) {
  cancelRun();
  state.run = run;
  clearError();
  renderFinals(run.finals);
  renderProgress();
  refreshPage();
}

function handleFinal(run, final) {
  // Finals of different channels can arrive out of time order.
  const index = run.finals.findLastIndex(({ start }) => start <= final.start) + 1;
  run.finals.splice(index, 0, final);
  insertFinal(final, index, run.isLive);
  if (run.durationSeconds) renderProgress(run.finals.at(-1).end / run.durationSeconds);
}

function handleStallChange(run, isStalled) {
  run.isStalled = isStalled;
  if (isStalled) showError(state.microphone ? `${UNRESPONSIVE_MESSAGE}; recording continues` : UNRESPONSIVE_MESSAGE);
  else clearError();
  refreshPage();
}

function handleMessage(run, message) {
  if (run !== state.run) return;
  switch (message.type) {
    case "spectrograms":
      run.spectrograms.appendColumns(message);
      run.durationSeconds = message.duration;
      return renderSpectrograms(state);
    case "partial":
      return renderPartial(message, run.isLive);
    case "final":
      return handleFinal(run, message);
    case "done":
      run.result = message;
  }
}

/** `recognize` takes the request options of `ApiClient.recognizeFile`. */
async function executeRun(recognize, { isLive }) {
  const run = Object.assign(new Run(), { isLive, isActive: true });
  const { signal } = run.abortController;
  selectRun(run);
  try {
    await recognize({
      options: getSelectedOptions(),
      signal,
      onMessage: (message) => handleMessage(run, message),
      onStallChange: (isStalled) => handleStallChange(run, isStalled),
    });
  } catch (error) {
    run.error = error;
    if (!signal.aborted) reportError(error);
    else if (run === state.run && run.isStalled) clearError();
  }
  run.isActive = false;
  if (run !== state.run) return;
  if (run.result) state.completedRuns.set(run.result.profile, run);
  clearPartial();
  refreshPage();
}

function setRecording(file) {
  state.recording = file;
  state.completedRuns.clear();
  loadRecording(file);
}

/** Show the recording's run in the selected profile, and execute it if it has not completed before. */
export function transcribeRecording() {
  const { recording } = state;
  if (!recording) return refreshPage();
  const completedRun = state.completedRuns.get(getSelectedOptions().profile);
  if (completedRun) return selectRun(completedRun);
  const recognize = async (request) => {
    // The browser may report a rejection in the middle of an upload as a network error, so check the key first.
    await apiClient.fetchServerInfo(request.signal);
    await apiClient.recognizeFile(recording, request);
  };
  executeRun(recognize, { isLive: false });
}

/** Repeat a run that failed for lack of a valid key. */
export function handleConnected() {
  if (state.run.error?.code === "invalid_api_key") transcribeRecording();
  else refreshPage();
}

export function handleLanguageChange() {
  state.completedRuns.clear();
  transcribeRecording();
}

export async function transcribeFile(file) {
  if (!file || state.microphone || !serverInfo) return;
  if (file.size > serverInfo.max_upload_mb * BYTES_PER_MB) {
    return showError(`the file is larger than ${serverInfo.max_upload_mb} MB, this server's limit`);
  }
  try {
    await file.slice(0, 1).arrayBuffer();
  } catch {
    return showError("that cannot be read: give one file, not a directory");
  }
  setRecording(file);
  transcribeRecording();
  scrollToTranscript();
}

function transcribeMicrophone(microphone) {
  state.microphone = microphone;
  setRecording(null);
  const recordingSaved = microphone.recording.then((file) => {
    state.microphone = null;
    setRecording(file);
    if (state.run.isStalled) showError(UNRESPONSIVE_MESSAGE); // replaces "recording continues"
    if (microphone.hasReachedLimit) showError(`recording stopped at the limit of ${MAX_RECORDING_MINUTES} minutes`);
    refreshPage();
  });
  const recognize = async (request) => {
    try {
      await apiClient.recognizeMicrophone(microphone, request);
    } finally {
      microphone.stop(); // after an error, "Try again" uploads the recording
      await recordingSaved;
    }
  };
  executeRun(recognize, { isLive: true });
  scrollToTranscript();
}

/** Resolves to null on failure or cancellation, and then the displayed run stays. */
async function openMicrophone() {
  state.microphoneOpening = new AbortController();
  const { signal } = state.microphoneOpening;
  clearError();
  refreshPage();
  try {
    await apiClient.fetchServerInfo(signal); // fail before the user starts to speak
    return await Microphone.open(signal);
  } catch (error) {
    if (!signal.aborted) reportError(error);
    return null;
  } finally {
    state.microphoneOpening = null;
  }
}

export async function toggleMicrophone() {
  if (state.microphoneOpening) return;
  if (state.microphone) {
    state.microphone.stop();
    return scrollToTranscript(); // on a short screen, the user has scrolled up to reach the button
  }
  const microphone = await openMicrophone();
  if (microphone) transcribeMicrophone(microphone);
  else refreshPage();
}
