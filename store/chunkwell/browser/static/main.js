// Makes the page show what its address says. Every control only changes the address.

import { CLOSED, go, note, state, UNFILTERED, watch } from "./address.js";
import { showDetail } from "./detail.js";
import { byId, element, fill, number, plural, spinner, toast } from "./dom.js";
import { chooseRange, chosenRanges, rangeText } from "./histogram.js";
import { gridLayout, tableLayout, thumbnailSide, tileSize, USUAL_SIZE } from "./layouts.js";
import { showMarks, useMarksOf } from "./marks.js";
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

function show(event) {
  document.documentElement.dataset.theme = state().theme ?? "";
  showChips();
  if (JSON.stringify(request()) !== requestKey) select();
  else if (selection) showRows(event?.type === "popstate");
}

async function select() {
  const [asked, signal] = [request(), newSignal()];
  [requestKey, selection, layoutKey] = [JSON.stringify(asked), null, null];
  byId("query").value = asked.query ?? "";
  showMessage();
  showDetail(null);
  scroller.clear();
  fill(byId("count"), "Loading…");
  byId("mark-all").hidden = true;
  showState(spinner(), element("p", {}, asked.query ? "Running the query…" : "Opening…"));
  try {
    selection = await Selection.make(asked, signal, select);
  } catch (error) {
    if (!isAbort(error)) showFailure(error, asked, signal);
    return;
  }
  const { source, count } = selection;
  if (asked.branch && asked.version === undefined) {
    // Pin the version, since later commits to the branch could renumber the rows.
    note({ version: source.version });
    [selection.request, requestKey] = [request(), JSON.stringify(request())];
  }
  useSource(source);
  useMarksOf(selection);
  const isFiltered =
    asked.query || asked.similar || asked.classes || asked.ranges || asked.only_marked;
  fill(
    byId("count"),
    element("b", {}, number(count)),
    isFiltered ? ` of ${plural(source.rows, "row")}` : count === 1 ? " row" : " rows",
  );
  byId("mark-all").hidden = !isFiltered || !count || asked.only_marked;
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

/** Shows why a selection failed. A query's error goes under its box, and the sidebar stays. */
async function showFailure(error, asked, signal) {
  fill(byId("count"), "");
  if (error.status === 422) {
    showMessage("error", error.message);
    showState(
      element("h2", {}, "The query has a mistake"),
      element("p", {}, "It is explained under the query's box."),
      clearButton(),
    );
    const whole = await Selection.make(
      { ...asked, ...UNFILTERED },
      signal,
      select,
    ).catch(() => null);
    if (!whole) return;
    useSource(whole.source);
    useMarksOf(whole);
    countValues(whole);
    return;
  }
  if (!sourceKey || error.status === 404) fill(byId("source"), "Choose a version");
  const isElsewhere = Object.keys(AS_OPENED).some((key) => asked[key] !== undefined);
  const back = element(
    "button",
    { onclick: () => go({ ...AS_OPENED, ...CLOSED, top: null }) },
    "Back to what was opened",
  );
  const retry = element("button.primary", { onclick: select }, "Try again");
  showState(
    element("h2", {}, "The rows cannot be shown"),
    element("p.error", {}, error.message),
    element("div", {}, retry, isElsewhere && back),
  );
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

function showMessage(kind = "", text = "") {
  const [first, ...rest] = text.split("\n");
  const listed = (line) => element(line.startsWith("  ") ? "code" : "span", {}, line.trim());
  const message = fill(
    byId("message"),
    element("p", {}, first),
    rest.length > 0 && element("div", {}, rest.map(listed)),
  );
  [message.className, message.hidden] = [kind, !text];
  byId("query").setAttribute("aria-invalid", kind === "error");
}

function showChips() {
  const chip = (text, onclick) =>
    element("button.chip", { onclick, title: `Remove ${text}` }, element("span", {}, text), "×");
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
  byId("overlays").hidden = !isGrid || !layers.length;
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

byId("search").onsubmit = (event) => {
  event.preventDefault();
  if (!selection) requestKey = null; // After a failure, retry even the same query.
  go({ ...CLOSED, query: byId("query").value.trim(), top: null });
};
byId("query").oninput = (event) => {
  const isCleared = !event.target.value && !event.inputType; // By the box's clear button.
  if (isCleared) byId("search").requestSubmit();
};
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
byId("size").oninput = ({ target }) => {
  note({ size: target.valueAsNumber === USUAL_SIZE ? null : target.valueAsNumber });
  show();
};
byId("theme").onclick = () => {
  const isDark =
    (state().theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) ===
    "dark";
  note({ theme: isDark ? "light" : "dark" });
  show();
};
addEventListener("keydown", (event) => {
  if (
    event.key !== "/" ||
    event.target.matches("input, textarea") ||
    document.querySelector("dialog[open]")
  )
    return;
  event.preventDefault();
  byId("query").focus();
});

watch(show);
