// Makes the page show what its address says. Every control only changes the address.

import { CLOSED, go, note, prefer, state, UNFILTERED, watch } from "./address.js";
import { showDetail } from "./detail.js";
import { byId, element, fill, number, plural, spinner, toast, wholeNumbers } from "./dom.js";
import { gridLayout, thumbnailSide, tileSize, USUAL_SIZE } from "./grid.js";
import { chooseRange, chosenRanges, rangeText } from "./histogram.js";
import { haveMarksChanged, onMarksChanged, showMarks, useMarksOf } from "./marks.js";
import { onQuery, showMessage, showQuery } from "./query.js";
import { makeSwitches, showSwitches } from "./scene.js";
import { Scroller } from "./scroller.js";
import { isAbort, latest, Selection } from "./server.js";
import {
  captionColumns,
  chooseClass,
  chosenClasses,
  countValues,
  makeSidebar,
  showCaptions,
} from "./sidebar.js";
import { AS_OPENED, showSource } from "./sources.js";
import { tableLayout } from "./table.js";

const NOTE_AFTER = 120; // Milliseconds. Browsers limit how often the address may change.
const newSignal = latest();
const scroller = new Scroller(byId("rows"), noteTop);
let selection = null;
let sourceKey, requestKey, layoutKey, noteTimer, onRowsLoaded;

function noteTop() {
  clearTimeout(noteTimer);
  noteTimer = setTimeout(() => scroller.layout && note({ top: scroller.top || null }), NOTE_AFTER);
}

function request() {
  const { branch, version, tag, view, query, similar, classes, ranges, marked } = state();
  return { branch, version, tag, view, query, similar, classes, ranges, only_marked: marked };
}

const isFiltered = ({ query, similar, classes, ranges, only_marked }) =>
  Boolean(query || similar || classes || ranges || only_marked);

function show(event) {
  document.documentElement.dataset.theme = state().theme ?? "";
  showChips();
  showQuery(state().query);
  if (JSON.stringify(request()) !== requestKey) select();
  else if (selection) showRows(event?.type === "popstate");
}

/** The marked rows that are shown stay in place, so that no other slides under the pointer. */
async function recountMarked() {
  if (!selection?.request.only_marked) return;
  const now = await Selection.make(selection.request, newSignal(), select).catch(() => null);
  if (!now) return;
  countValues(now);
  const update = fill(byId("update"), `Update to the ${plural(now.count, "row")} marked now`);
  update.hidden = now.digest === selection.digest;
}

async function select() {
  const [asked, signal] = [request(), newSignal()];
  [requestKey, selection, layoutKey] = [JSON.stringify(asked), null, null];
  showMessage();
  showDetail(null);
  scroller.clear();
  fill(byId("count"), "Loading…");
  byId("mark-all").hidden = byId("update").hidden = true;
  showState(spinner(), element("p", {}, asked.query ? "Running the query…" : "Opening…"));
  try {
    selection = await Selection.make(asked, signal, select);
  } catch (error) {
    if (!isAbort(error)) showFailure(error, asked, signal);
    return;
  }
  showMessage("warning", selection.problems.join(" "));
  const { source, count } = selection;
  if (asked.branch && asked.version === undefined) {
    // Pin the version, since later commits to the branch could renumber the rows.
    note({ version: source.version });
    [selection.request, requestKey] = [request(), JSON.stringify(request())];
  }
  useSource(source);
  useMarksOf(selection);
  fill(
    byId("count"),
    element("b", {}, number(count)),
    isFiltered(asked) ? ` of ${plural(source.rows, "row")}` : count === 1 ? " row" : " rows",
  );
  byId("mark-all").hidden = !isFiltered(asked) || !count || asked.only_marked;
  countValues(selection, count ? new Promise((resolve) => (onRowsLoaded = resolve)) : null);
  if (count) showState();
  else if (source.rows)
    showState(
      element("h2", {}, "No rows match"),
      element("p", {}, "Try a wider query, or fewer filters."),
      clearButton(),
    );
  else
    showState(
      element("h2", {}, "There are no rows here"),
      element("p", {}, "Another version may have some."),
    );
  showRows();
  if (haveMarksChanged()) recountMarked();
}

function useSource(source) {
  showSource(source);
  const key = JSON.stringify([source.columns, source.pictures]);
  if (key === sourceKey) return;
  sourceKey = key;
  makeSidebar(source);
  makeSwitches(source);
  fill(
    byId("picture"),
    source.pictures.map((name) => element("option", { value: name }, name)),
  );
  byId("query").placeholder = `SQL after WHERE, such as: ${source.example}`;
}

