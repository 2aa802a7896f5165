// Chats in IndexedDB. Each message is a record, so a growing answer rewrites no image, and tabs overwrite nothing.

/** @import { Message, Summary } from "./chat.js" */

/** @type {Promise<IDBDatabase> | undefined} */
let connection;

/** @returns {Promise<IDBDatabase>} */
function connect() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("kerncast", 1);
    request.onupgradeneeded = () => {
      request.result.createObjectStore("chats", { keyPath: "id" });
      request.result.createObjectStore("messages", { keyPath: ["chat", "id"] });
    };
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/**
 * Gives what `work` gave, once the transaction is committed.
 * @template T
 * @param {IDBTransactionMode} mode
 * @param {(chats: IDBObjectStore, messages: IDBObjectStore) => T} work
 * @returns {Promise<T>}
 */
async function transact(mode, work) {
  try {
    connection ??= connect();
    const transaction = (await connection).transaction(["chats", "messages"], mode);
    const result = work(transaction.objectStore("chats"), transaction.objectStore("messages"));
    // At once, since a page that is closing runs no more callbacks.
    transaction.commit();
    return await new Promise((resolve, reject) => {
      transaction.oncomplete = () => resolve(result);
      transaction.onabort = () => reject(transaction.error);
    });
  } catch (error) {
    // The browser closes a connection when the site's data is cleared.
    connection = undefined;
    throw error;
  }
}

/**
 * An array sorts after every string.
 * @param {string} chat
 */
const messagesOf = (chat) => IDBKeyRange.bound([chat], [chat, []]);

/** @returns {Promise<Summary[]>} */
export async function readSummaries() {
  return (await transact("readonly", (chats) => chats.getAll())).result;
}

/**
 * @param {string} id
 * @returns {Promise<{summary: Summary | undefined, messages: Message[]}>}
 */
export async function readChat(id) {
  const read = await transact("readonly", (chats, messages) => ({
    summary: chats.get(id),
    messages: messages.getAll(messagesOf(id)),
  }));
  return { summary: read.summary.result, messages: read.messages.result };
}

/**
 * @param {Summary} summary
 * @param {Message[]} changed
 */
export function writeChat(summary, changed) {
  return transact("readwrite", (chats, messages) => {
    chats.put(summary);
    for (const message of changed) messages.put(message);
  });
}

/** @param {string} id */
export function deleteChat(id) {
  return transact("readwrite", (chats, messages) => {
    chats.delete(id);
    messages.delete(messagesOf(id));
  });
}
