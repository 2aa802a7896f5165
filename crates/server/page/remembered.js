// Small values in the browser's Web Storage, which may be full or turned off.

/** @typedef {"localStorage" | "sessionStorage"} Area The first is the browser's, and the second the tab's. */

/**
 * @param {Area} area
 * @param {string} name
 */
export function recall(area, name) {
  try {
    return window[area].getItem(`kerncast.${name}`) ?? "";
  } catch {
    return "";
  }
}

/**
 * Gives whether a reload will find the value.
 * @param {Area} area
 * @param {string} name
 * @param {string} value
 */
export function remember(area, name, value) {
  try {
    // First, so that no stale value stays if the new one does not fit.
    window[area].removeItem(`kerncast.${name}`);
    if (value) window[area].setItem(`kerncast.${name}`, value);
    return true;
  } catch {
    return value === "";
  }
}
