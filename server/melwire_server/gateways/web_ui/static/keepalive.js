// Timeouts and cancellation. A frozen server leaves its connections open, so the browser reports no error.

import { ServerError, UNRESPONSIVE_MESSAGE } from "./errors.js";

// The server sends a keepalive every 2 s during a run.
export const STALL_TIMEOUT_MS = 10_000;
const DISCONNECT_TIMEOUT_MS = 60_000;

/** Settles like `promise`, or rejects as soon as `signal` is aborted. */
export function raceWithSignal(promise, signal) {
  return new Promise((resolve, reject) => {
    promise.then(resolve, reject);
    signal.throwIfAborted();
    signal.addEventListener("abort", () => reject(signal.reason));
  });
}

/**
 * Await `request(requestSignal, recordActivity)`. `requestSignal` is aborted when this returns or throws.
 *
 * After STALL_TIMEOUT_MS without `recordActivity()`, this calls `onStallChange(true)`, and `onStallChange(false)` if
 * activity resumes. After `timeoutMs` without it, this throws a ServerError.
 */
export async function monitorRequest(request, { signal, onStallChange, timeoutMs = DISCONNECT_TIMEOUT_MS }) {
  const controller = new AbortController();
  const requestSignal = signal ? AbortSignal.any([signal, controller.signal]) : controller.signal;
  let timers = [];
  let isStalled = false;

  function setStalled(value) {
    if (value !== isStalled) onStallChange?.(value);
    isStalled = value;
  }

  function recordActivity() {
    if (requestSignal.aborted) return;
    setStalled(false);
    timers.forEach((timer) => clearTimeout(timer));
    timers = [
      setTimeout(() => setStalled(true), STALL_TIMEOUT_MS),
      setTimeout(() => controller.abort(new ServerError({ message: UNRESPONSIVE_MESSAGE })), timeoutMs),
    ];
  }

  requestSignal.throwIfAborted();
  recordActivity();
  try {
    return await raceWithSignal(request(requestSignal, recordActivity), requestSignal);
  } finally {
    timers.forEach((timer) => clearTimeout(timer));
    controller.abort();
  }
}
