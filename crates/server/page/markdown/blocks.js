// Reads Markdown's blocks: CommonMark's without HTML and link definitions, and GitHub's tables and task lists.

/**
 * An element to be shown. Its tag and attribute names are never taken from the text.
 * @typedef {object} Tree
 * @property {string} tag
 * @property {Record<string, string>} [attributes]
 * @property {(Tree | string)[]} [children]
 * @property {string} [inline] In place of children: text whose spans are read only when it has changed.
 */

/** @typedef {{tree: Tree, end: number}} Block `end` is the first line after it. */
/** @typedef {(lines: string[], start: number, depth: number) => Block | undefined} Reader */

/** Quotes and lists that nest deeper stay text. */
const MAX_DEPTH = 16;
const TAB = 4;
const FENCE = /^( {0,3})(`{3,}(?=[^`]*$)|~{3,})\s*(\S*)/;
const HEADING = /^ {0,3}(#{1,6})(?:[ \t]|$)/;
const UNDERLINE = /^ {0,3}(={3,}|-{3,})\s*$/;
const RULE = /^ {0,3}([-*_])(?:[ \t]*\1){2,}\s*$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})(\d{1,9})?((?<=\d)[.)]|(?<!\d)[-+*])( {1,4}(?! )|[ \t]|$)/;
const FORMULA_ENDS = new Map([
  ["$$", "$$"],
  ["\\[", "\\]"],
]);

/** @param {string} line */
const isBlank = (line) => line.trim() === "";

/**
 * Takes off at most so many columns of indentation.
 * @param {string} line
 * @param {number} most
 */
function dedent(line, most) {
  let columns = 0;
  let at = 0;
  for (; columns < most && (line[at] === " " || line[at] === "\t"); at++) {
    columns += line[at] === " " ? 1 : TAB - (columns % TAB);
  }
  return { columns, rest: " ".repeat(Math.max(0, columns - most)) + line.slice(at) };
}

/**
 * The first line from `start` on that passes the test, or the end.
 * @param {string[]} lines
 * @param {number} start
 * @param {(line: string, at: number) => boolean} test
 */
function seek(lines, start, test) {
  let at = start;
  while (at < lines.length && !test(lines[at], at)) at++;
  return at;
}

/** @param {string} line */
function opensBlock(line) {
  return [FENCE, HEADING, RULE, QUOTE, ITEM].some((mark) => mark.test(line)) || FORMULA_ENDS.has(line.trim());
}

/**
 * Whether a line without its container's mark still goes on with the paragraph before it.
 * @param {string} line
 * @param {string} previous
 */
function isLazy(line, previous) {
  const isClosed = isBlank(previous) || [FENCE, HEADING, RULE].some((mark) => mark.test(previous));
  return !isClosed && !isBlank(line) && !opensBlock(line);
}

/**
 * @param {string} language
 * @param {string[]} lines
 * @returns {Tree}
 */
function code(language, lines) {
  const copy = { tag: "button", attributes: { type: "button", "aria-label": "Copy code" }, children: ["Copy"] };
  const caption = { tag: "figcaption", children: [{ tag: "span", children: [language] }, copy] };
  const text = { tag: "code", children: [lines.join("\n")] };
  return { tag: "figure", children: [caption, { tag: "pre", attributes: { tabindex: "0" }, children: [text] }] };
}

/** @type {Reader} */
function fencedCode(lines, start) {
  const opening = FENCE.exec(lines[start]);
  if (!opening) return;
  const [, indent, fence, language] = opening;
  const closing = new RegExp(`^ {0,3}${fence[0]}{${fence.length},}\\s*$`);
  const end = seek(lines, start + 1, (line) => closing.test(line));
  const body = lines.slice(start + 1, end).map((line) => dedent(line, indent.length).rest);
  return { tree: code(language, body), end: end + 1 };
}

/** @type {Reader} */
function indentedCode(lines, start) {
  if (dedent(lines[start], TAB).columns < TAB) return;
  let end = seek(lines, start, (line) => !isBlank(line) && dedent(line, TAB).columns < TAB);
  while (isBlank(lines[end - 1])) end--;
  const body = lines.slice(start, end).map((line) => dedent(line, TAB).rest);
  return { tree: code("", body), end };
}

/**
 * LaTeX is shown as it is written, since Markdown would take its signs for marks.
 * @type {Reader}
 */
function formula(lines, start) {
  const closing = FORMULA_ENDS.get(lines[start].trim());
  if (!closing) return;
  const end = seek(lines, start + 1, (line) => isBlank(line) || line.trimEnd().endsWith(closing));
  const body = lines.slice(start + 1, end + 1).filter((line) => !isBlank(line) && line.trim() !== closing);
  return { tree: code("latex", body), end: end + 1 };
}

/**
 * The page's own headings take the first two levels.
 * @param {number} level
 * @param {string} inline
 * @returns {Tree}
 */
const titled = (level, inline) => ({ tag: `h${Math.min(level + 2, 6)}`, inline });

