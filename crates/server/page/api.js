// Calls the server. Paths are relative, so that the page also works under a proxy's prefix.

import { events } from "./event-stream.js";
import { apiKey } from "./key.js";

/** @typedef {{prompt_tokens: number, completion_tokens: number}} Usage */

/**
 * @typedef {object} Chunk
 * @property {string} model
 * @property {{delta: {content?: string, reasoning_content?: string}, finish_reason: string | null}[]} choices
 * @property {Usage | null} [usage]
 */

export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {string} code The server's, `unreachable` or `disconnected`.
   */
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

/** @param {{message: string, code: string}} error */
function refusal({ message, code }) {
  return new ApiError(`The server says: ${message}.`, code);
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function call(path, options = {}) {
  const headers = new Headers(options.headers);
  if (apiKey()) headers.set("Authorization", `Bearer ${apiKey()}`);
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new ApiError("The server cannot be reached. Check that kerncast serve is running.", "unreachable");
  });
  if (response.ok) return response;
  // A proxy's error is no JSON.
  const body = await response.json().catch(() => null);
  if (body?.error?.message) throw refusal(body.error);
  throw new ApiError(`The server answered with status ${response.status}.`, "");
}

/**
 * Its kind and inputs are null if the server cannot read it.
 * @typedef {{id: string, kind: string | null, input_modalities: string[] | null}} Model
 */

/** @returns {Promise<Model[]>} */
export async function listModels() {
  const { data } = await (await call("v1/models")).json();
  return data;
}

/**
 * Ends without an error only if the server said that the answer is over.
 * @param {object} request
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Chunk>}
 */
export async function* streamChat(request, signal) {
  const body = JSON.stringify({ ...request, stream: true, stream_options: { include_usage: true } });
  const headers = { "Content-Type": "application/json" };
  const response = await call("v1/chat/completions", { method: "POST", headers, body, signal });
  try {
    for await (const data of response.body ? events(response.body) : []) {
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw refusal(chunk.error);
      yield chunk;
    }
  } catch (error) {
    // That is what a broken connection throws.
    if (!(error instanceof TypeError)) throw error;
  }
  throw new ApiError("Cut off: the connection to the server was lost.", "disconnected");
}
