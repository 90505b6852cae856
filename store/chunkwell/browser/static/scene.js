// Draws a picture under its layers, and keeps the switches that hide them.

import { go, state } from "./address.js";
import { element, fill } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";
const SMALL_SIDE = 160;
let [hidden, areNamesShown] = [[], true];

/** On a thumbnail, a name that would cover the same name is drawn once. */
export function sceneElement(scene, palette, isThumbnail = false) {
  const [left, top, width, height] = scene.window;
  const layers = scene.layers.map((layer, place) => {
    const isFurther = scene.layers.slice(0, place).some((other) => other.boxes?.length);
    const made = layer.mask
      ? element("img.mask", { src: layer.mask, alt: "" })
      : shapes(layer, scene, palette);
    made.classList.toggle("further", isFurther);
    made.dataset.layer = layer.column;
    return made;
  });
  const overlap = ([name, , x, y], [other, , x1, y1]) =>
    name === other && Math.abs(x - x1) < width / 5 && Math.abs(y - y1) < height / 10;
  const apart = [];
  for (const one of scene.names)
    if (!isThumbnail || !apart.some((other) => overlap(one, other))) apart.push(one);
  const names = apart
    .filter(([, , x, y]) => x < left + width && y < top + height)
    .map(([name, colour, x, y]) => {
      const [across, down] = [Math.max(x - left, 0) / width, Math.max(y - top, 0) / height];
      const style = {
        "--x": `${100 * across}cqw`,
        "--y": `${100 * down}%`,
        background: palette[colour],
      };
      return element("span", { style }, name);
    });
  const made = element(
    "div.scene",
    { style: { "--ratio": width / height } },
    element("img.picture", { src: scene.picture, alt: "", draggable: "false" }),
    layers,
    element("div.names", {}, names),
  );
  made.classList.toggle("small", Math.max(...scene.size) <= SMALL_SIDE);
  hideLayers(made);
  return made;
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
  };
  for (const [, colour, x0, y0, x1, y1] of boxes)
    add("box", `M${x0} ${y0}H${x1}V${y1}H${x0}Z`, palette[colour]);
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
  for (const names of root.querySelectorAll(".scene .names")) names.hidden = !areNamesShown;
}

/** Makes a switch for each layer, and one for class names, in each place that has switches. */
export function makeSwitches({ layers, columns }) {
  const toggle = (label, data, changes) =>
    element(
      "label.switch",
      { title: label },
      element("input", {
        type: "checkbox",
        role: "switch",
        data,
        onchange: (event) => go(changes(event.target.checked)),
      }),
      element("span", {}, label),
    );
  const others = (name) => hidden.filter((other) => other !== name);
  const hasNames = layers.length > 0 && columns.some((one) => one.names_objects);
  for (const place of document.querySelectorAll(".switches")) {
    fill(
      place,
      layers.map((name) =>
        toggle(name, { column: name }, (isOn) => ({
          hidden: [...others(name), ...(isOn ? [] : [name])],
        })),
      ),
      hasNames && toggle("class names", {}, (isOn) => ({ names: isOn ? null : false })),
    );
  }
}

export function showSwitches() {
  [hidden, areNamesShown] = [state().hidden ?? [], state().names ?? true];
  for (const input of document.querySelectorAll(".switch input")) {
    input.checked =
      "column" in input.dataset ? !hidden.includes(input.dataset.column) : areNamesShown;
  }
  hideLayers(document);
}
