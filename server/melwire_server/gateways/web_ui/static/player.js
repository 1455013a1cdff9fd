// Playback of the current recording.

import { getElement, setBlobUrl } from "./dom.js";

const player = getElement("player");
player.onloadedmetadata = () => (player.hidden = false);

export function loadRecording(file) {
  player.pause();
  player.hidden = true; // until the browser has parsed the file: it may not support the format
  if (file) setBlobUrl(player, "src", file);
}

export function startPlayback(seconds) {
  if (player.hidden) return;
  player.currentTime = seconds;
  player.play();
}