/** @type {Reader} */
function heading(lines, start) {
  const mark = HEADING.exec(lines[start]);
  if (!mark) return;
  const text = lines[start].slice(mark[0].length).trim();
  return { tree: titled(mark[1].length, text.replace(/(^|\s)#+$/, "").trim()), end: start + 1 };
}

/** @type {Reader} */
function rule(lines, start) {
  return RULE.test(lines[start]) ? { tree: { tag: "hr" }, end: start + 1 } : undefined;
}

/** @type {Reader} */
function quote(lines, start, depth) {
  if (depth === MAX_DEPTH || !QUOTE.test(lines[start])) return;
  /** @type {string[]} */
  const body = [];
  let end = start;
  for (; end < lines.length && (QUOTE.test(lines[end]) || isLazy(lines[end], body[body.length - 1])); end++) {
    body.push(lines[end].replace(QUOTE, ""));
  }
  return { tree: { tag: "blockquote", children: trees(body, depth + 1) }, end };
}

/**
 * @param {string[]} lines
 * @param {number} start
 * @param {number} depth
 * @param {RegExpExecArray} mark
 * @returns {Block}
 */
function item(lines, start, depth, mark) {
  const width = mark[0].length + (mark[4] ? 0 : 1);
  // Models often indent by two under a number, where CommonMark asks for three.
  const leastIndent = mark[1].length + 2;
  const first = lines[start].slice(mark[0].length);
  const body = [first.replace(/^\[ \] /, "☐ ").replace(/^\[x\] /i, "☑ ")];
  let end = start + 1;
  for (; end < lines.length; end++) {
    const { columns, rest } = dedent(lines[end], width);
    if (columns < leastIndent && !isBlank(rest) && !isLazy(lines[end], body[body.length - 1])) break;
    body.push(rest);
  }
  return { tree: { tag: "li", children: trees(body, depth + 1) }, end };
}

/** @type {Reader} */
function list(lines, start, depth) {
  const first = ITEM.exec(lines[start]);
  if (depth === MAX_DEPTH || !first) return;
  const children = [];
  let end = start;
  while (end < lines.length && !RULE.test(lines[end])) {
    const mark = ITEM.exec(lines[end]);
    if (mark?.[3] !== first[3]) break;
    const block = item(lines, end, depth, mark);
    children.push(block.tree);
    end = block.end;
  }
  return { tree: first[2] ? { tag: "ol", attributes: { start: first[2] }, children } : { tag: "ul", children }, end };
}

/** @param {string} line */
function cells(line) {
  const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
  return inner.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/**
 * Each column's alignment, if a table starts here.
 * @param {string[]} lines
 * @param {number} start
 */
function alignments(lines, start) {
  if (!lines[start].includes("|") || !lines[start + 1]?.includes("|")) return;
  const marks = cells(lines[start + 1]);
  if (marks.length !== cells(lines[start]).length || !marks.every((mark) => /^:?-+:?$/.test(mark))) return;
  return marks.map((mark) => {
    if (!mark.endsWith(":")) return "left";
    return mark.startsWith(":") ? "center" : "right";
  });
}

/** @type {Reader} */
function table(lines, start) {
  const columns = alignments(lines, start);
  if (!columns) return;
  /** @type {(tag: string, line: string) => Tree} */
  const row = (tag, line) => ({
    tag: "tr",
    children: cells(line).map((inline, at) => ({ tag, attributes: { class: columns[at] ?? "left" }, inline })),
  });
  const end = seek(lines, start + 2, (line) => isBlank(line) || opensBlock(line));
  const head = { tag: "thead", children: [row("th", lines[start])] };
  const body = { tag: "tbody", children: lines.slice(start + 2, end).map((line) => row("td", line)) };
  return { tree: { tag: "table", attributes: { tabindex: "0" }, children: [head, body] }, end };
}

/**
 * @param {string[]} lines
 * @param {number} start
 * @returns {Block}
 */
function paragraph(lines, start) {
  const end = seek(
    lines,
    start + 1,
    (line, at) => isBlank(line) || opensBlock(line) || UNDERLINE.test(line) || alignments(lines, at) !== undefined,
  );
  const trimmed = lines.slice(start, end).map((line) => line.trim());
  const inline = trimmed.join("\n");
  const underline = UNDERLINE.exec(lines[end] ?? "");
  if (underline) return { tree: titled(underline[1][0] === "=" ? 1 : 2, inline), end: end + 1 };
  return { tree: { tag: "p", inline }, end };
}

const READERS = [indentedCode, fencedCode, formula, heading, rule, quote, list, table];

/**
 * @param {string[]} lines
 * @param {number} depth
 * @returns {Block[]}
 */
export function readBlocks(lines, depth = 0) {
  const blocks = [];
  let start = seek(lines, 0, (line) => !isBlank(line));
  while (start < lines.length) {
    let block;
    for (const read of READERS) block ??= read(lines, start, depth);
    block ??= paragraph(lines, start);
    blocks.push(block);
    start = seek(lines, block.end, (line) => !isBlank(line));
  }
  return blocks;
}

/**
 * @param {string[]} lines
 * @param {number} depth
 */
function trees(lines, depth) {
  return readBlocks(lines, depth).map((block) => block.tree);
}
