// A user's message, and the form that edits it.

import { Attachments, thumbnail } from "./attachments.js";
import { copy } from "./clipboard.js";
import { button, element, submitOnEnter } from "./dom.js";
import { VersionPicker } from "./version-picker.js";

/** @import { Chat, Message } from "./chat.js" */
/** @import { Actions } from "./transcript.js" */

export class QuestionView {
  #question;
  #actions;
  #edit = button("Edit", () => this.#openEditor());
  #resend = element("button", { class: "primary" }, "Send again");
  #shown;

  /**
   * @param {Message} question
   * @param {Actions} actions
   */
  constructor(question, actions) {
    this.#question = question;
    this.#actions = actions;
    this.versions = new VersionPicker(question, actions.showVersion);
    const bubble = element("div", { class: "bubble" }, ...question.images.map(thumbnail));
    if (question.text) bubble.append(element("p", { dir: "auto" }, question.text));
    const copyText = button("Copy", (pressed) => copy(question.text, pressed), "Copy message");
    const footer = element("footer", {}, this.versions.element, copyText, this.#edit);
    this.#shown = element("div", {}, bubble, footer);
    this.element = element("article", { class: "user" }, element("h2", { class: "spoken" }, "You"), this.#shown);
  }

  /** @param {Chat} chat */
  show(chat) {
    this.versions.show(chat);
    this.#resend.disabled = chat.running !== undefined;
  }

  #openEditor() {
    const box = element("textarea", { "aria-label": "Edited message", dir: "auto", rows: "3" }, this.#question.text);
    const attachments = new Attachments(box, this.#question.images);
    const close = () => {
      form.replaceWith(this.#shown);
      this.#edit.focus();
    };
    const buttons = element("div", { class: "row" }, button("Cancel", close), this.#resend);
    const form = element("form", { class: "editor" }, attachments.element, box, buttons);
    submitOnEnter(box);
    form.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing) close();
    });
    form.addEventListener("submit", async (event) => {
      event.preventDefault();
      await attachments.ready;
      const text = box.value.trimEnd();
      if (this.#resend.disabled || (text === "" && attachments.images.length === 0)) return;
      close();
      this.#actions.ask(this.#question.parent, text, attachments.images);
    });
    this.#shown.replaceWith(form);
    box.focus();
    box.setSelectionRange(box.value.length, box.value.length);
  }
}
