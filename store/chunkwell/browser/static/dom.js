// Builds elements. Text only ever becomes a text node, so nothing in a dataset can be markup.

export const byId = (id) => document.getElementById(id);

/** `tag` may carry classes, as in "div.tile". `style` sets CSS properties, `data` the dataset. */
export function element(tag, { style = {}, data = {}, ...attributes } = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const made = document.createElement(name);
  made.classList.add(...classes);
  Object.assign(made.dataset, data);
  for (const [key, value] of Object.entries(style)) made.style.setProperty(key, value);
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") made[key] = value;
    else if (value !== false && value != null) made.setAttribute(key, value === true ? "" : value);
  }
  return fill(made, ...children);
}

/** Replaces the children. Lists are flattened, and false and null are left out. */
export function fill(parent, ...children) {
  parent.replaceChildren();
  for (const child of children.flat(2)) if (child !== false && child != null) parent.append(child);
  return parent;
}

export const number = (value) => value.toLocaleString("en-US");
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

// Such as -2.5e-10, 1,024 or the count x12, but not digits in a word or after a leading zero.
const NUMBER = /((?:\bx|-?\b)(?!0\d)\d(?:[\d.]|,(?=\d{3})){0,40}(?:e[+-]?\d+)?\b)/;

/** Splits a text so that an ellipsis hides each number in it wholly or not at all. */
export const wholeNumbers = (text) =>
  text.split(NUMBER).map((part, place) => (place % 2 ? element("span.whole", {}, part) : part));

export const spinner = () =>
  element("span.spinner", { role: "progressbar", "aria-label": "Loading" });

export function failure(error, retry) {
  const again = retry && element("button", { onclick: retry }, "Try again");
  return element("div.failure", { title: error.message }, element("p", {}, error.message), again);
}

let toastTimer;
export function toast(...parts) {
  fill(byId("toast"), parts).togglePopover(true);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").togglePopover(false), 10_000);
}
