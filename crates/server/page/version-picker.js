// Steps through the versions of a message that was edited or retried.

import { button, element } from "./dom.js";

/** @import { Chat, Message } from "./chat.js" */

export class VersionPicker {
  /** @type {Message[]} */
  #versions = [];
  #message;
  #count = element("span");
  #previous;
  #next;

  /**
   * @param {Message} message
   * @param {(version: Message) => void} onPick
   */
  constructor(message, onPick) {
    /** @param {number} step */
    const go = (step) => onPick(this.#versions[this.#versions.indexOf(message) + step]);
    this.#message = message;
    this.#previous = button("‹", () => go(-1), "Previous version");
    this.#next = button("›", () => go(1), "Next version");
    this.element = element("span", { class: "versions" }, this.#previous, this.#count, this.#next);
  }

  /** @param {Chat} chat */
  show(chat) {
    this.#versions = chat.versions(this.#message);
    const place = this.#versions.indexOf(this.#message) + 1;
    this.element.hidden = this.#versions.length < 2;
    this.#count.textContent = `${place} / ${this.#versions.length}`;
    this.#previous.disabled = place === 1;
    this.#next.disabled = place === this.#versions.length;
  }

  focus() {
    (this.#previous.disabled ? this.#next : this.#previous).focus();
  }
}
