// The picker of the server's models.

import { ApiError, listModels } from "./api.js";
import { find } from "./dom.js";
import { recall, remember } from "./remembered.js";

const picker = find("#model", HTMLSelectElement);

/** @type {string[]} */
let models = [];

/** What a new chat starts with. */
export function latestModel() {
  return recall("localStorage", "model");
}

/** Empty until the server has listed its models. */
export function pickedModel() {
  return picker.value;
}

/**
 * Picks a chat's model, or the first if the server no longer has that.
 * @param {string} wanted
 */
export function showModel(wanted) {
  picker.value = models.includes(wanted) ? wanted : (models[0] ?? "");
}

/** Gives whether the server wants another key. Any other failure keeps the list, and shows when a message is sent. */
export async function refreshModels() {
  try {
    const listed = await listModels();
    if (JSON.stringify(listed) !== JSON.stringify(models)) {
      models = listed;
      picker.replaceChildren(...models.map((model) => new Option(model, model)));
    }
    return { needsKey: false };
  } catch (error) {
    return { needsKey: error instanceof ApiError && error.code === "invalid_api_key" };
  }
}

/** @param {(model: string) => void} listener */
export function onModelPicked(listener) {
  picker.addEventListener("change", () => {
    remember("localStorage", "model", picker.value);
    listener(picker.value);
  });
}
