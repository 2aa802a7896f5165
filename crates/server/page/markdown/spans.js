// Reads the spans of one block: emphasis, code and links. One pass, in a time that grows with the length.

/** @import { Tree } from "./blocks.js" */

/**
 * A mark that waits for its closer. Until then it stands in the output as text.
 * @typedef {object} Opener
 * @property {string} mark What is left of it.
 * @property {number} length What it had at first.
 * @property {number} place In the output.
 * @property {boolean} couldClose
 */

/** This bounds both the search for an opener and how deep spans nest. */
const MAX_OPENERS = 32;
const LONGEST_EMPHASIS = 6;
const ASCII_PUNCTUATION = /[!-/:-@[-`{-~]/;
const TOKEN = new RegExp(
  [
    /(?<formula>\\\((?:[^\\]|\\[^()])*\\\)|\\\[(?:[^\\]|\\[^[\]])*\\\]|\$\$[^$`]+\$\$)/,
    /(?<shortFormula>(?<!\w)\$(?![\s\d])[^$`\n]+(?<!\s)\$(?!\d))/,
    /\\(?<escaped>[!-/:-@[-`{-~\n])/,
    /(?<ticks>`+)/,
    /(?<run>\*+|_+|~+)/,
    /(?<bracket>!?\[)/,
    /(?<bracketEnd>\])/,
    /<(?<bracketedAddress>(?:https?|mailto):[^\s<>]+)>/,
    /(?<address>\bhttps?:\/\/(?:[^\s<>()[\]`*"]|\([^\s<>()]*\))+(?<![.,:;!?'_~]))/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);
const DESTINATION = /\( ?(?:<([^<>\n]*)>|((?:[^\s()]|\([^\s()]*\)){1,2048}))(?: "[^"]*"| '[^']*')? ?\)/y;

/**
 * Only an address on the web or for mail becomes a link.
 * @param {string} address
 * @param {(Tree | string)[]} children
 * @returns {Tree | undefined}
 */
function link(address, children) {
  if (!/^(https?:\/\/|mailto:)/i.test(address) || !URL.canParse(address)) return;
  const { href } = new URL(address);
  return { tag: "a", attributes: { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children };
}

/**
 * @param {Tree | string} span
 * @returns {(Tree | string)[]}
 */
function withoutLinks(span) {
  if (typeof span === "string") return [span];
  const children = (span.children ?? []).flatMap(withoutLinks);
  return span.tag === "a" ? children : [{ ...span, children }];
}

/**
 * CommonMark's rules for which side of an emphasis a run of marks can be.
 * @param {string} mark
 * @param {string} before
 * @param {string} after
 */
function sides(mark, before, after) {
  // Chinese and Japanese put no space after their punctuation, so to stars it counts as a letter.
  const punctuation = mark === "_" ? /[\p{P}\p{S}]/u : ASCII_PUNCTUATION;
  /** @type {(inner: string, outer: string) => boolean} */
  const flanks = (inner, outer) =>
    !/\s/.test(inner) && (!punctuation.test(inner) || /\s/.test(outer) || punctuation.test(outer));
  const left = flanks(after, before);
  const right = flanks(before, after);
  if (mark !== "_") return { opens: left, closes: right };
  return { opens: left && (!right || punctuation.test(before)), closes: right && (!left || punctuation.test(after)) };
}

class SpanReader {
  /** @type {(Tree | string)[]} */
  output = [];
  /** @type {Opener[]} */
  openers = [];
  /** @type {Set<string>} Runs of backticks that the rest of the text does not have. */
  unclosed = new Set();
  at = 0;

  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }

  read() {
    for (;;) {
      TOKEN.lastIndex = this.at;
      const token = TOKEN.exec(this.text);
      this.output.push(this.text.slice(this.at, token?.index));
      if (!token?.groups) return this.output;
      this.at = token.index + token[0].length;
      const { escaped, ticks, run, bracket, bracketEnd, bracketedAddress, address } = token.groups;
      const target = bracketedAddress ?? address;
      if (ticks) this.code(ticks);
      else if (run) this.emphasis(run);
      else if (bracket) this.open(bracket, bracket.length, false);
      else if (bracketEnd) this.closeLink();
      else if (target) this.output.push(link(target, [target]) ?? token[0]);
      else this.output.push(escaped ?? token[0]);
    }
  }

  /**
   * @param {string} mark
   * @param {number} length
   * @param {boolean} couldClose
   */
  open(mark, length, couldClose) {
    if (this.openers.length === MAX_OPENERS) this.openers.shift();
    this.openers.push({ mark, length, couldClose, place: this.output.length });
    this.output.push(mark);
  }

  /** @param {string} ticks */
  code(ticks) {
    const closer = new RegExp(`(?<!\`)\`{${ticks.length}}(?!\`)`, "g");
    closer.lastIndex = this.at;
    const end = this.unclosed.has(ticks) ? undefined : closer.exec(this.text)?.index;
    if (end === undefined) {
      this.unclosed.add(ticks);
      this.output.push(ticks);
      return;
    }
    const text = this.text.slice(this.at, end).replaceAll("\n", " ");
    const isPadded = text.startsWith(" ") && text.endsWith(" ") && text.trim() !== "";
    this.output.push({ tag: "code", children: [isPadded ? text.slice(1, -1) : text] });
    this.at = end + ticks.length;
  }

  /** @param {string} run */
  emphasis(run) {
    const [mark] = run;
    if (mark === "~" ? run.length !== 2 : run.length > LONGEST_EMPHASIS) {
      this.output.push(run);
      return;
    }
    const { opens, closes } = sides(mark, this.text[this.at - run.length - 1] ?? " ", this.text[this.at] ?? " ");
    /** @param {Opener} opener */
    const fits = (opener) => {
      // CommonMark's "rule of three", which reads `*a**b**c*` as strong inside emphasis.
      const isAmbiguous = (opens || opener.couldClose) && (opener.length + run.length) % 3 === 0;
      return opener.mark[0] === mark && !(isAmbiguous && run.length % 3 !== 0);
    };
    let rest = run;
    while (closes && rest) {
      const index = this.openers.findLastIndex(fits);
      if (index < 0) break;
      const opener = this.openers[index];
      const used = Math.min(2, opener.mark.length, rest.length);
      const tag = mark === "~" ? "del" : ["em", "strong"][used - 1];
      const children = this.output.splice(opener.place + 1);
      this.output.push({ tag, children });
      opener.mark = opener.mark.slice(used);
      this.output[opener.place] = opener.mark;
      this.openers.length = opener.mark ? index + 1 : index;
      rest = rest.slice(used);
    }
    if (opens && rest) this.open(rest, run.length, closes);
    else this.output.push(rest);
  }

  /** An image becomes a link as well: loading it would tell another site what the chat says. */
  closeLink() {
    const index = this.openers.findLastIndex((opener) => opener.mark.endsWith("["));
    const [opener] = index < 0 ? [] : this.openers.splice(index, 1);
    DESTINATION.lastIndex = this.at;
    const destination = opener && DESTINATION.exec(this.text);
    const address = destination ? (destination[1] ?? destination[2]) : "";
    const anchor = link(address, []);
    if (!destination || !anchor) {
      this.output.push("]");
      return;
    }
    const label = this.output.splice(opener.place).slice(1).flatMap(withoutLinks);
    this.output.push({ ...anchor, children: label.some(Boolean) ? label : [address] });
    this.openers.length = index;
    this.at += destination[0].length;
  }
}

/**
 * @param {string} text
 * @returns {(Tree | string)[]}
 */
export function readSpans(text) {
  return new SpanReader(text).read().filter(Boolean);
}
