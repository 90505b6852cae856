// What the grid's tiles and the table's lines share: opening, marking, waiting and failing.

import { CLOSED, go } from "./address.js";
import { byId, element, failure, fill } from "./dom.js";
import { isMarked, toggleMark } from "./marks.js";

export function cell(tag, position) {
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

export function painter(parts, wrap) {
  return (made, found, retry) => {
    const isRow = found !== undefined && !(found instanceof Error);
    made.classList.toggle("loading", found === undefined);
    made.classList.toggle("marked", isRow && isMarked(found.row));
    isRow ? (made.dataset.row = found.row) : delete made.dataset.row;
    const other = found ? failure(found, retry) : element("span.waiting", {}, "Still waiting…");
    fill(made, wrap(isRow ? parts(found, retry) : other));
  };
}

/** A button that loads the rows that failed again, and does not open its own. */
export function retryButton(retry) {
  const onclick = (event) => {
    event.stopPropagation();
    retry();
  };
  return element("button.retry", { onclick }, "Try again");
}

export function tick(row) {
  const attributes = {
    role: "checkbox",
    tabindex: -1,
    "aria-checked": `${isMarked(row)}`,
    "aria-label": `Mark row ${row}`,
  };
  return element("button.tick", { ...attributes, title: "Mark. With Shift, mark up to here" });
}
