// The entry point: binds the controls to their handlers, and connects to the server.

import { connectToServer } from "./connection.js";
import { getElement } from "./dom.js";
import {
  cancelRun,
  handleConnected,
  handleLanguageChange,
  toggleMicrophone,
  transcribeFile,
  transcribeRecording,
} from "./runs.js";
import { showError } from "./banner.js";

function handleDragEvent(event) {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("drag-over", event.type === "dragover");
  if (event.type !== "drop") return;
  const { files } = event.dataTransfer;
  if (files.length > 1) showError("drop one file at a time; melwire transcribe takes many");
  else transcribeFile(files[0]);
}

getElement("speak").onclick = toggleMicrophone;
getElement("choose-file").onclick = () => getElement("file").click();
getElement("file").onchange = ({ target }) => {
  transcribeFile(target.files[0]);
  target.value = ""; // so that choosing the same file again fires another change event
};
getElement("profiles").onchange = transcribeRecording;
getElement("language").onchange = handleLanguageChange;
getElement("retry").onclick = transcribeRecording;
getElement("cancel").onclick = cancelRun;
getElement("login").onsubmit = (event) => {
  event.preventDefault();
  connectToServer(getElement("key").value.trim(), handleConnected);
};
for (const type of ["dragover", "dragleave", "drop"]) addEventListener(type, handleDragEvent);

connectToServer("", handleConnected);
