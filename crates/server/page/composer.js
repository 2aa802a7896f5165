// The box in which a new message is written.

import { Attachments } from "./attachments.js";
import { find, hasTouchKeyboard, submitOnEnter } from "./dom.js";
import { takesImages } from "./models.js";
import { recall, remember } from "./remembered.js";

/** @import { Image } from "./chat.js" */

const form = find("#composer", HTMLFormElement);
const box = find("#composer textarea", HTMLTextAreaElement);
const picker = find("#composer [type=file]", HTMLInputElement);
const attach = find("#attach", HTMLButtonElement);
const send = find("#send", HTMLButtonElement);
// A button of its own, in another place than Send, so that a double click cannot reach it.
const stop = find("#stop", HTMLButtonElement);

export class Composer {
  #attachments = new Attachments(box, []);
  #isDraftStored = true;

  /** @param {{send: (text: string, images: Image[]) => void, stop: () => void}} actions */
  constructor(actions) {
    form.prepend(this.#attachments.element);
    box.value ||= recall("sessionStorage", "draft");
    box.addEventListener("input", () => this.#storeDraft());
    submitOnEnter(box);
    form.addEventListener("submit", async (event) => {
      event.preventDefault();
      await this.#attachments.ready;
      const { images } = this.#attachments;
      const text = box.value.trimEnd();
      if (send.disabled || (text === "" && images.length === 0)) return;
      box.value = "";
      this.#storeDraft();
      this.#attachments.show([]);
      actions.send(text, images);
    });
    stop.addEventListener("click", () => {
      actions.stop();
      this.focus();
    });
    form.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing) actions.stop();
    });
    this.#takeFiles();
  }

  /** Whether closing or reloading the page would lose some of the message. */
  get hasUnsaved() {
    return !this.#isDraftStored || this.#attachments.images.length > 0;
  }

  /** @param {boolean} isAnswering */
  show(isAnswering) {
    send.disabled = isAnswering;
    stop.hidden = !isAnswering;
    attach.disabled = !takesImages();
    attach.title = attach.disabled ? "This model takes no images" : "";
  }

  focus() {
    if (!hasTouchKeyboard()) box.focus();
  }

  #storeDraft() {
    this.#isDraftStored = remember("sessionStorage", "draft", box.value);
  }

  #takeFiles() {
    attach.addEventListener("click", () => picker.click());
    picker.addEventListener("change", () => {
      this.#attachments.attach([...(picker.files ?? [])]);
      picker.value = "";
    });
    // Anywhere on the page, or the browser would leave the chat to show the file.
    for (const type of /** @type {const} */ (["dragover", "drop"])) {
      document.addEventListener(type, (event) => {
        if (!event.dataTransfer?.types.includes("Files")) return;
        event.preventDefault();
        if (type === "drop") this.#attachments.attach([...event.dataTransfer.files]);
      });
    }
  }
}
