// The dialog for a chat's system prompt and sampling. Its fields have the names of the request's.

import { find } from "./dom.js";
import { notify } from "./notices.js";
import { recall, remember } from "./remembered.js";

/** @import { Settings } from "./chat.js" */

const dialog = find("#settings", HTMLDialogElement);
const form = find("#settings form", HTMLFormElement);

/** @type {Settings} */
let latest = JSON.parse(recall("localStorage", "settings") || "{}");

/** What a new chat starts with. */
export function latestSettings() {
  return latest;
}

/** @param {Settings} settings */
export function editSettings(settings) {
  form.reset();
  for (const [name, value] of Object.entries(settings)) {
    const field = /** @type {HTMLInputElement | null} */ (form.elements.namedItem(name));
    if (field) field.value = value;
  }
  dialog.showModal();
}

/** @param {(settings: Settings) => void} listener */
export function onSettingsSaved(listener) {
  form.addEventListener("submit", () => {
    const fields = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
    latest = Object.fromEntries(fields.filter(([, value]) => value.trim() !== ""));
    if (!remember("localStorage", "settings", JSON.stringify(latest))) {
      notify("The browser cannot store these settings, so after a reload new chats will start without them.");
    }
    listener(latest);
  });
}
