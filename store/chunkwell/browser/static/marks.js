// Marked rows. The server keeps them, so they outlive a reload and Python can ask for them.

import { CLOSED, go, state, UNFILTERED } from "./address.js";
import { byId, element, fill, plural, toast } from "./dom.js";
import { call, isAbort } from "./server.js";

const POLL_TIME = 1000; // Milliseconds between looks for marks that another tab has changed.
let selection;
let marked = new Set();
let revision = -1;
let listener = () => {};
let openRow;
let anchor = null; // The position at which a Shift-click's range starts.
let changes = Promise.resolve(); // Changes are queued, so that answers arrive in order.

export const isMarked = (row) => marked.has(row);

export function useMarksOf(newSelection) {
  if (newSelection.source.fingerprint !== selection?.source.fingerprint) revision = -1;
  [selection, anchor] = [newSelection, null];
  take(selection.marked);
}

/** Whether any mark has changed since the selection was made. */
export const haveMarksChanged = () => revision > selection.marked.revision;

export function onMarksChanged(newListener) {
  listener = newListener;
}

/** Takes the server's marks, unless newer ones have come already. */
function take(found) {
  if (found.revision > revision) [marked, revision] = [new Set(found.rows), found.revision];
  showMarks();
}

function receive(found, { source }) {
  if (!found || source.fingerprint !== selection.source.fingerprint) return;
  take(found);
  listener();
}

async function poll() {
  const own = selection;
  if (own && !document.hidden) {
    const asked = { fingerprint: own.source.fingerprint, revision };
    receive(await call("marked", asked).catch(() => null), own);
  }
  setTimeout(poll, POLL_TIME);
}
poll();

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

export function markPosition(position) {
  change(() => ({ start: position, stop: position + 1, marked: true }));
}

export function showOpenMark(row) {
  openRow = row;
  showMarks();
}

function change(request, own = selection) {
  changes = changes.then(async () => {
    try {
      receive(await own.call("mark", request(own)), own);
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
  const isOpenMarked = isMarked(openRow);
  fill(byId("mark-row"), isOpenMarked ? "✓ Marked" : "Mark").setAttribute(
    "aria-pressed",
    isOpenMarked,
  );
  byId("marks").hidden = !marked.size;
  fill(byId("mark-count"), `${plural(marked.size, "row")} marked`);
  byId("only-marked").hidden = Boolean(state().marked);
}

byId("mark-all").onclick = () => change(({ count }) => ({ start: 0, stop: count, marked: true }));
byId("only-marked").onclick = () => go({ ...CLOSED, ...UNFILTERED, marked: true, top: null });

byId("clear-marks").onclick = async () => {
  const [rows, own] = [[...marked], selection];
  await change(() => ({ rows, marked: false }));
  const undo = () => {
    byId("toast").hidePopover();
    change(() => ({ rows, marked: true }), own);
  };
  if (!marked.size)
    toast(
      `Cleared ${plural(rows.length, "mark")}. `,
      element("button.quiet", { onclick: undo }, "Undo"),
    );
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
