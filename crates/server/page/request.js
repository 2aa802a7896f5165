// Writes a branch of a chat as a request of OpenAI's chat API.

/** @import { Message, Settings } from "./chat.js" */

/**
 * A question that got no answer joins the next one, since many chat templates insist that the roles take turns.
 * @param {Message[]} branch
 */
function turns(branch) {
  /** @type {Message[]} */
  const turns = [];
  for (const message of branch.filter(({ role, text }) => role === "user" || text !== "")) {
    const last = turns.at(-1);
    if (last?.role === message.role) {
      last.text = [last.text, message.text].filter(Boolean).join("\n\n");
      last.images = [...last.images, ...message.images];
    } else {
      turns.push({ ...message });
    }
  }
  return turns;
}

/** @param {Message} message */
function written({ role, text, images, thought }) {
  /** @type {object[]} */
  const parts = images.map(({ url }) => ({ type: "image_url", image_url: { url } }));
  if (text) parts.push({ type: "text", text });
  return { role, content: images.length > 0 ? parts : text, ...(thought && { reasoning_content: thought }) };
}

/**
 * A setting that is left empty is not sent, so the model's own holds.
 * @param {string} model
 * @param {Settings} settings
 * @param {Message[]} branch
 */
export function chatRequest(model, { system, reasoning_effort, ...numbers }, branch) {
  return {
    ...(model && { model }),
    messages: [...(system ? [{ role: "system", content: system }] : []), ...turns(branch).map(written)],
    ...(reasoning_effort && { reasoning_effort }),
    ...Object.fromEntries(Object.entries(numbers).map(([name, value]) => [name, Number(value)])),
  };
}
