// Joins the parts of the page. The address's fragment names the chat that is open.

import { fillAnswer } from "./answer.js";
import { Chat } from "./chat.js";
import { Composer } from "./composer.js";
import { find } from "./dom.js";
import { download } from "./download.js";
import { goToEnd, stayPut } from "./follower.js";
import { askForKey, onKeyEntered } from "./key.js";
import { Library } from "./library.js";
import { latestModel, onModelPicked, pickedModel, refreshModels, showModel } from "./models.js";
import { announce, clearNotices, notify, reason } from "./notices.js";
import { chatRequest } from "./request.js";
import { editSettings, latestSettings, onSettingsSaved } from "./settings.js";
import { showChats } from "./sidebar.js";
import { Transcript } from "./transcript.js";

/** @import { Image, Message } from "./chat.js" */

const SAVE_INTERVAL_MS = 1000;

const library = new Library(show);
const transcript = new Transcript({ ask, answer, showVersion });
const composer = new Composer({
  send: (text, images) => ask(current.summary.leaf, text, images),
  stop: () => current.running?.controller.abort(),
});
let current = Chat.empty(latestModel(), latestSettings());

function show() {
  const { id, title, model, settings } = current.summary;
  const storageProblem = library.unsaved.get(id);
  document.title = title ? `${title} - kerncast` : "kerncast";
  find("#unsaved", HTMLElement).hidden = !storageProblem;
  find("#unsaved span", HTMLElement).textContent = `This chat is not saved: the browser's storage ${storageProblem}.`;
  find("#system", HTMLElement).hidden = !settings.system;
  find("#system p", HTMLElement).textContent = settings.system ?? "";
  find("#open-settings", HTMLElement).classList.toggle("changed", Object.keys(settings).length > 0);
  find("#open-menu", HTMLButtonElement).disabled = current.messages.size === 0;
  showModel(model);
  showChats(library, id);
  transcript.show(current);
  composer.show(current.running !== undefined);
}

/** @param {Chat} chat */
function saveAndShow(chat) {
  library.save(chat);
  show();
}

/**
 * @param {string} parent
 * @param {string} text
 * @param {Image[]} images
 */
function ask(parent, text, images) {
  const question = current.add({ parent, role: "user", text, images });
  history.replaceState(null, "", `#${current.summary.id}`);
  answer(question.id);
}

/**
 * It goes on if another chat is opened meanwhile.
 * @param {string} question
 */
async function answer(question) {
  const chat = current;
  chat.summary.model = pickedModel() || chat.summary.model;
  const request = chatRequest(chat.summary.model, chat.summary.settings, chat.branch(question));
  const answer = chat.blankAnswer(question);
  const controller = new AbortController();
  chat.running = { answer, controller };
  let saved = performance.now();
  const filled = fillAnswer(answer, request, controller.signal, () => {
    chat.changed.add(answer);
    if (chat === current) transcript.showProgress(chat);
    if (performance.now() - saved < SAVE_INTERVAL_MS) return;
    saved = performance.now();
    library.save(chat);
  });
  clearNotices();
  saveAndShow(chat);
  goToEnd();
  composer.focus();
  announce("Answering");

  await filled;
  chat.running = undefined;
  chat.changed.add(answer);
  saveAndShow(chat);
  transcript.readOut(answer);
  if (answer.problem?.code === "invalid_api_key") askForKey(true);
  // The server may have been started again with other models.
  else if (answer.model !== request.model || answer.text === "") refreshModels().then(show);
}

/** @param {Message} version */
function showVersion(version) {
  stayPut();
  current.follow(version.id);
  saveAndShow(current);
  transcript.focusVersions(version);
}

async function openAddressedChat() {
  const id = location.hash.slice(1);
  const chat = id ? await library.open(id).catch(() => undefined) : undefined;
  if (id !== location.hash.slice(1)) return;
  if (id && !chat) notify("This browser has no chat with that address.");
  current = chat ?? Chat.empty(latestModel(), latestSettings());
  show();
  goToEnd();
  composer.focus();
}

async function connect() {
  const { needsKey } = await refreshModels();
  show();
  if (needsKey) return askForKey(true);
  const last = current.branch().at(-1);
  if (last?.problem?.code === "invalid_api_key" && !current.running) answer(last.parent);
}

function rename() {
  current.summary.title = prompt("Name of this chat", current.summary.title)?.trim() || current.summary.title;
  saveAndShow(current);
}

async function remove() {
  if (!confirm(`Delete “${current.summary.title}”? This cannot be undone.`)) return;
  try {
    await library.delete(current);
    location.replace("#");
  } catch (error) {
    notify(`The chat cannot be deleted: ${reason(error)}.`);
  }
}

/** @type {Record<string, (button: HTMLElement) => void>} By a button's `data-command`. */
const COMMANDS = {
  settings: () => editSettings(current.summary.settings),
  key: () => askForKey(false),
  download: () => download(current),
  rename,
  delete: remove,
  cancel: (button) => button.closest("dialog")?.close(),
};

for (const button of document.querySelectorAll("button")) {
  const { command } = button.dataset;
  if (!command) continue;
  button.addEventListener("click", () => {
    /** @type {HTMLElement | null} */ (button.closest("[popover]"))?.togglePopover(false);
    COMMANDS[command](button);
  });
}
onKeyEntered(connect);
onModelPicked((model) => {
  current.summary.model = model;
  saveAndShow(current);
});
onSettingsSaved((settings) => {
  current.summary.settings = settings;
  saveAndShow(current);
});
addEventListener("hashchange", openAddressedChat);
addEventListener("focus", () => refreshModels().then(show));
addEventListener("pagehide", () => library.flush());
addEventListener("beforeunload", (event) => {
  library.flush();
  if (library.unsaved.size > 0 || composer.hasUnsaved) event.preventDefault();
});

await Promise.all([library.load(), openAddressedChat()]);
await connect();
