// Keeps the end of live text in view, both in the transcript's scroll container and in the window.

import { getElement } from "./dom.js";

const TOLERANCE_PIXELS = 8;

const container = getElement("lines");
// The positions after the last automatic scroll. If the end leaves the view while these hold, the layout has changed.
let lastAutoScrollY = null;
let lastAutoScrollTop = null;

/** In viewport coordinates. It includes the legend, which sticks to the bottom of the viewport and covers the text. */
const getTextBottom = () => container.getBoundingClientRect().bottom + getElement("legend").offsetHeight;

export function scrollToTranscript() {
  getElement("transcript").scrollIntoView({ block: "nearest" });
  lastAutoScrollY = scrollY;
}

/** Call `updateText`, then scroll to the end of the text, unless the user has scrolled away from it. */
export function updateWithAutoScroll(updateText) {
  const isContainerAtEnd = container.scrollHeight - container.scrollTop - container.clientHeight < TOLERANCE_PIXELS;
  const bottom = getTextBottom();
  const isEndInViewport = bottom > 0 && bottom < innerHeight + TOLERANCE_PIXELS;
  const shouldScrollContainer = isContainerAtEnd || container.scrollTop === lastAutoScrollTop;
  const shouldScrollWindow = isEndInViewport || scrollY === lastAutoScrollY;
  updateText();
  if (!shouldScrollContainer) return;
  container.scrollTop = container.scrollHeight;
  lastAutoScrollTop = container.scrollTop;
  if (!shouldScrollWindow) return;
  scrollBy(0, Math.max(0, Math.ceil(getTextBottom() - innerHeight)));
  lastAutoScrollY = scrollY;
}
