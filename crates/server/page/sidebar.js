// The list of chats. On a narrow screen it is a popover.

import { element, find } from "./dom.js";

/** @import { Library } from "./library.js" */

const sidebar = find("#sidebar", HTMLElement);
const list = find("#sidebar ul", HTMLElement);
const search = find("#sidebar [type=search]", HTMLInputElement);

let shown = "";

function filter() {
  const wanted = search.value.trim().toLowerCase();
  for (const item of list.querySelectorAll("li")) item.hidden = !item.title.toLowerCase().includes(wanted);
}

/**
 * @param {Library} library
 * @param {string} current
 */
export function showChats(library, current) {
  const rows = library.summaries.map(({ id, title }) => ({ id, title, isSaved: !library.unsaved.has(id) }));
  // Building the list anew would take the focus from it.
  const state = JSON.stringify([rows, current]);
  if (state === shown) return;
  shown = state;
  const items = rows.map(({ id, title, isSaved }) => {
    const link = element("a", { href: `#${id}`, "aria-current": String(id === current) }, element("bdi", {}, title));
    if (!isSaved) link.append(element("small", {}, "not saved"));
    return element("li", { title }, link);
  });
  list.replaceChildren(...items);
  filter();
}

search.addEventListener("input", filter);
sidebar.addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.closest("a")) sidebar.togglePopover(false);
});
