// Finds and makes elements. Text enters the page only as text nodes and attribute values.

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
export function find(selector, type) {
  const found = document.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`the page has no ${selector}`);
  return found;
}

/**
 * @template {string} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {(Node | string)[]} children
 * @returns {Tag extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[Tag] : HTMLElement}
 */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return /** @type {any} */ (made);
}

/**
 * @param {string} text
 * @param {(button: HTMLButtonElement) => void} action
 * @param {string} [label] For a screen reader, where the text says too little.
 */
export function button(text, action, label) {
  const made = element("button", { type: "button", ...(label && { "aria-label": label, title: label }) }, text);
  made.addEventListener("click", () => action(made));
  return made;
}

/** Such a device has no Shift+Enter, and its keyboard covers the page when a text box has the focus. */
export function hasTouchKeyboard() {
  return matchMedia("(pointer: coarse)").matches;
}

/**
 * Enter submits the box's form, and Shift+Enter breaks the line.
 * @param {HTMLTextAreaElement} box
 */
export function submitOnEnter(box) {
  box.addEventListener("keydown", (event) => {
    // Safari ends a composition before the Enter that confirms it, which then has only this code.
    const isComposing = event.isComposing || event.keyCode === 229;
    if (event.key !== "Enter" || event.shiftKey || isComposing || hasTouchKeyboard()) return;
    event.preventDefault();
    box.form?.requestSubmit();
  });
}
