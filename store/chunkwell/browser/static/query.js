// The query's box, and the message under it.

import { byId, element, fill } from "./dom.js";

const MOST_LINES = 8;
const box = byId("query");
let lastRun = "";

/** Puts a query that is run in the box. Text that was typed stays until the query changes. */
export function showQuery(query = "") {
  if (query !== lastRun) box.value = lastRun = query;
  fitBox();
}

export function onQuery(run) {
  byId("search").onsubmit = (event) => {
    event.preventDefault();
    run(box.value.trim());
  };
}

export function showMessage(kind = "", text = "") {
  const [first, ...rest] = text.split("\n");
  const listed = (line) => element(line.startsWith("  ") ? "code" : "span", {}, line.trim());
  const message = fill(
    byId("message"),
    element("p", {}, first),
    rest.length > 0 && element("div", {}, rest.map(listed)),
  );
  [message.className, message.hidden] = [kind, !text];
  box.setAttribute("aria-invalid", kind === "error");
}

function fitBox() {
  box.rows = Math.min(box.value.split("\n").length, MOST_LINES);
  const isDraft = box.classList.toggle("draft", box.value.trim() !== lastRun);
  box.title = isDraft ? "Not run yet. Enter runs it, and Shift-Enter begins a line" : "";
}

box.oninput = fitBox;
box.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  box.form.requestSubmit();
};
byId("clear-query").onclick = () => {
  box.value = "";
  box.form.requestSubmit();
};
addEventListener("keydown", (event) => {
  const isTaken = event.target.matches("input, textarea") || document.querySelector("dialog[open]");
  if (event.key !== "/" || isTaken) return;
  event.preventDefault();
  box.focus();
});
