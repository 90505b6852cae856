// One column's value in an open row: facts, and text, numbers, a table or a JSON tree in pages.

import { element, failure, fill, plural } from "./dom.js";
import { showPicked } from "./scene.js";
import { isAbort } from "./server.js";

const OPEN_CHILDREN = 8;

/** Builds the elements for one value. `load(call, values)` fetches another page of it. */
export function valueParts({ error, facts = [], text, listing, tree, is_none }, load, retry) {
  if (error) return failure({ message: error }, retry);
  if (is_none) return element("p.muted", {}, "None");
  const pairs = facts.map(([name, fact]) => [element("dt", {}, name), element("dd", {}, fact)]);
  return [
    text !== undefined && element("p.text", {}, text),
    facts.length > 0 && element("dl", {}, pairs),
    listing && listingParts(listing, (start) => load("listing", { start })),
    tree && element("div.tree", {}, branch(null, tree, [], load)),
  ];
}

/**
 * Gives `add` the content of a value's first page, and of each that the user then asks for.
 * Returns the element that offers the rest. Its `next()` resolves to whether it added a page.
 */
function pager(first, load, add) {
  const rest = element("div.rest");
  let [stop, loading] = [0, null];
  const take = (page) => {
    add(page.content);
    stop = page.stop;
    const left = first.count - stop;
    const label = plural(left, `more ${first.noun}`);
    fill(rest, left > 0 && element("button.quiet", { onclick: next }, label));
  };
  const fetchNext = async () => {
    fill(rest, element("span.muted", {}, "Loading…"));
    try {
      take(await load(stop));
      return true;
    } catch (error) {
      if (!isAbort(error)) fill(rest, failure(error, next));
      return false;
    } finally {
      loading = null;
    }
  };
  const next = () => stop < first.count && (loading ??= fetchNext());
  take(first);
  return Object.assign(rest, { next });
}

function listingParts(page, load) {
  if (page.form !== "table") {
    const text = element(page.form === "code" ? "pre" : "p.text");
    return [text, pager(page, load, (more) => text.append(more))];
  }
  const line = (cells, tag, data = {}) =>
    element(
      "tr",
      { data },
      cells.map((cell) => element(tag, {}, cell)),
    );
  const table = element("table", {}, line(page.head, "th"));
  const add = (lines) => {
    for (const cells of lines)
      table.append(line(cells, "td", page.has_objects ? { object: cells[0] } : {}));
  };
  return [element("div.records", {}, table), pager(page, load, add)];
}

/** Scrolls to a box's line in its column's `section`, loading the pages up to it. */
export async function revealObject(section, place) {
  const find = () => section.querySelector(`[data-object="${place}"]`);
  if (!section.querySelector("[data-object]")) return;
  while (!find()) if (!(await section.querySelector(".rest").next())) return;
  showPicked(section);
  section.querySelector(".picked")?.scrollIntoView({ block: "nearest" });
}

function branch(key, node, path, load) {
  const label = key !== null && element("span.key", {}, `${key}: `);
  const loadFrom = (start) => load("tree", { path, start });
  if (!Array.isArray(node.content)) {
    const text = element(`span.${node.form}`);
    const rest = pager(node, loadFrom, (more) => text.append(more));
    return element("div", {}, label, text, rest);
  }
  const [opening, closing] = node.form === "object" ? "{}" : "[]";
  if (!node.count) return element("div", {}, label, opening + closing);

  const children = element("div.children");
  const rest = pager(node, loadFrom, (more) => {
    for (const [name, child] of more)
      children.append(branch(name, child, [...path, children.childElementCount], load));
  });
  const size = element("span.muted", {}, opening + plural(node.count, node.noun) + closing);
  const open = !path.length || (node.stop === node.count && node.count <= OPEN_CHILDREN);
  const made = element("details", { open }, element("summary", {}, label, size), children, rest);
  if (!node.stop) made.addEventListener("toggle", rest.next, { once: true });
  return made;
}
