// The picker of the server's models that can chat.

import { ApiError, listModels } from "./api.js";
import { find } from "./dom.js";
import { recall, remember } from "./remembered.js";

/** @import { Model } from "./api.js" */

const picker = find("#model", HTMLSelectElement);

/** @type {Model[]} */
let models = [];

/** What a new chat starts with. */
export function latestModel() {
  return recall("localStorage", "model");
}

/** Empty until the server has listed its models. */
export function pickedModel() {
  return picker.value;
}

/** True as long as the server has not said otherwise. */
export function takesImages() {
  return models.find(({ id }) => id === picker.value)?.input_modalities?.includes("image") ?? true;
}

/**
 * Picks a chat's model, or the first if the server no longer has that.
 * @param {string} wanted
 */
export function showModel(wanted) {
  picker.value = models.some(({ id }) => id === wanted) ? wanted : (models[0]?.id ?? "");
}

/** Gives whether the server wants another key. Any other failure keeps the list, and shows when a message is sent. */
export async function refreshModels() {
  try {
    const listed = (await listModels()).filter(({ kind }) => !kind || kind === "generation");
    if (JSON.stringify(listed) !== JSON.stringify(models)) {
      models = listed;
      picker.replaceChildren(...models.map(({ id }) => new Option(id, id)));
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
