// The page's state lives in the address's fragment, which is never sent to the server.

const TEXTS = ["branch", "tag", "view", "query", "layout", "picture", "theme", "column"];
const NUMBERS = ["version", "size", "top", "row", "step"];
const isText = (value) => typeof value === "string";
const isTexts = (value) => Array.isArray(value) && value.every(isText);
const isMapOf = (isItem) => (value) =>
  value instanceof Object && !Array.isArray(value) && Object.values(value).every(isItem);
const STRUCTURES = {
  classes: isMapOf(isText),
  ranges: isMapOf(isTexts),
  similar: (value) => isText(value?.column) && Number.isSafeInteger(value.row),
  hidden: isTexts,
  captions: isTexts,
  at: (value) => Array.isArray(value) && value.every(Number.isSafeInteger),
  depth: Number.isSafeInteger,
  marked: (value) => value === true,
  names: (value) => value === false,
  alpha: (value) => value === false,
};
/** The changes that close the open row. */
export const CLOSED = { row: null, column: null, depth: null, step: null, at: null };
/** The changes that show all rows. */
export const UNFILTERED = { query: null, similar: null, marked: null, classes: null, ranges: null };

let listener = () => {};
const { theme, size } = state();
let preferences = { ...(theme && { theme }), ...(size && { size }) };

/** Parses the page's state from the address. Absent or malformed keys are undefined. */
export function state() {
  const found = {};
  for (const [key, text] of new URLSearchParams(location.hash.slice(1))) {
    if (TEXTS.includes(key)) found[key] = text;
    else if (NUMBERS.includes(key) && /^\d{1,15}$/.test(text)) found[key] = Number(text);
    else if (Object.hasOwn(STRUCTURES, key)) {
      try {
        if (STRUCTURES[key](JSON.parse(text))) found[key] = JSON.parse(text);
      } catch {} // Ignore invalid JSON, since the address may have been typed by hand.
    }
  }
  return found;
}

function fragment(changes) {
  const pairs = Object.entries({ ...state(), ...changes })
    .filter(([, value]) => value != null && value !== "")
    .map(([key, value]) => [key, isText(value) ? value : JSON.stringify(value)])
    .filter(
      ([key, text]) => !(key in STRUCTURES && key !== "captions" && ["[]", "{}"].includes(text)),
    );
  return pairs.length ? `#${new URLSearchParams(pairs)}` : "";
}

const address = (changes) => location.pathname + location.search + fragment(changes);

/** Applies changes as a history entry that Back undoes, and redraws. Null removes a key. */
export function go(changes) {
  if (fragment(changes) !== location.hash) history.pushState(null, "", address(changes));
  listener();
}

/** Updates the address to match what the page already shows, without a history entry. */
export function note(changes) {
  if (fragment(changes) !== location.hash) history.replaceState(null, "", address(changes));
}

/** Changes how the page looks, and redraws. Back does not undo it. */
export function prefer(changes) {
  preferences = { ...preferences, ...changes };
  note(changes);
  listener();
}

export function watch(show) {
  listener = show;
  addEventListener("popstate", (event) => {
    note(preferences);
    show(event);
  });
  show();
}
