// The client of the web UI's routes. The paths are relative, so that they work behind a proxy that adds a prefix.

import { DISCONNECTED_MESSAGE, ServerError, UNREACHABLE_MESSAGE } from "./errors.js";
import { monitorRequest, STALL_TIMEOUT_MS } from "./keepalive.js";

const EVENT_SEPARATOR = "\n\n";
const EVENT_PREFIX = "data: ";

/** A proxy's error response has no error code, and may be HTML. */
function parseErrorResponse({ status, responseText }, contentType) {
  if (contentType.includes("json")) {
    try {
      return new ServerError(JSON.parse(responseText).error);
    } catch {
      // Not the server's error format: report the status.
    }
  }
  const text = contentType.includes("text/plain") ? responseText.trim() : "";
  const code = status === 403 ? "forbidden" : "unavailable";
  return new ServerError({ message: text || `the server answered with status ${status}`, code });
}

export class ApiClient {
  constructor(key) {
    this.key = key;
  }

  /**
   * Resolves to the response text, and passes the text so far to `onText` as it arrives.
   * This uses XMLHttpRequest because fetch reports no upload progress, so a slow upload would look like a stall.
   */
  #sendPost(path, body, { signal, recordActivity, onText }) {
    return new Promise((resolve, reject) => {
      const request = new XMLHttpRequest();
      let hasResponse = false;
      request.open("POST", path);
      if (this.key) request.setRequestHeader("authorization", `Bearer ${this.key}`);
      request.upload.onprogress = recordActivity;
      request.onreadystatechange = () => {
        if (!request.status) return;
        hasResponse = true;
        recordActivity();
      };
      request.onprogress = () => request.status === 200 && onText?.(request.responseText);
      request.onload = () => {
        if (request.status === 200) resolve(request.responseText);
        else reject(parseErrorResponse(request, request.getResponseHeader("content-type") ?? ""));
      };
      request.onerror = () =>
        reject(new ServerError({ message: hasResponse ? DISCONNECTED_MESSAGE : UNREACHABLE_MESSAGE }));
      signal.addEventListener("abort", () => request.abort());
      request.send(body);
    });
  }

  /** Throws a ServerError unless the server would accept a run with this key now. */
  async fetchServerInfo(signal) {
    // An HTTP header cannot carry other characters.
    if (/[^ -~]/.test(this.key)) throw new ServerError({ message: "the API key is wrong", code: "invalid_api_key" });
    const responseText = await monitorRequest(
      (requestSignal, recordActivity) => this.#sendPost("page/hello", null, { signal: requestSignal, recordActivity }),
      { signal, timeoutMs: STALL_TIMEOUT_MS },
    );
    return JSON.parse(responseText);
  }

  /** `onMessage` receives each message; the last has the type "done". `monitorOptions` are for `monitorRequest`. */
  recognizeFile(file, { options, onMessage, ...monitorOptions }) {
    const body = new FormData();
    Object.entries(options).forEach(([name, value]) => body.append(name, value));
    body.append("file", file);
    return monitorRequest(async (signal, recordActivity) => {
      const { promise, reject, handleJson } = createMessageHandler(onMessage);
      let parsedLength = 0;
      const onText = (responseText) => {
        const events = responseText.slice(parsedLength).split(EVENT_SEPARATOR);
        parsedLength = responseText.length - events.pop().length;
        for (const event of events) {
          if (event.startsWith(`${EVENT_PREFIX}{`)) handleJson(event.slice(EVENT_PREFIX.length));
        }
      };
      this.#sendPost("page/file", body, { signal, recordActivity, onText }).then((responseText) => {
        onText(responseText);
        reject(new ServerError({ message: DISCONNECTED_MESSAGE })); // no effect after "done"
      }, reject);
      return promise;
    }, monitorOptions);
  }

  /** Like `recognizeFile`, until `microphone` is stopped. */
  recognizeMicrophone(microphone, { options, onMessage, ...monitorOptions }) {
    return monitorRequest(async (signal, recordActivity) => {
      const { promise, reject, handleJson } = createMessageHandler(onMessage);
      const socket = new WebSocket(new URL("page/live", location).href.replace(/^http/, "ws"));
      let closeMessage = UNREACHABLE_MESSAGE;
      signal.addEventListener("abort", () => socket.close());
      socket.onopen = () => {
        closeMessage = DISCONNECTED_MESSAGE;
        socket.send(JSON.stringify({ ...options, key: this.key, rate: microphone.sampleRate }));
        microphone.subscribe((chunk) => socket.readyState === WebSocket.OPEN && socket.send(chunk ?? "end"));
      };
      socket.onmessage = ({ data }) => {
        recordActivity();
        handleJson(data);
      };
      socket.onclose = () => reject(new ServerError({ message: closeMessage }));
      return promise;
    }, monitorOptions);
  }
}

/** `promise` resolves when `handleJson` gets the "done" message, and rejects when it gets an error. */
function createMessageHandler(onMessage) {
  const { promise, resolve, reject } = Promise.withResolvers();
  function handleJson(json) {
    const message = JSON.parse(json);
    if (message.error) return reject(new ServerError(message.error));
    onMessage(message);
    if (message.type === "done") resolve();
  }
  return { promise, reject, handleJson };
}