/** Shows why a selection failed. If the rows can be shown without filters, the sidebar stays. */
async function showFailure(error, asked, signal) {
  fill(byId("count"), "");
  const reason = element("p.error", {}, error.message);
  if (error.status === 422) {
    showMessage("error", error.message);
    showState(
      element("h2", {}, "The query has a mistake"),
      element("p", {}, "It is explained under the query's box."),
      clearButton(),
    );
  } else if (error.status === 409) {
    showState(element("h2", {}, "A filter does not fit these rows"), reason, clearButton());
  } else {
    if (!sourceKey || error.status === 404) fill(byId("source"), "Choose a version");
    const isElsewhere = Object.keys(AS_OPENED).some((key) => asked[key] !== undefined);
    const onclick = () => go({ ...AS_OPENED, ...CLOSED, top: null });
    const buttons = [
      element("button.primary", { onclick: select }, "Try again"),
      isFiltered(asked) && clearButton(),
      isElsewhere && element("button", { onclick }, "Back to what was opened"),
    ];
    showState(element("h2", {}, "The rows cannot be shown"), reason, element("div", {}, buttons));
  }
  if (!isFiltered(asked)) return;
  const whole = await Selection.make({ ...asked, ...UNFILTERED }, signal, select).catch(() => null);
  if (!whole) return;
  useSource(whole.source);
  useMarksOf(whole);
  countValues(whole);
}

function clearButton() {
  return element(
    "button",
    { onclick: () => go({ ...CLOSED, ...UNFILTERED, top: null }) },
    "Show all rows",
  );
}

function showState(...parts) {
  fill(byId("state"), parts).hidden = !parts.length;
}

function showChips() {
  const chip = (text, onclick) =>
    element(
      "button.chip",
      { onclick, title: `Remove ${text}` },
      element("span", {}, wholeNumbers(text)),
      "×",
    );
  const { similar } = state();
  fill(
    byId("chips"),
    similar && chip(`similar to row ${similar.row}`, () => go({ similar: null, top: null })),
    [...chosenClasses()].map(([column, name]) =>
      chip(`${column}: ${name}`, () => chooseClass(column, null)),
    ),
    [...chosenRanges()].map(([column, edges]) =>
      chip(rangeText(column, edges), () => chooseRange(column, null)),
    ),
    state().marked && chip("marked", () => go({ marked: null, top: null })),
  );
}

function showRows(wentBack = false) {
  const { layout, picture, top = 0 } = state();
  const { pictures, layers } = selection.source;
  const isGrid = pictures.length > 0 && layout !== "table";
  const chosen = pictures.includes(picture) ? picture : null;
  byId("layout").hidden = !pictures.length;
  for (const button of byId("layout").children)
    button.setAttribute("aria-pressed", (button.value === "grid") === isGrid);
  Object.assign(byId("picture"), {
    hidden: !isGrid || pictures.length < 2,
    value: chosen ?? pictures[0],
  });
  Object.assign(byId("size"), { hidden: !isGrid, value: tileSize() });
  byId("overlays").hidden = !isGrid;
  byId("overlays").classList.toggle("bare", !layers.length);
  showSwitches();
  const captions = captionColumns(selection.source);
  showCaptions(isGrid ? captions : null);

  const key = JSON.stringify(isGrid ? [chosen, captions, thumbnailSide()] : "table");
  if (key !== layoutKey && selection.count) {
    layoutKey = key;
    const made = isGrid
      ? gridLayout(selection, chosen === null ? null : selection.placeOf(chosen), captions)
      : tableLayout(selection);
    scroller.show(
      { ...made, onSettled: () => onRowsLoaded() },
      wentBack || !scroller.layout ? top : scroller.top,
    );
  } else if (scroller.layout) {
    scroller.measure(wentBack ? top : undefined);
  }
  if (document.activeElement === document.body) byId("rows").focus({ preventScroll: true });
  const closed = showDetail(selection);
  if (closed !== null && scroller.layout) scroller.reveal(closed)?.focus({ preventScroll: true });
  showMarks();
}

onQuery((query) => {
  if (!selection) requestKey = null; // After a failure, retry even the same query.
  go({ ...CLOSED, query, top: null });
});
byId("jump").onsubmit = (event) => {
  event.preventDefault();
  const digits = byId("jump-to").value.replace(/\D/g, "");
  if (!selection || !digits) return;
  if (Number(digits) >= selection.source.rows)
    return toast(`There are only ${plural(selection.source.rows, "row")}, numbered from 0.`);
  byId("jump").reset();
  go({ ...CLOSED, row: Number(digits) });
};
byId("layout").onclick = ({ target }) =>
  target.value && go({ layout: target.value === "table" ? "table" : null });
byId("picture").onchange = ({ target }) => go({ picture: target.value });
byId("size").oninput = ({ target }) =>
  prefer({ size: target.valueAsNumber === USUAL_SIZE ? null : target.valueAsNumber });
byId("theme").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  prefer({ theme: (state().theme ?? system) === "dark" ? "light" : "dark" });
};
byId("fold").onclick = ({ target }) =>
  target.setAttribute("aria-expanded", target.getAttribute("aria-expanded") !== "true");

byId("update").onclick = select;

onMarksChanged(recountMarked);
watch(show);
