// Marked rows. The server keeps them, so they outlive a reload and Python can ask for them.

import { CLOSED, go, state } from "./address.js";
import { byId, fill, plural, toast } from "./dom.js";
import { isAbort } from "./server.js";

const ASK_ABOVE = 20;
let selection;
let marked = new Set();
let anchor = null; // The position that a click with Shift marks from.
let changes = Promise.resolve(); // One after another, so that the last answer is the newest.

export const isMarked = (row) => marked.has(row);

export function useMarksOf(newSelection) {
  [selection, marked, anchor] = [newSelection, new Set(newSelection.marked), null];
  showMarks();
}

export function toggleMark(row, position, isRange = false) {
  const from = isRange ? anchor : null;
  anchor = position;
  if (from === null) change(() => ({ rows: [row], marked: !isMarked(row) }));
  else
    change(() => ({
      start: Math.min(from, position),
      stop: Math.max(from, position) + 1,
      marked: true,
    }));
}

function change(request) {
  const own = selection;
  changes = changes.then(async () => {
    try {
      const rows = await own.call("mark", request());
      if (own.source.fingerprint === selection.source.fingerprint) marked = new Set(rows);
      showMarks();
    } catch (error) {
      if (!isAbort(error)) toast(`Nothing was marked: ${error.message}`);
    }
  });
  return changes;
}

export function showMarks() {
  for (const cell of document.querySelectorAll("#rows [data-row]")) {
    const isOn = cell.classList.toggle("marked", isMarked(Number(cell.dataset.row)));
    cell.querySelector(".tick").setAttribute("aria-checked", isOn);
  }
  const isOpenMarked = isMarked(state().row);
  fill(byId("mark-row"), isOpenMarked ? "✓ Marked" : "Mark").setAttribute(
    "aria-pressed",
    isOpenMarked,
  );
  byId("marks").hidden = !marked.size;
  fill(byId("mark-count"), `${plural(marked.size, "row")} marked`);
  byId("only-marked").hidden = Boolean(state().marked);
}

byId("mark-all").onclick = () => change(() => ({ start: 0, stop: selection.count, marked: true }));
byId("only-marked").onclick = () =>
  go({ ...CLOSED, marked: true, query: null, classes: null, top: null });

byId("clear-marks").onclick = async () => {
  if (marked.size > ASK_ABOVE && !confirm(`Clear all ${plural(marked.size, "mark")}?`)) return;
  await change(() => ({ rows: [...marked], marked: false }));
  if (state().marked) go({ marked: null, top: null });
};

byId("to-python").onclick = async () => {
  await changes;
  try {
    const { python } = await selection.call("marks", {});
    byId("snippet").value = python;
    const isCopied = await navigator.clipboard.writeText(python).then(
      () => true,
      () => false,
    );
    fill(byId("copied"), isCopied ? "This is on your clipboard." : "Copy this into Python.");
    byId("python").showModal();
    byId("snippet").select();
  } catch (error) {
    toast(error.message);
  }
};
