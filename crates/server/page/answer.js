// Fills an answer from the server's stream, and records how it ended.

import { ApiError, streamChat } from "./api.js";
import { reason } from "./notices.js";

/** @import { Message } from "./chat.js" */

const STOPPED = { code: "stopped", text: "You stopped this answer." };
/** What a stored answer says until it ends. */
const UNFINISHED = { code: "unfinished", text: "Not finished: the page that asked was closed, or is still waiting." };
const NEW_CHAT = "Start a new chat, or edit an earlier message.";
/** Leaving the page breaks the connection before `pagehide`, and the server is not to blame for that. */
const LEAVING_MS = 5000;

let lastLeaving = -Infinity;
addEventListener("beforeunload", () => (lastLeaving = performance.now()));

/** @param {unknown} error */
function explained(error) {
  if (!(error instanceof ApiError)) return { code: "", text: `The answer cannot be read: ${reason(error)}.` };
  const { code, message } = error;
  const removeImages = "Edit the message that has them, or pick another model.";
  if (/takes only text parts/.test(message)) return { code, text: `This model takes no images. ${removeImages}` };
  if (/takes no images/.test(message)) return { code, text: `${message} ${removeImages}` };
  if (code === "context_length_exceeded") return { code, text: `${message} ${NEW_CHAT}` };
  if (code === "body_too_large") return { code, text: `${message} Remove some images, or start a new chat.` };
  return { code, text: message };
}

/**
 * @param {number | undefined} tokens
 * @param {number | undefined} limit
 */
function cutOff(tokens, limit) {
  const isAtLimit = limit !== undefined && tokens === limit;
  const text = isAtLimit
    ? `Cut off at the limit of ${limit} tokens, which you can raise in Settings.`
    : `Cut off: the model's context is full. ${NEW_CHAT}`;
  return { code: "length", text };
}

/**
 * Never throws: what went wrong becomes the answer's `problem`.
 * @param {Message} answer
 * @param {{model?: string, max_tokens?: number}} request
 * @param {AbortSignal} signal
 * @param {() => void} onProgress
 */
export async function fillAnswer(answer, request, signal, onProgress) {
  const started = performance.now();
  let finishReason;
  answer.model = request.model;
  answer.problem = UNFINISHED;
  try {
    for await (const { model, choices, usage } of streamChat(request, signal)) {
      const seconds = (performance.now() - started) / 1000;
      const text = choices[0]?.delta.content ?? "";
      const thought = choices[0]?.delta.reasoning_content ?? "";
      finishReason ??= choices[0]?.finish_reason;
      answer.model = model;
      answer.text += text;
      answer.thought = (answer.thought ?? "") + thought;
      if (text || thought) answer.speed ??= { firstTokenSeconds: seconds, decodeSeconds: 0 };
      if (answer.speed) answer.speed.decodeSeconds = seconds - answer.speed.firstTokenSeconds;
      if (usage) answer.usage = usage;
      onProgress();
    }
    if (finishReason === "length") answer.problem = cutOff(answer.usage?.completion_tokens, request.max_tokens);
    else if (answer.text.trim() === "") answer.problem = { code: "empty", text: "The model ended without an answer." };
    else answer.problem = undefined;
  } catch (error) {
    const isLeaving = performance.now() - lastLeaving < LEAVING_MS;
    if (signal.aborted) answer.problem = STOPPED;
    else if (!isLeaving) answer.problem = explained(error);
  }
}
