// A model's message: its thought, its text, how it ended and how fast it came.

import { copy } from "./clipboard.js";
import { button, element } from "./dom.js";
import { stayPut } from "./follower.js";
import { MarkdownView } from "./markdown/view.js";
import { VersionPicker } from "./version-picker.js";

/** @import { Chat, Message } from "./chat.js" */
/** @import { Actions } from "./transcript.js" */

/** Over a shorter time, a rate says more about the network than about the model. */
const LEAST_TIMED_SECONDS = 0.05;

/** @param {Message} answer */
function facts({ model, speed, usage }) {
  const facts = model ? [model] : [];
  if (usage) facts.push(`${usage.prompt_tokens} tokens in, ${usage.completion_tokens} out`);
  if (usage && speed && speed.decodeSeconds >= LEAST_TIMED_SECONDS) {
    facts.push(`${((usage.completion_tokens - 1) / speed.decodeSeconds).toFixed(1)} tokens/s`);
  }
  if (speed) facts.push(`first token in ${speed.firstTokenSeconds.toFixed(2)} s`);
  return facts.join(" · ");
}

export class AnswerView {
  #answer;
  #summary = element("summary");
  #thought = new MarkdownView();
  #folded = element("details", { class: "thought" }, this.#summary, this.#thought.element);
  #text = new MarkdownView();
  #problem = element("p", { class: "problem" });
  #facts = element("span", { class: "facts" });
  #copy;
  #retry;
  #footer;

  /**
   * @param {Message} answer
   * @param {Actions} actions
   */
  constructor(answer, actions) {
    this.#answer = answer;
    this.versions = new VersionPicker(answer, actions.showVersion);
    this.#copy = button("Copy", (pressed) => copy(answer.text, pressed), "Copy answer");
    this.#retry = button("Retry", () => actions.answer(answer.parent));
    this.#footer = element("footer", {}, this.versions.element, this.#copy, this.#retry, this.#facts);
    this.#text.element.dir = "auto";
    this.#folded.addEventListener("toggle", () => {
      if (answer.text !== "") stayPut();
      this.#showThought();
    });
    const parts = [this.#folded, this.#text.element, this.#problem, this.#footer];
    this.element = element("article", { class: "assistant" }, element("h2", { class: "spoken" }, "Model"), ...parts);
  }

  /** @param {Chat} chat */
  show(chat) {
    const { text, thought, problem } = this.#answer;
    const isRunning = chat.running?.answer === this.#answer;
    this.element.ariaBusy = String(isRunning);
    this.#folded.hidden = !thought?.trim();
    const label = isRunning && text === "" ? "Thinking" : "Thought";
    // Replacing the text under the pointer can swallow a click.
    if (this.#summary.textContent !== label) this.#summary.textContent = label;
    this.#showThought();
    this.#text.show(text);
    this.#problem.hidden = isRunning || !problem;
    this.#footer.hidden = isRunning;
    if (isRunning) return;
    this.#problem.textContent = problem?.text ?? "";
    this.#problem.dataset.code = problem?.code;
    this.#facts.textContent = facts(this.#answer);
    this.#copy.hidden = text === "";
    this.#retry.disabled = chat.running !== undefined;
    this.versions.show(chat);
  }

  /** The answer as a screen reader should say it, without Markdown's marks. */
  get spoken() {
    return [this.#text.element.innerText, this.#answer.problem?.text].filter(Boolean).join("\n");
  }

  #showThought() {
    if (this.#folded.open) this.#thought.show(this.#answer.thought ?? "");
  }
}
