// A chat is a tree of messages. Editing or retrying adds a version beside the old one, so neither loses anything.

/** @typedef {{name: string, url: string}} Image `url` is a data URL. */
/** @typedef {Record<string, string>} Settings As typed, by the names of the form's fields. */

/**
 * @typedef {object} Speed
 * @property {number} firstTokenSeconds
 * @property {number} decodeSeconds From the first token to the last.
 */

/**
 * @typedef {object} Message
 * @property {string} id
 * @property {string} chat
 * @property {string} parent Empty for a first message.
 * @property {number} created
 * @property {"user" | "assistant"} role
 * @property {string} text
 * @property {Image[]} images
 * @property {string} [thought]
 * @property {string} [model]
 * @property {Speed} [speed]
 * @property {import("./api.js").Usage} [usage] Only an answer that ran to its end has one.
 * @property {{code: string, text: string}} [problem] Why an answer is not whole.
 */

/**
 * @typedef {object} Summary
 * @property {string} id
 * @property {string} title
 * @property {number} updated
 * @property {string} leaf The last message of the branch that is shown.
 * @property {string} model
 * @property {Settings} settings
 */

const TITLE_CHARACTERS = 80;

/** `crypto.randomUUID` needs HTTPS or localhost. */
function randomId() {
  return crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
}

export class Chat {
  /** @type {Map<string, Message>} */
  messages = new Map();
  /** @type {Set<Message>} Those that differ from what is stored. */
  changed = new Set();
  /** @type {{answer: Message, controller: AbortController} | undefined} */
  running;
  /** @type {Map<string, Message[]>} By parent, oldest first. */
  #children = new Map();

  /** @param {Summary} summary */
  constructor(summary) {
    this.summary = summary;
  }

  /**
   * @param {string} model
   * @param {Settings} settings
   */
  static empty(model, settings) {
    return new Chat({ id: randomId(), title: "", updated: Date.now(), leaf: "", model, settings });
  }

  /** The branch that is shown, up to this message. */
  branch(last = this.summary.leaf) {
    const branch = [];
    for (let message = this.messages.get(last); message; message = this.messages.get(message.parent)) {
      branch.push(message);
    }
    return branch.reverse();
  }

  /** @param {Message} message */
  versions(message) {
    return this.#children.get(message.parent) ?? [];
  }

  /**
   * Shows the newest branch that goes through this message.
   * @param {string} id
   */
  follow(id) {
    this.summary.leaf = id;
    for (let next; (next = this.#children.get(this.summary.leaf)?.at(-1));) this.summary.leaf = next.id;
  }

  /** @param {Pick<Message, "parent" | "role" | "text" | "images">} content */
  add(content) {
    /** @type {Message} */
    const message = { ...content, id: randomId(), chat: this.summary.id, created: Date.now() };
    this.#insert(message);
    this.changed.add(message);
    const words = (content.text || content.images[0]?.name || "").slice(0, 10 * TITLE_CHARACTERS);
    this.summary.title ||= [...words.trim().replace(/\s+/g, " ")].slice(0, TITLE_CHARACTERS).join("");
    this.summary.leaf = message.id;
    this.summary.updated = message.created;
    return message;
  }

  /**
   * An answer to be filled. It takes the place of a last attempt that failed before its first token.
   * @param {string} question
   */
  blankAnswer(question) {
    const last = this.#children.get(question)?.at(-1);
    // Another tab may still be waiting for an unfinished one.
    const isReusable = last && !last.text && !last.thought && !last.usage && last.problem?.code !== "unfinished";
    if (!isReusable || this.#children.has(last.id)) {
      return this.add({ parent: question, role: "assistant", text: "", images: [] });
    }
    this.changed.add(last);
    this.summary.leaf = last.id;
    this.summary.updated = Date.now();
    return last;
  }

  /**
   * Takes in stored messages, which another tab may have written. Those that this tab is writing stay as they are.
   * @param {Message[]} stored
   */
  merge(stored) {
    for (const message of stored.toSorted((a, b) => a.created - b.created)) {
      const known = this.messages.get(message.id);
      if (!known) this.#insert(message);
      else if (!this.changed.has(known) && known !== this.running?.answer) Object.assign(known, message);
    }
  }

  /** @param {Message} message */
  #insert(message) {
    this.messages.set(message.id, message);
    this.#children.set(message.parent, [...this.versions(message), message]);
  }
}
