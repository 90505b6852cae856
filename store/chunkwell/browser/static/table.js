// Lays rows out for the scroller as the lines of a table.

import { cell, painter, retryButton, tick } from "./cells.js";
import { byId, element, number, wholeNumbers } from "./dom.js";

const LINE_HEIGHT = 34;
const [TICK_WIDTH, NARROWEST, WIDEST, ERROR_WIDTH, PADDING] = [36, 48, 460, 260, 28];
const ALWAYS_FITTING = 24; // Characters that the widest column holds in any font.
const ruler = document.createElement("canvas").getContext("2d");

/** Measures in bold, and every digit as a zero, which leaves room for the table's own digits. */
function widthOf(text) {
  return Math.ceil(ruler.measureText(text.replace(/\d/g, "0")).width);
}

export function tableLayout(selection) {
  const { fontSize, fontFamily } = getComputedStyle(document.body);
  ruler.font = `600 ${fontSize} ${fontFamily}`;
  const columns = selection.source.columns.slice(0, selection.source.table_columns);
  const more = selection.source.columns.length - columns.length;
  const rest = more > 0 && `${number(more)} more: open a row`;
  const fixed = [`row${selection.source.rows}`, ...(selection.similarity ? ["similarity"] : [])];
  let widths = columns.map(({ name }) => widthOf(name));
  // A column grows to hold the rows that arrive. It never shrinks, so it seldom moves.
  const fit = (lines) => {
    const needed = ({ text, error }) => (error ? ERROR_WIDTH : widthOf(text ?? "None"));
    const widen = (width, cell) => (width < WIDEST ? Math.max(width, needed(cell)) : width);
    widths = widths.map((width, place) => {
      const own = lines.map(({ cells }) => cells[place]);
      return Math.min(own.reduce(widen, Math.max(width, NARROWEST)), WIDEST);
    });
    const [left, right] = [fixed.map(widthOf), rest ? [...widths, widthOf(rest)] : widths].map(
      (some) => some.map((width) => width + PADDING),
    );
    const tracks = [
      ...[TICK_WIDTH, ...left].map((width) => `${width}px`),
      ...right.map((width) => `minmax(${width}px, ${width}fr)`),
    ];
    const least = [...left, ...right].reduce((sum, width) => sum + width, TICK_WIDTH);
    byId("rows").style.setProperty("--tracks", tracks.join(" "));
    byId("rows").style.setProperty("--least-width", `${least}px`);
  };
  fit([]);
  const value = ({ text, error }, place, retry) => {
    if (error) return element("span.error", { title: error }, retryButton(retry), error);
    if (text === null) return element(`span.muted${alignment(columns[place])}`, {}, "None");
    const parts = text.length > ALWAYS_FITTING ? wholeNumbers(text) : text;
    return element(`span${alignment(columns[place])}`, { title: text }, parts);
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
      columns.map((one) =>
        element(`span${alignment(one)}`, { title: `${one.name}: ${one.kind}` }, one.name),
      ),
      rest && element("span.muted", {}, rest),
    ),
    measure: () => [1, LINE_HEIGHT],
    async load(start, count, signal) {
      const lines = await selection.call("lines", { start, count }, signal);
      fit(lines);
      return lines;
    },
    cell: (position) => cell("div.line", position),
    paint: painter(
      ({ row, cells }, retry) => [
        tick(row),
        element("span.number.muted", {}, row),
        selection.similarity && element("span.number", {}, selection.similarityOf(row)),
        cells.map((one, place) => value(one, place, retry)),
      ],
      (part) => part,
    ),
  };
}

const alignment = ({ is_number }) => (is_number ? ".number" : "");
