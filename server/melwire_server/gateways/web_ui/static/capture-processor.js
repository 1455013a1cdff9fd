// An audio worklet that posts its input as chunks of 16-bit PCM. Any message stops it, and it then posts null.

const CHUNK_SECONDS = 0.1;
const FULL_SCALE = 32768;

class CaptureProcessor extends AudioWorkletProcessor {
  #chunk = new Int16Array(Math.round(sampleRate * CHUNK_SECONDS));
  #sampleCount = 0;
  #isCapturing = true;

  constructor() {
    super();
    this.port.onmessage = () => {
      this.#isCapturing = false;
      this.#postChunk();
      this.port.postMessage(null);
    };
  }

  #postChunk() {
    this.port.postMessage(this.#chunk.slice(0, this.#sampleCount));
    this.#sampleCount = 0;
  }

  process([[samples = []]]) {
    if (!this.#isCapturing) return false;
    for (const sample of samples) {
      const scaledSample = Math.round(sample * FULL_SCALE);
      this.#chunk[this.#sampleCount++] = Math.max(-FULL_SCALE, Math.min(FULL_SCALE - 1, scaledSample));
      if (this.#sampleCount === this.#chunk.length) this.#postChunk();
    }
    return true;
  }
}

registerProcessor("capture", CaptureProcessor);
