// The messages of the branch that is shown.

import { AnswerView } from "./answer-view.js";
import { find } from "./dom.js";
import { announce } from "./notices.js";
import { QuestionView } from "./question-view.js";

/** @import { Chat, Image, Message } from "./chat.js" */

/**
 * @typedef {object} Actions
 * @property {(parent: string, text: string, images: Image[]) => void} ask
 * @property {(question: string) => void} answer
 * @property {(version: Message) => void} showVersion
 */

/** After drawing, the page rests so many times as long. A huge block thus gets fewer frames, and typing stays quick. */
const REST_PER_WORK = 3;

const list = find("#transcript", HTMLElement);

export class Transcript {
  /** @type {Map<Message, QuestionView | AnswerView>} */
  #views = new Map();
  #actions;
  #isDrawing = false;
  /** @type {Chat | undefined} */
  #behind;

  /** @param {Actions} actions */
  constructor(actions) {
    this.#actions = actions;
  }

  /** @param {Chat} chat */
  show(chat) {
    const branch = new Set(chat.branch());
    for (const [message, view] of this.#views) {
      if (branch.has(message)) continue;
      view.element.remove();
      this.#views.delete(message);
    }
    // Two branches share only their start, so what is new goes at the end.
    for (const message of branch) {
      let view = this.#views.get(message);
      if (!view) {
        view = new (message.role === "user" ? QuestionView : AnswerView)(message, this.#actions);
        this.#views.set(message, view);
        list.append(view.element);
      }
      view.show(chat);
    }
  }

  /**
   * Draws the growing answer soon, however many tokens come until then.
   * @param {Chat} chat
   */
  showProgress(chat) {
    this.#behind = chat;
    if (this.#isDrawing) return;
    this.#isDrawing = true;
    requestAnimationFrame(() => {
      const started = performance.now();
      const chat = this.#behind;
      this.#behind = undefined;
      if (chat?.running) this.#views.get(chat.running.answer)?.show(chat);
      // Forces the layout, so that its time counts.
      list.getBoundingClientRect();
      const resume = () => {
        this.#isDrawing = false;
        if (this.#behind) this.showProgress(this.#behind);
      };
      setTimeout(resume, REST_PER_WORK * (performance.now() - started));
    });
  }

  /**
   * Once, when it has ended: a live region would stutter through every token.
   * @param {Message} answer
   */
  readOut(answer) {
    const view = this.#views.get(answer);
    if (view instanceof AnswerView) announce(view.spoken);
  }

  /** @param {Message} message */
  focusVersions(message) {
    this.#views.get(message)?.versions.focus();
  }
}
