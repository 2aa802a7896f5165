// Turns a file into an image that the server can read.

import { element } from "./dom.js";
import { notify } from "./notices.js";

/** @import { Image } from "./chat.js" */

const SERVER_TYPES = ["image/png", "image/jpeg", "image/webp", "image/gif", "image/bmp"];
/** Every request carries all of a chat's images, and the server limits its size. */
const MAX_FILE_BYTES = 2 << 20;
const MAX_PIXELS = 4_000_000;
const JPEG_QUALITY = 0.9;

/**
 * @param {Blob} file
 * @returns {Promise<string>}
 */
function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

/** @param {ImageBitmap} bitmap */
function scaledDown(bitmap) {
  const scale = Math.min(1, Math.sqrt(MAX_PIXELS / (bitmap.width * bitmap.height)));
  const canvas = element("canvas");
  canvas.width = Math.max(1, Math.floor(bitmap.width * scale));
  canvas.height = Math.max(1, Math.floor(bitmap.height * scale));
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  // JPEG has no transparency.
  context.fillStyle = "white";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas;
}

/**
 * Tells the user if the file is refused or changed.
 * @param {File} file
 * @returns {Promise<Image | undefined>}
 */
export async function readImage(file) {
  const { name, type, size } = file;
  let bitmap;
  try {
    bitmap = await createImageBitmap(file);
    if (SERVER_TYPES.includes(type) && size <= MAX_FILE_BYTES) return { name, url: await dataUrl(file) };
    const canvas = scaledDown(bitmap);
    notify(`${name} will be sent as a JPEG of ${canvas.width} by ${canvas.height} pixels.`);
    return { name, url: canvas.toDataURL("image/jpeg", JPEG_QUALITY) };
  } catch {
    notify(`${name} was not attached: it is no image that this browser can read.`);
  } finally {
    bitmap?.close();
  }
}
