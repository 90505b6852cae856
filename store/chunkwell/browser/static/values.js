// One column's value in an open row: facts, text, records, or JSON as a tree.

import { element, failure, fill, number, plural } from "./dom.js";
import { isAbort } from "./server.js";

const OPEN_CHILDREN = 8;

/** Builds the elements for one value. `loadTree(path, start)` fetches more of a JSON value. */
export function valueParts(
  { error, facts = [], text, code, table, tree, is_none, lists_objects },
  loadTree,
) {
  if (error) return failure({ message: error });
  if (is_none) return element("p.muted", {}, "None");
  const line = (cells, tag) =>
    element(
      "tr",
      { data: lists_objects && tag === "td" ? { object: cells[0] } : {} },
      cells.map((cell) => element(tag, {}, cell)),
    );
  return [
    text !== undefined && element("p.text", {}, text),
    facts.length > 0 &&
      element(
        "dl",
        {},
        facts.map(([name, fact]) => [element("dt", {}, name), element("dd", {}, fact)]),
      ),
    code !== undefined && element("pre", {}, code),
    table &&
      element(
        "div.records",
        {},
        element(
          "table",
          {},
          table.map((cells, place) => line(cells, place ? "td" : "th")),
        ),
      ),
    tree && element("div.tree", {}, branch(null, tree, [], loadTree)),
  ];
}

function branch(key, node, path, loadTree) {
  const label = key !== null && element("span.key", {}, `${key}: `);
  if (!node.children) return element("div", {}, label, element(`span.${node.type}`, {}, node.text));
  const isObject = node.type === "object";
  if (!node.count) return element("div", {}, label, isObject ? "{}" : "[]");

  const [children, rest] = [element("div.children"), element("div.children")];
  const add = (more) => {
    for (const [name, child] of more)
      children.append(branch(name, child, [...path, children.childElementCount], loadTree));
    const left = node.count - children.childElementCount;
    fill(rest, left > 0 && element("button.quiet", { onclick: load }, `${number(left)} more`));
  };
  const load = async () => {
    fill(rest, element("span.muted", {}, "Loading…"));
    try {
      add((await loadTree(path, children.childElementCount)).children);
    } catch (error) {
      if (!isAbort(error)) fill(rest, failure(error, load));
    }
  };
  const size = element(
    "span.muted",
    {},
    isObject ? `{${plural(node.count, "key")}}` : `[${plural(node.count, "item")}]`,
  );
  const isOpen =
    !path.length || (node.children.length === node.count && node.count <= OPEN_CHILDREN);
  const made = element(
    "details",
    { open: isOpen },
    element("summary", {}, label, size),
    children,
    rest,
  );
  add(node.children);
  if (!node.children.length) made.addEventListener("toggle", load, { once: true });
  return made;
}
