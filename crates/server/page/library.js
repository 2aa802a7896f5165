// All chats. One that the browser cannot store stays in memory, is marked, and is tried again.

import { Chat } from "./chat.js";
import { deleteChat, readChat, readSummaries, writeChat } from "./database.js";
import { notify, reason } from "./notices.js";

/** @import { Summary } from "./chat.js" */

export class Library {
  /** @type {Map<string, Summary>} */
  #summaries = new Map();
  /** @type {Map<string, Chat>} Those that this tab has opened. */
  #chats = new Map();
  /** @type {WeakSet<Chat>} */
  #deleted = new WeakSet();
  /** @type {Map<string, string>} Why each was not saved. */
  unsaved = new Map();
  #otherTabs = new BroadcastChannel("kerncast");
  #onChange;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
    this.#otherTabs.onmessage = ({ data: id }) => this.#reload(id).then(onChange);
  }

  /** Newest first. */
  get summaries() {
    return [...this.#summaries.values()].sort((a, b) => b.updated - a.updated);
  }

  async load() {
    try {
      for (const summary of await readSummaries()) {
        if (!this.#chats.has(summary.id)) this.#summaries.set(summary.id, summary);
      }
    } catch (error) {
      notify(`This browser's storage cannot be read, so chats last only until you close the page (${reason(error)}).`);
    }
    this.#onChange();
  }

  /** @param {string} id */
  async open(id) {
    if (!this.#chats.has(id)) {
      const { summary, messages } = await readChat(id);
      if (summary) this.#keep(this.#chats.get(id) ?? new Chat(summary)).merge(messages);
    }
    return this.#chats.get(id);
  }

  /** @param {Chat} chat */
  async save(chat) {
    if (chat.messages.size === 0 || this.#deleted.has(chat)) return;
    const { id } = this.#keep(chat).summary;
    const changed = [...chat.changed];
    const earlierProblem = this.unsaved.get(id);
    chat.changed.clear();
    try {
      await writeChat(chat.summary, changed);
      // An earlier save may have failed meanwhile.
      if (chat.changed.size === 0) this.unsaved.delete(id);
      this.#otherTabs.postMessage(id);
    } catch (error) {
      for (const message of changed) chat.changed.add(message);
      const isFull = error instanceof DOMException && error.name === "QuotaExceededError";
      if (!this.#deleted.has(chat)) this.unsaved.set(id, isFull ? "is full" : "cannot be written");
    }
    if (this.unsaved.get(id) !== earlierProblem) this.#onChange();
  }

  /** Saves what is waiting: answers in progress, and chats that found no room. */
  async flush() {
    const waiting = [...this.#chats.values()].filter((chat) => chat.running || this.unsaved.has(chat.summary.id));
    await Promise.all(waiting.map((chat) => this.save(chat)));
  }

  /** @param {Chat} chat */
  async delete(chat) {
    const { id } = chat.summary;
    this.#deleted.add(chat);
    chat.running?.controller.abort();
    try {
      await deleteChat(id);
    } catch (error) {
      // A chat that was never stored needs no storage to go.
      if (chat.changed.size < chat.messages.size) {
        this.#deleted.delete(chat);
        throw error;
      }
    }
    for (const map of [this.#summaries, this.#chats, this.unsaved]) map.delete(id);
    this.#otherTabs.postMessage(id);
    await this.flush();
  }

  /** @param {Chat} chat */
  #keep(chat) {
    this.#chats.set(chat.summary.id, chat);
    this.#summaries.set(chat.summary.id, chat.summary);
    return chat;
  }

  /**
   * After another tab has changed it.
   * @param {string} id
   */
  async #reload(id) {
    const { summary, messages } = await readChat(id);
    const chat = this.#chats.get(id);
    if (!summary) {
      this.#summaries.delete(id);
      // If it goes on in this tab, all of it is stored anew.
      chat?.messages.forEach((message) => chat.changed.add(message));
    } else if (chat) {
      if (!this.unsaved.has(id)) Object.assign(chat.summary, summary, { leaf: chat.summary.leaf });
      this.#keep(chat).merge(messages);
      if (!chat.running) chat.follow(chat.summary.leaf);
    } else {
      this.#summaries.set(id, summary);
    }
  }
}
