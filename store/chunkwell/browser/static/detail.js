// The dialog for an open row: its picture on the stage, every column, and keyboard navigation.

import { CLOSED, go, note, state, UNFILTERED } from "./address.js";
import { byId, element, failure, fill, number, spinner } from "./dom.js";
import { markPosition, showOpenMark, toggleMark } from "./marks.js";
import { highlight, sceneElement } from "./scene.js";
import { isAbort, latest } from "./server.js";
import { clearStage, showOnStage, togglePlaying } from "./stage.js";
import { revealObject, valueParts } from "./values.js";

const PREVIEW_SIDE = 256;
const dialog = byId("detail");
const newSignal = latest();
let selection = null;
let shown = null; // The server's answer for the row, and the column on the stage.
let position = null; // Index in the selection. It runs ahead of `shown` while a key is held.
let early = []; // Moves, and marks after them, that wait for the row's position to be known.

/** Opens or closes the dialog to match the address. Returns a closed row's position, or null. */
export function showDetail(newSelection) {
  const { row } = state();
  const isSame = newSelection === selection && isSettled() && shown.row === row;
  selection = newSelection;
  if (selection && row !== undefined) {
    if (!dialog.open) dialog.showModal();
    if (isSame) stageColumn();
    else load({ row });
    return null;
  }
  const last = dialog.open ? position : null;
  newSignal();
  clearStage();
  [shown, position, early] = [null, null, []];
  fill(byId("stage"));
  fill(byId("values"));
  byId("similar").hidden = true;
  dialog.close();
  return last;
}

async function load(wanted) {
  const signal = newSignal();
  dialog.setAttribute("aria-busy", true);
  position = wanted.position ?? null;
  highlight(null);
  if (!shown) {
    fill(byId("row-title"), `Row ${wanted.row ?? ""}`);
    fill(byId("values"), spinner());
  }
  try {
    const found = await selection.call("row", wanted, signal);
    if (wanted.row === undefined) note({ row: found.row, at: null });
    [shown, position] = [{ ...found, signal }, found.position];
    showValues();
    stageColumn();
  } catch (error) {
    if (isAbort(error)) return;
    clearStage();
    shown = null;
    dialog.classList.add("plain");
    fill(byId("row-title"), `Row ${wanted.row ?? ""}`);
    fill(
      byId("values"),
      failure(error, () => load(wanted)),
    );
  }
  dialog.removeAttribute("aria-busy");
  showPlace();
  showOpenMark(shown?.row);
  for (const act of early.splice(0)) act();
}

function showPlace() {
  const among =
    position === null
      ? "not among the results"
      : `${number(position + 1)} of ${number(selection.count)}`;
  const index = shown?.index == null ? "" : ` · row ${shown.index} of ${selection.source.origin}`;
  const similarity = selection.similarityOf(shown?.row);
  fill(byId("row-place"), shown && [among, index, similarity && ` · similarity ${similarity}`]);
  fill(byId("row-id"), shown?.id && `id ${shown.id}`);
  byId("previous").disabled = !position;
  byId("next").disabled = position === null || position + 1 >= selection.count;
  byId("mark-row").disabled = !shown;
  const [longest] = vectorColumns();
  Object.assign(byId("similar"), {
    hidden: longest === undefined,
    title: `Show the rows whose ${longest} is nearest to this one's`,
    onclick: () => showSimilar(longest),
  });
}

/** The names of the shown row's vectors, the longest first. */
function vectorColumns() {
  return (shown?.columns ?? [])
    .map(({ vector_length }, place) => [vector_length, selection.source.columns[place].name])
    .filter(([length]) => length)
    .sort(([a], [b]) => b - a)
    .map(([, name]) => name);
}

function showSimilar(column) {
  go({ ...CLOSED, ...UNFILTERED, similar: { column, row: shown.row }, top: null });
}

function showValues() {
  const { row, columns, pictures, signal } = shown;
  fill(byId("row-title"), `Row ${row}`);
  dialog.classList.toggle("plain", !pictures.length);
  const others = vectorColumns().slice(1);
  const sections = columns.map((value, column) => {
    const { name, kind } = selection.source.columns[column];
    const loadMore = (call, values) => selection.call(call, { row, column, ...values }, signal);
    return element(
      "section",
      { data: { column: name } },
      element(
        "h3",
        {},
        element("span", { title: name }, name),
        element("small", { title: kind }, kind),
      ),
      value.role && pictures.length > 1 && preview(name, { row, column }, signal),
      valueParts(value, loadMore, () => load({ row })),
      others.includes(name) &&
        element("button.quiet", { onclick: () => showSimilar(name) }, `Rows with similar ${name}`),
    );
  });
  fill(byId("values"), sections);
}

