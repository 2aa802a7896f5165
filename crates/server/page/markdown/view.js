// Shows Markdown that is still being written. Only what changed is touched, so a selection or a scrolled block stays.

import { copy } from "../clipboard.js";
import { element } from "../dom.js";
import { readBlocks } from "./blocks.js";
import { readSpans } from "./spans.js";

/** @import { Tree } from "./blocks.js" */

/** More text can change the last block, or join it to the one before. It cannot change any other. */
const OPEN_BLOCKS = 2;

/** @type {WeakMap<Node, Tree>} */
const shown = new WeakMap();

/**
 * @param {ChildNode | undefined} node
 * @param {string} text
 */
function updatedText(node, text) {
  if (!(node instanceof Text) || !text.startsWith(node.data)) return new Text(text);
  if (text.length > node.length) node.appendData(text.slice(node.length));
  return node;
}

/**
 * @param {ChildNode | undefined} node
 * @param {Tree} tree
 */
function updatedElement(node, tree) {
  const old = node && shown.get(node);
  const isKept = node && old?.tag === tree.tag && JSON.stringify(old.attributes) === JSON.stringify(tree.attributes);
  const updated = isKept ? node : element(tree.tag, tree.attributes);
  if (tree.inline === undefined) patch(updated, tree.children ?? []);
  else if (!isKept || old.inline !== tree.inline) patch(updated, readSpans(tree.inline));
  shown.set(updated, tree);
  return updated;
}

/**
 * Makes the parent's children show the trees, but for the first `skipped`.
 * @param {Node} parent
 * @param {(Tree | string)[]} trees
 */
function patch(parent, trees, skipped = 0) {
  /** @type {ChildNode[]} */
  const nodes = Array.prototype.slice.call(parent.childNodes, skipped);
  trees.forEach((tree, at) => {
    const node = nodes.at(at);
    const updated = typeof tree === "string" ? updatedText(node, tree) : updatedElement(node, tree);
    if (!node) parent.appendChild(updated);
    else if (updated !== node) node.replaceWith(updated);
  });
  nodes.slice(trees.length).forEach((node) => node.remove());
}

export class MarkdownView {
  element = element("div", { class: "markdown" });
  #settledBlocks = 0;
  #settledLength = 0;
  #length = 0;

  constructor() {
    this.element.addEventListener("click", ({ target }) => {
      if (!(target instanceof HTMLButtonElement)) return;
      copy(target.closest("figure")?.querySelector("code")?.textContent ?? "", target);
    });
  }

  /** @param {string} text It starts with the text of the last call. */
  show(text) {
    if (text.length === this.#length) return;
    this.#length = text.length;
    const lines = text.slice(this.#settledLength).split("\n");
    const blocks = readBlocks(lines.map((line) => line.replace(/\r$/, "")));
    const trees = blocks.map((block) => block.tree);
    patch(this.element, trees, this.#settledBlocks);

    const settled = blocks.slice(0, -OPEN_BLOCKS);
    this.#settledBlocks += settled.length;
    for (const line of lines.slice(0, settled.at(-1)?.end ?? 0)) this.#settledLength += line.length + 1;
  }
}
