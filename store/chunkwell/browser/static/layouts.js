// The two ways to lay rows out for the scroller: a grid of tiles, and a table.

import { CLOSED, go, state } from "./address.js";
import { element, failure, fill, number } from "./dom.js";
import { isMarked, toggleMark } from "./marks.js";
import { sceneElement } from "./scene.js";

export const USUAL_SIZE = 220;
const CAPTION_HEIGHT = 30;
const LINE_HEIGHT = 34;
const WIDTHS = { number: "minmax(110px, 0.5fr)", short: "minmax(170px, 1fr)", text: "minmax(300px, 3fr)" };

export const tileSize = () => Math.min(Math.max(state().size ?? USUAL_SIZE, 120), 480);
/** In steps, so that the server's cache serves sizes that are close. */
export const thumbnailSide = () => Math.min(Math.ceil((1.15 * tileSize() * devicePixelRatio) / 128) * 128, 1024);

export function gridLayout(selection, picture) {
  const side = thumbnailSide();
  return {
    className: "grid",
    count: selection.count,
    pageSize: 8,
    measure(width) {
      const across = Math.max(Math.round(width / tileSize()), 1);
      return [across, Math.round((0.76 * width) / across) + CAPTION_HEIGHT];
    },
    load: (start, count, signal) => selection.call("tiles", { start, count, side, picture }, signal),
    cell: (position) => cell("div.tile", position),
    paint: painter((tile) => tileParts(tile, selection.palette), (part) => element("div.card", {}, part)),
  };
}

function tileParts({ row, error, scene, captions = [], badge }, palette) {
  const labels = captions.map(([column, text, colour]) =>
    element(
      "span.caption",
      { title: `${column}: ${text}` },
      colour !== null && element("i.dot", { style: { background: palette[colour] } }),
      text,
    ),
  );
  const notes = scene?.notes.join("; ");
  return [
    element(
      "div.frame",
      {},
      error ? failure({ message: error }) : scene ? sceneElement(scene, palette) : element("span.muted", {}, "No picture"),
      element("div.badges", {}, badge && element("span", {}, badge), notes ? element("span.note", { title: notes }, notes) : null),
    ),
    element("div.captions", {}, element("span.number", {}, row), labels),
    tick(row),
  ];
}

export function tableLayout(selection) {
  const columns = selection.source.columns.slice(0, selection.source.table_columns);
  const more = selection.source.columns.length - columns.length;
  const tracks = ["36px", "84px", ...columns.map(({ width }) => WIDTHS[width]), ...(more ? ["220px"] : [])];
  const least = tracks.reduce((sum, track) => sum + Number(track.match(/\d+/)[0]), 0);
  const box = document.getElementById("rows");
  box.style.setProperty("--tracks", tracks.join(" "));
  box.style.setProperty("--least-width", `${least}px`);
  const heads = columns.map(({ name, kind, width }) => element(`span.${width}`, { title: `${name}: ${kind}` }, name));
  const rest = more ? element("span.muted", {}, `${number(more)} more: open a row`) : null;
  const text = ({ text, error }, place) => {
    const kind = error ? "error" : text === null ? "muted" : columns[place].width;
    return element(`span.${kind}`, { title: error ?? text }, error ?? text ?? "None");
  };
  return {
    className: "table",
    count: selection.count,
    pageSize: Math.min(Math.max(Math.round(500 / columns.length), 10), 50),
    header: element("div.line.head", {}, element("span"), element("span.number", {}, "row"), heads, rest),
    measure: () => [1, LINE_HEIGHT],
    load: (start, count, signal) => selection.call("lines", { start, count }, signal),
    cell: (position) => cell("div.line", position),
    paint: painter(({ row, cells }) => [tick(row), element("span.number.muted", {}, row), cells.map(text)], (part) => part),
  };
}

function cell(tag, position) {
  const made = element(tag, { role: "listitem", tabindex: 0, data: { position } });
  const act = (event, marks) => {
    if (!made.dataset.row) return;
    const row = Number(made.dataset.row);
    marks ? toggleMark(row, position, event.shiftKey) : go({ ...CLOSED, row });
  };
  made.onclick = (event) => act(event, event.target.matches(".tick") || event.shiftKey || event.ctrlKey || event.metaKey);
  made.onkeydown = (event) => {
    if (event.target !== made || !["Enter", " ", "m", "M"].includes(event.key)) return;
    event.preventDefault();
    act(event, event.key !== "Enter");
  };
  return made;
}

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
  const attributes = { role: "checkbox", tabindex: -1, "aria-checked": `${isMarked(row)}`, "aria-label": `Mark row ${row}` };
  return element("button.tick", { ...attributes, title: "Mark. With Shift, mark up to here" });
}