/** A small picture that puts its column on the stage. It loads once it is scrolled to. */
function preview(name, sample, signal) {
  const onclick = (event) => {
    if (event.detail) byId("values").focus();
    go({ ...CLOSED, row: sample.row, column: name });
  };
  const button = element("button.preview", {
    onclick,
    title: "Show this large",
    "aria-label": `Show ${name}`,
  });
  const observer = new IntersectionObserver(async (entries) => {
    if (!entries.at(-1).isIntersecting) return;
    observer.disconnect();
    try {
      const scene = await selection.call("thumbnail", { ...sample, side: PREVIEW_SIDE }, signal);
      const layers = scene.layers.filter(({ column }) => column === name);
      fill(button, sceneElement({ ...scene, layers, names: [] }, selection.palette));
    } catch (error) {
      if (!isAbort(error)) fill(button, element("span.error", { title: error.message }, "Error"));
    }
  });
  observer.observe(button);
  signal.addEventListener("abort", () => observer.disconnect());
  return button;
}

function stageColumn() {
  const { column, picture } = state();
  const name = [column, picture, ...shown.pictures].find((one) => shown.pictures.includes(one));
  if ("staged" in shown && name === shown.staged) return;
  shown.staged = name;
  for (const section of byId("values").children)
    section.classList.toggle("staged", section.dataset.column === name);
  if (name === undefined) return void clearStage();
  const place = selection.placeOf(name);
  showOnStage(selection, { row: shown.row, column: place }, shown.columns[place]);
}

function move(step) {
  if (position === null && dialog.hasAttribute("aria-busy")) early.push(() => move(step));
  if (position === null || position + step < 0 || position + step >= selection.count) return;
  clearStage();
  load({ position: position + step });
}

const isSettled = () => shown && !dialog.hasAttribute("aria-busy");

function mark() {
  if (early.length) early.push(mark);
  else if (isSettled()) toggleMark(shown.row, position);
  else if (position !== null)
    markPosition(position); // Its row's number has not arrived yet.
  else if (dialog.hasAttribute("aria-busy")) toggleMark(state().row, null);
}

byId("previous").onclick = () => move(-1);
byId("next").onclick = () => move(1);
byId("mark-row").onclick = mark;
byId("close").onclick = () => go(CLOSED);
// A drag from one part to another also ends in a click on the dialog, as one on the backdrop does.
let isBackdropPressed = false;
dialog.addEventListener("pointerdown", ({ target }) => (isBackdropPressed = target === dialog));
dialog.addEventListener("click", ({ target }) => {
  if (isBackdropPressed && target === dialog) go(CLOSED);
});
// A clicked button must not keep the focus, or Space would press it again.
dialog.querySelector(".bar").addEventListener("click", (event) => {
  if (event.detail) byId("values").focus();
});
dialog.addEventListener("pointerover", ({ target }) => {
  const owner = target.closest("[data-layer], [data-column]")?.dataset;
  const place = target.closest("[data-object]")?.dataset.object;
  highlight(owner?.layer ?? owner?.column, place);
  if (!place || owner.layer === undefined) return;
  const section = [...byId("values").children].find((one) => one.dataset.column === owner.layer);
  if (section) revealObject(section, place);
});
dialog.oncancel = (event) => {
  event.preventDefault();
  go(CLOSED);
};

// Listens on the window, since the focus is lost whenever the focused element is replaced.
addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (!dialog.open || event.altKey || event.ctrlKey || event.metaKey) return;
  const takesArrows = target.matches("input[type=range], select, video, audio");
  const takesSpace = target.matches("button, input[type=checkbox], select, summary, video, audio");
  if (key === "ArrowLeft" && !takesArrows) move(-1);
  else if (key === "ArrowRight" && !takesArrows) move(1);
  else if (key.toLowerCase() === "m") mark();
  else if (key === " " && !takesSpace) togglePlaying();
  else return;
  event.preventDefault();
});
