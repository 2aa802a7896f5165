// The API key, and the dialog that asks for it.

import { find } from "./dom.js";
import { notify } from "./notices.js";
import { recall, remember } from "./remembered.js";

const dialog = find("#key", HTMLDialogElement);
const form = find("#key form", HTMLFormElement);
const box = find("#key [type=password]", HTMLInputElement);
const lasting = find("#key [type=checkbox]", HTMLInputElement);
const refused = find("#key .problem", HTMLElement);

let key = recall("sessionStorage", "key") || recall("localStorage", "key");

export function apiKey() {
  return key;
}

/** @param {boolean} wasRefused Whether the server has just turned a request away. */
export function askForKey(wasRefused) {
  if (dialog.open) return;
  refused.hidden = !wasRefused || key === "";
  box.value = key;
  lasting.checked = recall("localStorage", "key") !== "";
  dialog.showModal();
  box.select();
}

/** @param {() => void} listener */
export function onKeyEntered(listener) {
  form.addEventListener("submit", () => {
    key = box.value.trim();
    const isInTab = remember("sessionStorage", "key", key);
    const isInBrowser = remember("localStorage", "key", lasting.checked ? key : "");
    if (!isInTab || !isInBrowser) notify("The browser cannot store the key, so a reload will ask for it again.");
    listener();
  });
}
