// The images of a message that is being written.

import { button, element } from "./dom.js";
import { readImage } from "./images.js";
import { takesImages } from "./models.js";
import { notify } from "./notices.js";

/** @import { Image } from "./chat.js" */

/** @param {Image} image */
export function thumbnail({ name, url }) {
  return element("img", { src: url, alt: name, title: name });
}

export class Attachments {
  element = element("ul", { class: "attachments", "aria-label": "Attached images" });
  /** @type {Image[]} */
  images = [];
  /** Resolves when all files so far are read. */
  ready = Promise.resolve();
  #box;

  /**
   * @param {HTMLTextAreaElement} box Images can be pasted into it.
   * @param {Image[]} images
   */
  constructor(box, images) {
    this.#box = box;
    this.show(images);
    box.addEventListener("paste", (event) => {
      const files = [...(event.clipboardData?.files ?? [])];
      if (files.length > 0 && !event.clipboardData?.getData("text/plain")) event.preventDefault();
      this.attach(files);
    });
  }

  /** @param {File[]} files */
  attach(files) {
    if (files.length > 0 && !takesImages()) return notify("Nothing was attached: this model takes no images.");
    for (const file of files) {
      this.ready = this.ready.then(async () => {
        const image = await readImage(file);
        if (image) this.show([...this.images, image]);
      });
    }
  }

  /** @param {Image[]} images */
  show(images) {
    this.images = images;
    const items = images.map((image, at) => {
      const remove = () => {
        this.show(images.toSpliced(at, 1));
        this.#box.focus();
      };
      return element("li", {}, thumbnail(image), button("×", remove, `Remove ${image.name}`));
    });
    this.element.replaceChildren(...items);
  }
}
