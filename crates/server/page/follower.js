// Keeps the end of the chat in view, until the reader scrolls up by any amount.

import { find } from "./dom.js";

const NEAR_END_PIXELS = 8;

const scroller = find("#scroller", HTMLElement);
const latest = find("#latest", HTMLButtonElement);

let follows = true;
let lastTop = 0;

function isAtEnd() {
  return scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PIXELS;
}

function noteScrolling() {
  const moved = scroller.scrollTop - lastTop;
  // Content that shrinks also moves the view up, but leaves it at the end.
  if (moved < 0 && !isAtEnd()) follows = false;
  if (moved > 0 && isAtEnd()) follows = true;
  lastTop = scroller.scrollTop;
  latest.hidden = follows || isAtEnd();
}

function keepUp() {
  if (follows) scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
  latest.hidden = follows || isAtEnd();
}

export function goToEnd() {
  follows = true;
  keepUp();
}

/** For a change that the reader made, and wants to see where it is. */
export function stayPut() {
  follows = false;
}

scroller.addEventListener("scroll", noteScrolling);
// A wheel scrolls smoothly, and the next token would pull the view back before it has left the end.
scroller.addEventListener(
  "wheel",
  ({ deltaY }) => {
    if (deltaY < 0 && scroller.scrollTop > 0) stayPut();
  },
  { passive: true },
);
scroller.addEventListener("keydown", ({ key }) => {
  if (["ArrowUp", "PageUp", "Home"].includes(key) && scroller.scrollTop > 0) stayPut();
});
latest.addEventListener("click", () => {
  goToEnd();
  scroller.focus();
});
const sizes = new ResizeObserver(keepUp);
for (const box of [scroller, ...scroller.children]) sizes.observe(box);
