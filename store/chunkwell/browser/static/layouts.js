// The two ways to lay rows out for the scroller: a grid of tiles, and a table.

import { CLOSED, go, state } from "./address.js";
import { byId, element, failure, fill, number } from "./dom.js";
import { isMarked, toggleMark } from "./marks.js";
import { sceneElement } from "./scene.js";

export const USUAL_SIZE = 220;
const CAPTION_HEIGHT = 30;
const LINE_HEIGHT = 34;
const CHARACTER_WIDTH = 8;
const WIDEST_COLUMN = 460;

export const tileSize = () => Math.min(Math.max(state().size ?? USUAL_SIZE, 120), 480);
/** Rounded up to a multiple of 128, so that similar tile sizes share the server's cache. */
export const thumbnailSide = () =>
  Math.min(Math.ceil((1.15 * tileSize() * devicePixelRatio) / 128) * 128, 1024);

export function gridLayout(selection, picture, captionNames) {
  const captions = captionNames.map((name) => selection.placeOf(name));
  const side = thumbnailSide();
  // A caption shows its column's name for a number, or if several columns hold objects' classes.
  const { columns } = selection.source;
  const isNamed = (name) => {
    const { is_number, names_objects } = columns[selection.placeOf(name)];
    return is_number || (names_objects && columns.filter((one) => one.names_objects).length > 1);
  };
  return {
    className: "grid",
    count: selection.count,
    pageSize: 8,
    measure(width) {
      const across = Math.max(Math.round(width / tileSize()), 1);
      return [across, Math.round((0.76 * width) / across) + CAPTION_HEIGHT];
    },
    load: (start, count, signal) =>
      selection.call("tiles", { start, count, side, picture, captions }, signal),
    cell: (position) => cell("div.tile", position),
    paint: painter(
      (tile) => tileParts(tile, selection, isNamed),
      (part) => element("div.card", {}, part),
    ),
  };
}

function tileParts({ row, error, scene, captions = [], badge }, selection, isNamed) {
  const [palette, similarity] = [selection.palette, selection.similarityOf(row)];
  const labels = captions.map(([column, text, colour]) =>
    element(
      "span.caption",
      { title: `${column}: ${text}` },
      colour !== null && element("i.dot", { style: { background: palette[colour] } }),
      isNamed(column) && element("span.muted", {}, `${column} `),
      text,
    ),
  );
  const notes = scene?.notes.join("; ");
  return [
    element(
      "div.frame",
      {},
      error
        ? failure({ message: error })
        : scene
          ? sceneElement(scene, palette, tileSize())
          : element("span.muted", {}, "No picture"),
      element(
        "div.badges",
        {},
        similarity && element("span", { title: "Cosine similarity" }, similarity),
        badge && element("span", {}, badge),
        notes ? element("span.note", { title: notes }, notes) : null,
      ),
    ),
    element("div.captions", {}, labels, element("span.number", {}, `#${row}`)),
    tick(row),
  ];
}

