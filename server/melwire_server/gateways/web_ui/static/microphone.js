// Captures at the device's sample rate, and retains the recording, so that it can be uploaded in another profile.

import { ServerError, UNREACHABLE_MESSAGE } from "./errors.js";
import { monitorRequest, raceWithSignal, STALL_TIMEOUT_MS } from "./keepalive.js";

export const MAX_RECORDING_MINUTES = 10;

// The recognizer is more accurate without the browser's audio processing.
const AUDIO_CONSTRAINTS = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
const ERROR_MESSAGES = {
  NotAllowedError: "this page may not use the microphone: allow it in the browser's settings, or choose a file",
  NotFoundError: "no microphone was found",
  NotReadableError: "the microphone cannot be read: another program may be using it",
};

/** This downloads a script, so a failure is the server's and not the microphone's. */
function loadCaptureProcessor(context, signal) {
  const addModule = () =>
    context.audioWorklet.addModule(new URL("capture-processor.js", import.meta.url)).catch(() => {
      throw new ServerError({ message: UNREACHABLE_MESSAGE });
    });
  return monitorRequest(addModule, { signal, timeoutMs: STALL_TIMEOUT_MS });
}

function stopTracks(stream) {
  stream.getTracks().forEach((track) => track.stop());
}

export class Microphone {
  #chunks = [];
  #durationSeconds = 0;
  #onChunk = () => {};
  #hasEnded = false;
  #captureNode;

  static async open(signal) {
    if (!navigator.mediaDevices) {
      throw new Error("browsers give the microphone only to pages on HTTPS or localhost: choose a file instead");
    }
    const context = new AudioContext();
    let streamPromise;
    try {
      await loadCaptureProcessor(context, signal);
      streamPromise = navigator.mediaDevices.getUserMedia({ audio: AUDIO_CONSTRAINTS });
      const stream = await raceWithSignal(streamPromise, signal);
      await raceWithSignal(context.resume(), signal);
      return new Microphone(context, stream);
    } catch (error) {
      context.close();
      streamPromise?.then(stopTracks, () => {}); // the user may still grant the permission after cancelling
      if (error instanceof ServerError) throw error;
      throw new Error(ERROR_MESSAGES[error.name] ?? `the microphone cannot be opened: ${error.message}`);
    }
  }

  constructor(context, stream) {
    this.sampleRate = Math.round(context.sampleRate);
    this.#captureNode = new AudioWorkletNode(context, "capture", { channelCount: 1, channelCountMode: "explicit" });
    context.createMediaStreamSource(stream).connect(this.#captureNode).connect(context.destination);
    stream.getTracks()[0].onended = () => this.stop();
    /** Resolves to a WAV file when the capture has stopped. */
    this.recording = new Promise((resolve) => {
      this.#captureNode.port.onmessage = ({ data: chunk }) => {
        if (this.#hasEnded) return;
        this.#onChunk(chunk);
        if (chunk) {
          this.#chunks.push(chunk);
          this.#durationSeconds += chunk.length / this.sampleRate;
          if (this.hasReachedLimit) this.stop();
        } else {
          this.#hasEnded = true;
          stopTracks(stream);
          context.close();
          resolve(createWavFile(this.#chunks, this.sampleRate));
        }
      };
    });
  }

  get hasReachedLimit() {
    return this.#durationSeconds >= MAX_RECORDING_MINUTES * 60;
  }

  /** `onChunk` receives every chunk since the start of the capture, then null. */
  subscribe(onChunk) {
    this.#chunks.forEach((chunk) => onChunk(chunk));
    if (this.#hasEnded) onChunk(null);
    this.#onChunk = onChunk;
  }

  stop() {
    this.#captureNode.port.postMessage("stop");
  }
}

/** `chunks` are mono 16-bit PCM. */
function createWavFile(chunks, sampleRate) {
  const dataBytes = chunks.reduce((sum, chunk) => sum + chunk.byteLength, 0);
  // Format tag and channels; sample rate and byte rate; block alignment and bits per sample.
  const format = [Uint16Array.of(1, 1), Uint32Array.of(sampleRate, 2 * sampleRate), Uint16Array.of(2, 16)];
  const header = ["RIFF", Uint32Array.of(36 + dataBytes), "WAVEfmt ", Uint32Array.of(16), ...format];
  return new File([...header, "data", Uint32Array.of(dataBytes), ...chunks], "recording.wav", { type: "audio/wav" });
}
