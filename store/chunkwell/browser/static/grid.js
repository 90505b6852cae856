// Lays rows out for the scroller as tiles, each a thumbnail over its captions.

import { state } from "./address.js";
import { cell, painter, retryButton, tick } from "./cells.js";
import { element, failure, wholeNumbers } from "./dom.js";
import { sceneElement } from "./scene.js";

export const USUAL_SIZE = 220;
const [CAPTION_HEIGHT, CAPTION_MARGINS] = [18, 12];
const LONGEST_FLOAT = 12; // In characters.

export const tileSize = () => Math.min(Math.max(state().size ?? USUAL_SIZE, 120), 480);
/** Rounded up to a multiple of 128, so that similar tile sizes share the server's cache. */
export const thumbnailSide = () =>
  Math.min(Math.ceil((1.15 * tileSize() * devicePixelRatio) / 128) * 128, 1024);

export function gridLayout(selection, picture, captionNames) {
  const captions = captionNames.map((name) => selection.placeOf(name));
  const side = thumbnailSide();
  const lines = Math.max(captions.length, 1);
  const columns = captions.map((place) => selection.source.columns[place]);
  const hasRivals = selection.source.columns.filter((one) => one.names_objects).length > 1;
  const isNamed = (one) => lines > 1 || one.is_number || (one.names_objects && hasRivals);
  const captionOf = (found, place) =>
    caption(found, columns[place], isNamed(columns[place]), selection.palette);
  return {
    className: "grid",
    count: selection.count,
    pageSize: 8,
    measure(width) {
      const across = Math.max(Math.round(width / tileSize()), 1);
      const below = lines * CAPTION_HEIGHT + CAPTION_MARGINS;
      return [across, Math.round((0.76 * width) / across) + below];
    },
    load: (start, count, signal) =>
      selection.call("tiles", { start, count, side, picture, captions }, signal),
    cell: (position) => cell("div.tile", position),
    paint: painter(
      (tile, retry) => [
        frame(tile, selection, retry),
        element(
          "div.captions",
          {},
          tile.captions.map(captionOf),
          element("span.number", {}, `#${tile.row}`),
        ),
        tick(tile.row),
      ],
      (part) => element("div.card", {}, part),
    ),
  };
}

function frame({ row, error, scene, badge, has_failed }, selection, retry) {
  const [similarity, notes] = [selection.similarityOf(row), scene?.notes.join("; ")];
  const other = error ? failure({ message: error }) : element("span.muted", {}, "No picture");
  return element(
    "div.frame",
    {},
    scene ? sceneElement(scene, selection.palette) : other,
    element(
      "div.badges",
      {},
      similarity && element("span", { title: "Cosine similarity" }, similarity),
      badge && element("span", { title: badge }, wholeNumbers(badge)),
      notes ? element("span.note", { title: notes }, wholeNumbers(notes)) : null,
      has_failed && retryButton(retry),
    ),
  );
}

function caption({ text, colour, error }, { name: column, is_number }, isNamed, palette) {
  const shown = text && is_number ? rounded(text) : (text ?? "None");
  const value = error ? "cannot be read" : shown || "empty";
  return element(
    "span.caption",
    { title: `${column}: ${error ?? text ?? "None"}` },
    colour != null && element("i.dot", { style: { background: palette[colour] } }),
    (isNamed || Boolean(error)) && element("span.name.muted", {}, `${column} `),
    // A line's first piece is clipped rather than hidden, so a number must not be the first.
    element(
      error ? "span.error" : text ? "span" : "span.muted",
      {},
      element("i.whole"),
      wholeNumbers(value),
    ),
  );
}

/** Shortens a long float so that it fits a tile, and says so. */
function rounded(text) {
  const [, whole] = text.match(/^-?(\d+)\.\d+(e[+-]\d+)?$/) ?? [];
  if (!whole || text.length <= LONGEST_FLOAT) return text;
  return `≈${Number(text).toPrecision(Math.max(whole.length, 4))}`;
}