export function tableLayout(selection) {
  const columns = selection.source.columns.slice(0, selection.source.table_columns);
  const more = selection.source.columns.length - columns.length;
  const box = byId("rows");
  let isFitted = false;
  // Widths are fitted once, to the first rows that arrive, so that the columns never jump.
  const fit = (lines) => {
    const widths = columns.map(({ name }, place) => {
      const lengths = lines.map(
        ({ cells }) => (cells[place].error ?? cells[place].text ?? "None").length,
      );
      return (
        Math.round(
          Math.min(Math.max(1.25 * name.length, ...lengths, 6) * CHARACTER_WIDTH, WIDEST_COLUMN),
        ) + 28
      );
    });
    if (more) widths.push(220);
    box.style.setProperty(
      "--tracks",
      `36px 96px ${selection.similarity ? "96px " : ""}${widths.map((width) => `minmax(${width}px, ${width}fr)`).join(" ")}`,
    );
    const least = widths.reduce((sum, width) => sum + width, selection.similarity ? 228 : 132);
    box.style.setProperty("--least-width", `${least}px`);
    isFitted = lines.length > 0;
  };
  fit([]);
  const heads = columns.map(({ name, kind, is_number }) =>
    element(is_number ? "span.number" : "span", { title: `${name}: ${kind}` }, name),
  );
  const rest = more ? element("span.muted", {}, `${number(more)} more: open a row`) : null;
  const text = ({ text, error }, place) => {
    const kind = error
      ? "error"
      : text === null
        ? "muted"
        : columns[place].is_number
          ? "number"
          : "words";
    return element(`span.${kind}`, { title: error ?? text }, error ?? text ?? "None");
  };
  return {
    className: "table",
    count: selection.count,
    pageSize: Math.min(Math.max(Math.round(500 / columns.length), 10), 50),
    header: element(
      "div.line.head",
      {},
      element("span"),
      element("span.number", {}, "row"),
      selection.similarity && element("span.number", {}, "similarity"),
      heads,
      rest,
    ),
    measure: () => [1, LINE_HEIGHT],
    async load(start, count, signal) {
      const lines = await selection.call("lines", { start, count }, signal);
      if (!isFitted) fit(lines);
      return lines;
    },
    cell: (position) => cell("div.line", position),
    paint: painter(
      ({ row, cells }) => [
        tick(row),
        element("span.number.muted", {}, row),
        selection.similarity && element("span.number", {}, selection.similarityOf(row)),
        cells.map(text),
      ],
      (part) => part,
    ),
  };
}

function cell(tag, position) {
  const made = element(tag, { role: "listitem", tabindex: 0, data: { position } });
  const act = (event, marks) => {
    if (!made.dataset.row) return;
    const row = Number(made.dataset.row);
    marks ? toggleMark(row, position, event.shiftKey) : go({ ...CLOSED, row });
  };
  made.onclick = (event) =>
    act(event, event.target.matches(".tick") || event.shiftKey || event.ctrlKey || event.metaKey);
  made.onkeydown = (event) => {
    if (event.target !== made || !["Enter", " "].includes(event.key)) return;
    event.preventDefault();
    if (isOnScreen(made)) act(event, event.key === " ");
  };
  return made;
}

function isOnScreen(cell) {
  const [own, box] = [cell, byId("rows")].map((one) => one.getBoundingClientRect());
  return own.bottom > box.top && own.top < box.bottom;
}

// M marks the row under the pointer, or the focused row if the user last moved with the keyboard.
let isPointing = false;
for (const type of ["pointermove", "wheel"]) addEventListener(type, () => (isPointing = true));
addEventListener("keydown", (event) => {
  if (/^(Arrow|Page|Home|End|Tab|Escape)/.test(event.key)) isPointing = false;
  const isTaken = event.ctrlKey || event.metaKey || event.target.matches("input, textarea, select");
  if (event.key.toLowerCase() !== "m" || isTaken || document.querySelector("dialog[open]")) return;
  const cell = byId("rows").querySelector(`[data-row]:${isPointing ? "hover" : "focus"}`);
  if (cell && isOnScreen(cell)) toggleMark(Number(cell.dataset.row), Number(cell.dataset.position));
});

function painter(parts, wrap) {
  return (made, found, retry) => {
    const isRow = found !== undefined && !(found instanceof Error);
    made.classList.toggle("loading", found === undefined);
    made.classList.toggle("marked", isRow && isMarked(found.row));
    isRow ? (made.dataset.row = found.row) : delete made.dataset.row;
    fill(made, wrap(isRow ? parts(found) : found && failure(found, retry)));
  };
}

function tick(row) {
  const attributes = {
    role: "checkbox",
    tabindex: -1,
    "aria-checked": `${isMarked(row)}`,
    "aria-label": `Mark row ${row}`,
  };
  return element("button.tick", { ...attributes, title: "Mark. With Shift, mark up to here" });
}
