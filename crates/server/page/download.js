// Saves a chat as a file.

import { element } from "./dom.js";
import { chatRequest } from "./request.js";

/** @import { Chat } from "./chat.js" */

const DOWNLOAD_MS = 60_000;

/**
 * The branch that is shown, as the body of a request.
 * @param {Chat} chat
 */
export function download(chat) {
  const { title, model, settings } = chat.summary;
  const text = JSON.stringify(chatRequest(model, settings, chat.branch()), null, 2);
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  element("a", { href, download: `${title}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
}
