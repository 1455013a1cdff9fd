// The input and decoded spectrograms. Both are scaled to the peak level of the input, so that they are comparable.

import { getElement } from "./dom.js";

const MEL_CHANNELS = 80;
const COLUMNS_PER_SECOND = 100;
const MAX_COLUMNS = 10 * COLUMNS_PER_SECOND;
// Levels are in the server's unit of 0.5 dB.
const DYNAMIC_RANGE_LEVELS = 130;
const SATURATED_LEVELS = 14; // below the peak; scaling to the few highest values would darken the rest
const MIN_PEAK_LEVEL = 180; // keeps background noise dark
const COLOR_STOPS = [
  [11, 7, 20], [44, 17, 95], [114, 31, 129], [183, 55, 121], [241, 96, 93], [254, 176, 120], [252, 253, 191],
];

/** An RGBA pixel for each level. */
const COLORMAP = Array.from({ length: DYNAMIC_RANGE_LEVELS + 1 }, (_, level) => {
  const position = (level / DYNAMIC_RANGE_LEVELS) * (COLOR_STOPS.length - 1);
  const stopIndex = Math.min(Math.floor(position), COLOR_STOPS.length - 2);
  const nextStop = COLOR_STOPS[stopIndex + 1];
  const rgb = COLOR_STOPS[stopIndex].map((value, index) => value + (nextStop[index] - value) * (position - stopIndex));
  return new Uint32Array(Uint8Array.of(...rgb, 255).buffer)[0];
});

/** A sliding window of the last MAX_COLUMNS columns. */
export class Spectrograms {
  #levels = { input: new Uint8Array(), decoded: new Uint8Array() };
  #droppedColumnCount = 0;

  get #columnCount() {
    return this.#levels.input.length / MEL_CHANNELS;
  }

  /** The start and end of the window, in seconds. */
  get timeRange() {
    return [0, this.#columnCount].map((column) => (this.#droppedColumnCount + column) / COLUMNS_PER_SECOND);
  }

  appendColumns(message) {
    for (const [name, oldLevels] of Object.entries(this.#levels)) {
      const newLevels = Uint8Array.from(atob(message[name]), (character) => character.charCodeAt(0));
      this.#levels[name] = new Uint8Array(oldLevels.length + newLevels.length);
      this.#levels[name].set(oldLevels);
      this.#levels[name].set(newLevels, oldLevels.length);
    }
    const excessColumnCount = Math.max(0, this.#columnCount - MAX_COLUMNS);
    for (const name in this.#levels) this.#levels[name] = this.#levels[name].subarray(excessColumnCount * MEL_CHANNELS);
    this.#droppedColumnCount += excessColumnCount;
  }

  /** With `isRecording` the time scale is fixed; otherwise the columns fill the canvas. */
  drawCanvases(isRecording) {
    const width = isRecording ? MAX_COLUMNS : Math.max(1, this.#columnCount);
    const peakLevel = this.#levels.input.reduce((peak, level) => Math.max(peak, level), MIN_PEAK_LEVEL);
    const minLevel = peakLevel - SATURATED_LEVELS - DYNAMIC_RANGE_LEVELS;
    for (const [name, levels] of Object.entries(this.#levels)) {
      const image = new ImageData(width, MEL_CHANNELS);
      const pixels = new Uint32Array(image.data.buffer);
      levels.subarray(0, width * MEL_CHANNELS).forEach((level, index) => {
        const row = MEL_CHANNELS - 1 - (index % MEL_CHANNELS);
        const column = Math.floor(index / MEL_CHANNELS);
        pixels[row * width + column] = COLORMAP[Math.max(0, Math.min(DYNAMIC_RANGE_LEVELS, level - minLevel))];
      });
      const canvas = Object.assign(getElement(`${name}-spectrogram`), { width, height: MEL_CHANNELS });
      canvas.getContext("2d").putImageData(image, 0, 0);
    }
  }
}
