// The classes with their counts, the histograms, and the list of columns.

import { CLOSED, go, state } from "./address.js";
import { byId, element, fill, number, plural } from "./dom.js";
import { Histogram } from "./histogram.js";
import { Section } from "./section.js";
import { latest } from "./server.js";

const FIRST_CLASSES = 12;
const MORE_CLASSES = 200;
const MOST_CAPTIONS = 8;
const OPEN_COLUMNS = 4;
const LISTED_COLUMNS = 300;
const newSignal = latest();
let sections = [];

export const chosenClasses = () => new Map(Object.entries(state().classes ?? {}));

/** Filters the rows by a class of a column. A null name removes the column's filter. */
export function chooseClass(column, name) {
  const chosen = chosenClasses();
  name === null ? chosen.delete(column) : chosen.set(column, name);
  go({ ...CLOSED, classes: Object.fromEntries(chosen), top: null });
}

/** The columns whose values are shown under each picture. */
export function captionColumns({ columns, captions }) {
  const chosen = (state().captions ?? captions).slice(0, MOST_CAPTIONS);
  return chosen.filter((name) => columns.some((one) => one.name === name));
}

function toggleCaption(name, source) {
  const shown = captionColumns(source);
  go({
    captions: shown.includes(name)
      ? shown.filter((one) => one !== name)
      : [name, ...shown].slice(0, MOST_CAPTIONS),
  });
}

/** Highlights the columns used as captions. `names` is null for the table, which has none. */
export function showCaptions(names) {
  for (const button of byId("columns").querySelectorAll("button")) {
    button.setAttribute("aria-pressed", Boolean(names?.includes(button.dataset.name)));
    button.disabled = !names;
  }
}

export function makeSidebar(source) {
  const { columns } = source;
  const labelled = columns.filter((one) => one.has_classes);
  const measured = columns.filter((one) => one.has_histogram).slice(0, LISTED_COLUMNS);
  sections = [
    ...labelled.map(({ name }, place) => new ClassList(name, place < OPEN_COLUMNS)),
    ...measured.map(({ name }, place) => new Histogram(name, place < OPEN_COLUMNS)),
  ];
  fill(
    byId("classes"),
    sections.map(({ root }) => root),
  );
  const more = columns.length - LISTED_COLUMNS;
  const lines = columns.slice(0, LISTED_COLUMNS).map(({ name, kind }) => [
    element(
      "dt",
      { title: name },
      element(
        "button",
        {
          data: { name },
          title: `Show ${name} under the pictures`,
          onclick: () => toggleCaption(name, source),
        },
        name,
      ),
    ),
    element("dd", { title: kind }, kind.split("(")[0]),
  ]);
  fill(
    byId("columns").querySelector("dl"),
    lines,
    more > 0 && element("dt.muted", {}, `and ${number(more)} more`),
  );
  byId("columns").hidden = false;
}

/** Counting reads whole columns, so it starts only once the rows on the screen are `ready`. */
export function countValues(selection, ready) {
  const signal = newSignal();
  for (const section of sections) section.use(selection, signal, ready);
}

class ClassList extends Section {
  #limit = FIRST_CLASSES;

  constructor(column, isOpen) {
    super(column, isOpen, "classes", "div.class-list");
    const attributes = {
      type: "search",
      placeholder: "Find a class",
      "aria-label": `Find a class of ${column}`,
      hidden: true,
    };
    this.search = element("input", { ...attributes, oninput: () => this.show() });
    this.body.before(this.search);
  }

  show() {
    const { classes } = this.found;
    this.search.hidden = classes.length <= FIRST_CLASSES;
    const [chosen, wanted] = [
      chosenClasses().get(this.column),
      this.search.value.trim().toLowerCase(),
    ];
    const found = classes.filter(([name]) => name.toLowerCase().includes(wanted));
    const shown = found.filter(([name], place) => place < this.#limit || name === chosen);
    const most = classes[0]?.[2] || 1;
    const line = ([name, colour, rows, count]) =>
      element(
        `button.class${rows ? "" : ".muted"}`,
        {
          "aria-pressed": `${name === chosen}`,
          title: `${name}: ${plural(rows, "row")}${count === rows ? "" : `, ${plural(count, "object")}`}`,
          style: { "--share": `${(100 * rows) / most}%` },
          onclick: () => chooseClass(this.column, name === chosen ? null : name),
        },
        element("i.dot", { style: { background: this.selection.palette[colour] } }),
        element("span", {}, name),
        element("b", {}, number(rows)),
      );
    const showMore = () => {
      this.#limit += MORE_CLASSES;
      this.show();
    };
    const more = found.length - shown.length;
    fill(
      this.body,
      shown.map(line),
      more > 0 && element("button.quiet", { onclick: showMore }, `${number(more)} more`),
      !found.length && element("p.muted", {}, "No such class"),
    );
  }
}
