// Copies text, and shows on the button that it did.

import { announce, notify } from "./notices.js";

const CONFIRMATION_MS = 1500;

/**
 * Plain HTTP from another machine has no `navigator.clipboard`.
 * @param {string} text
 */
function copyByCommand(text) {
  /** @param {ClipboardEvent} event */
  const fill = (event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  if (!isCopied) throw new Error("refused");
}

/**
 * @param {string} text
 * @param {HTMLButtonElement} button
 */
export async function copy(text, button) {
  try {
    if (navigator.clipboard) await navigator.clipboard.writeText(text);
    else copyByCommand(text);
  } catch {
    notify("The browser does not let this page copy. Select the text, and copy it yourself.");
    return;
  }
  announce("Copied");
  button.classList.add("copied");
  setTimeout(() => button.classList.remove("copied"), CONFIRMATION_MS);
}
