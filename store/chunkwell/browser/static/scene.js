// Draws a picture under its layers, and manages the switches that hide them.

import { go, state } from "./address.js";
import { byId, element, fill } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";
const SMALL_SIDE = 160;
let [hidden, areNamesShown] = [[], true];
let dashed = []; // Every column of boxes except the first is drawn dashed.
let picked = {}; // The box that is pointed at. Its scene may be drawn only later.

export function sceneElement(scene, palette) {
  const layers = scene.layers.map((layer) => {
    const made = layer.mask
      ? element("img.mask", { src: layer.mask, alt: "" })
      : shapes(layer, scene, palette);
    made.classList.toggle("dashed", dashed.includes(layer.column));
    made.dataset.layer = layer.column;
    return made;
  });
  const made = element(
    "div.scene",
    { style: { "--ratio": scene.window[2] / scene.window[3] } },
    element("img.picture", { src: scene.picture, alt: "", draggable: "false" }),
    layers,
    scene.names.map((names) => nameTags(names, scene, palette)),
  );
  made.classList.toggle("small", Math.max(...scene.size) <= SMALL_SIDE);
  if (scene.alpha) {
    made.classList.add("clear");
    made.style.setProperty("--alpha", `url("${scene.alpha}")`);
    document.body.classList.add("has-alpha"); // Which brings out its switch.
  }
  hideLayers(made);
  if (scene.names.length) resizes.observe(made);
  return made;
}

function nameTags({ layers, tags }, scene, palette) {
  const [left, top, width, height] = scene.window;
  const spans = tags.map(([name, colour, x, y]) => {
    const [across, down] = [Math.max(x - left, 0) / width, Math.max(y - top, 0) / height];
    const style = {
      "--x": `${100 * across}cqw`,
      "--y": `${100 * down}%`,
      "--colour": palette[colour],
    };
    return element("span", { style }, name);
  });
  const tag = dashed.includes(layers[0]) ? "div.names.dashed" : "div.names";
  return Object.assign(element(tag, {}, spans), { layers, isAlone: scene.names.length === 1 });
}

/** Hides each name that would cover an earlier one. All are measured first, in one layout. */
function partNames(scenes) {
  const measured = scenes.map((scene) =>
    [...scene.querySelectorAll(".names:not([hidden]) span")].map((span) => [
      span,
      span.getBoundingClientRect(),
    ]),
  );
  const overlap = (a, b) =>
    a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  for (const names of measured) {
    const shown = [];
    for (const [span, own] of names) {
      const isCovering = shown.some((other) => overlap(own, other));
      if (!span.classList.toggle("covering", isCovering)) shown.push(own);
    }
  }
}

const placed = new WeakSet(); // A scene may be built some time before it is put in the page.
const resizes = new ResizeObserver((entries) => {
  const scenes = entries.map(({ target }) => target);
  for (const scene of scenes) {
    if (scene.isConnected) placed.add(scene);
    else if (placed.has(scene)) resizes.unobserve(scene);
  }
  partNames(scenes);
});

/** Highlights one box in the open row's picture and in its column's list. Null clears it. */
export function highlight(column, place) {
  picked = { column, place };
  showPicked(byId("detail"));
}

export function showPicked(root) {
  for (const one of root.querySelectorAll("[data-object]")) {
    const { layer, column = layer } = one.closest("[data-layer], [data-column]").dataset;
    one.classList.toggle("picked", column === picked.column && one.dataset.object === picked.place);
  }
}

function shapes({ boxes = [], points = [] }, scene, palette) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", scene.window.join(" "));
  svg.setAttribute("preserveAspectRatio", "none");
  const add = (kind, d, colour) => {
    const path = svg.appendChild(document.createElementNS(SVG, "path"));
    path.setAttribute("class", kind);
    path.setAttribute("d", d);
    if (colour) path.style.stroke = colour;
    return path;
  };
  const area = ([, , x0, y0, x1, y1]) => (x1 - x0) * (y1 - y0);
  // Small boxes are drawn last, on top, so that the pointer can reach them.
  for (const [place, colour, x0, y0, x1, y1] of boxes.toSorted((a, b) => area(b) - area(a))) {
    add("box", `M${x0} ${y0}H${x1}V${y1}H${x0}Z`, palette[colour]).dataset.object = place;
  }
  const dots = (some) => some.map(([, , x, y]) => `M${x} ${y}h0`).join("");
  if (points.length) add("rim", dots(points));
  for (const colour of new Set(points.map((point) => point[1]))) {
    add("point", dots(points.filter((point) => point[1] === colour)), palette[colour]);
  }
  return svg;
}

function hideLayers(root) {
  for (const layer of root.querySelectorAll(".scene [data-layer]")) {
    layer.toggleAttribute("hidden", hidden.includes(layer.dataset.layer));
  }
  // If there are several sets of names, hide a set along with its layers. Otherwise its names
  // would seem to belong to another layer.
  for (const names of root.querySelectorAll(".scene .names")) {
    const isStray = !names.isAlone && names.layers.every((layer) => hidden.includes(layer));
    names.hidden = !areNamesShown || isStray;
  }
}

/** Fills each `.switches` element with switches for the layers, class names and transparency. */
export function makeSwitches({ layers, columns }) {
  const boxes = columns.filter((one) => one.is_boxes).map(({ name }) => name);
  dashed = boxes.slice(1);
  const toggle = (label, data, changes) =>
    element(
      "label.switch",
      { title: label, data: { flag: data.flag ?? "" } },
      element("input", {
        type: "checkbox",
        role: "switch",
        data,
        onchange: (event) => go(changes(event.target.checked)),
      }),
      element("span", {}, label),
      dashed.length > 0 &&
        boxes.includes(data.column) &&
        element(dashed.includes(label) ? "i.dashed" : "i"),
    );
  const others = (name) => hidden.filter((other) => other !== name);
  const flag = (label, key) => toggle(label, { flag: key }, (isOn) => ({ [key]: isOn && null }));
  const hasNames = layers.length > 0 && columns.some((one) => one.names_objects);
  for (const place of document.querySelectorAll(".switches")) {
    fill(
      place,
      layers.map((name) =>
        toggle(name, { column: name }, (isOn) => ({
          hidden: [...others(name), ...(isOn ? [] : [name])],
        })),
      ),
      hasNames && flag("class names", "names"),
      flag("transparency", "alpha"),
    );
  }
}

export function showSwitches() {
  const before = JSON.stringify([hidden, areNamesShown]);
  [hidden, areNamesShown] = [state().hidden ?? [], state().names ?? true];
  for (const input of document.querySelectorAll(".switch input")) {
    const { column, flag } = input.dataset;
    input.checked = flag ? (state()[flag] ?? true) : !hidden.includes(column);
  }
  document.body.classList.toggle("opaque", state().alpha === false);
  if (JSON.stringify([hidden, areNamesShown]) === before) return;
  hideLayers(document);
  partNames([...document.querySelectorAll(".scene")]);
}
