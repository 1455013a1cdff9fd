// The first request to the server, its retries, and the API key form.

import { ApiClient } from "./api.js";
import { getElement } from "./dom.js";
import { renderOptions } from "./options.js";
import { clearError, showError } from "./banner.js";

const RETRY_INTERVAL_MS = 2000;

export let apiClient;
export let serverInfo;
let retryTimer;

/** For a missing key, the server's message is advice for the command line, so only the form is shown. */
export function reportError(error) {
  if (error.code !== "invalid_api_key") return showError(error.message);
  if (apiClient.key) showError("the API key is wrong");
  else clearError();
  getElement("login").hidden = false;
  getElement("key").focus();
  getElement("key").select();
}

/** Retries until the server accepts or rejects the page. During a restart, a proxy may answer with any status. */
export async function connectToServer(key, onConnected) {
  clearTimeout(retryTimer);
  const client = new ApiClient(key);
  apiClient = client;
  const { info, error } = await client.fetchServerInfo().then(
    (info) => ({ info }),
    (error) => ({ error }),
  );
  if (client !== apiClient) return; // another key has been submitted
  getElement("connecting").hidden = true;
  if (error) {
    if (["invalid_api_key", "forbidden"].includes(error.code)) return reportError(error);
    retryTimer = setTimeout(connectToServer, RETRY_INTERVAL_MS, key, onConnected);
    return showError(`${error.message}; trying again`);
  }
  if (!serverInfo) renderOptions(info);
  serverInfo = info;
  clearError();
  getElement("app").hidden = false;
  if (key) getElement("speak").focus();
  getElement("login").hidden = true;
  onConnected();
}
