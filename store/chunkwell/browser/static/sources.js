// The menu of branches, tags, saved views and versions.

import { CLOSED, go, state } from "./address.js";
import { byId, element, failure, fill, plural, spinner } from "./dom.js";
import { call, isAbort, latest } from "./server.js";

export const AS_OPENED = { branch: null, version: null, tag: null, view: null };
const menu = byId("sources");
const newSignal = latest();
let shown = null;

export function showSource(source) {
  const { name, path, label, has_history } = (shown = source);
  fill(byId("name"), name).title = path;
  document.title = `${name} · Chunkwell`;
  fill(byId("source"), label).disabled = !has_history;
  byId("source").title = `${label}. Choose a version, tag, branch or saved view`;
}

function choose(choice) {
  menu.hidePopover();
  go({ ...AS_OPENED, ...CLOSED, top: null, marked: null, similar: null, ...choice });
}

/** Every item that describes the rows is ticked: a tag, and also its branch and version. */
function isChosen(choice) {
  const keys = Object.keys(choice);
  if (!keys.length) return Object.keys(AS_OPENED).every((key) => state()[key] === undefined);
  const { branch, version, view } = shown ?? {};
  const now = view == null ? { branch, version, tag: state().tag } : { view };
  return keys.every((key) => now[key] === choice[key]);
}

function item(choice, label, details, message) {
  return element(
    "button.item",
    { "aria-pressed": `${isChosen(choice)}`, onclick: () => choose(choice) },
    element("span", {}, label),
    element("span.muted", {}, details),
    Boolean(message) && element("span.message", {}, message),
  );
}

async function list() {
  fill(menu, spinner());
  try {
    const { opened, branch, branches, tags, views, versions, problems } = await call(
      "history",
      { branch: state().branch ?? (state().tag && shown?.branch) },
      newSignal(),
    );
    const group = (title, items) =>
      items.length > 0 && element("section", {}, element("h2", {}, title), items);
    const when = (time) =>
      new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
    const input = element("input", {
      type: "number",
      min: 0,
      required: true,
      placeholder: "Another version…",
      "aria-label": "Version",
    });
    const onsubmit = (event) => {
      event.preventDefault();
      choose({ branch, version: input.valueAsNumber });
    };
    fill(
      menu,
      element("section", {}, item({}, "As opened", opened)),
      group(
        "Branches",
        branches.map((name) => item({ branch: name }, name)),
      ),
      group(
        "Tags",
        tags.map((tag) => item({ tag }, tag)),
      ),
      group(
        "Saved views",
        views.map((view) => item({ view }, view)),
      ),
      group(
        `Versions of ${branch}`,
        versions.map(({ version, rows, time, message }) =>
          item(
            { branch, version },
            `Version ${version}`,
            `${plural(rows, "row")} · ${when(time)}`,
            message,
          ),
        ),
      ),
      versions.at(-1)?.version !== 0 && element("form", { onsubmit }, input),
      problems.map((message) => failure({ message })),
    );
  } catch (error) {
    if (!isAbort(error)) fill(menu, item({}, "As opened"), failure(error, list));
  }
}

menu.addEventListener("beforetoggle", (event) => {
  if (event.newState !== "open") return;
  menu.style.setProperty("--left", `${byId("source").getBoundingClientRect().left}px`);
  list();
});
