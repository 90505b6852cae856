// Scrolls through any number of cells, of which only those near the screen exist.

import { element, fill } from "./dom.js";
import { Pages } from "./pages.js";

// Browsers cannot lay out many more pixels. For taller content, the scroll bar's offset is scaled.
const TALLEST = 8_000_000;
const END_ROOM = 72; // So that the bar of marks covers no row.
const PAINT_TIME = 150; // Milliseconds to let the first screen paint before reading ahead.

export class Scroller {
  #cells = new Map();
  #offset = 0;
  #setScrollTop = 0;
  #readsAhead = false;
  #settling = null;

  constructor(box, onMoved) {
    Object.assign(this, { box, onMoved });
    box.addEventListener("scroll", () => this.#onScroll());
    box.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    addEventListener("keydown", (event) => this.#onKey(event));
    new ResizeObserver(() => this.layout && this.measure()).observe(box);
  }

  /**
   * Shows a layout, scrolled to position `top`. Besides `count`, `pageSize`, `className` and an
   * optional `header`, a layout has these methods:
   * - measure(width) returns [cells across, height of a line].
   * - load(start, count, signal) fetches rows.
   * - cell(position) makes an empty cell.
   * - paint(cell, row, retry) fills it. `row` may be an Error, or undefined while it loads.
   * - onSettled() is called once the first screen has loaded.
   */
  show(layout, top) {
    this.clear();
    this.layout = layout;
    this.pages = new Pages(layout.pageSize, layout.load, () => this.#draw());
    this.sheet = element(`div.sheet.${layout.className}`, { role: "list" });
    this.spacer = element("div.spacer", {}, this.sheet);
    fill(this.box, layout.header, this.spacer);
    this.measure(top);
  }

  clear() {
    this.pages?.want();
    this.#cells.clear();
    clearTimeout(this.#settling);
    [this.#settling, this.#readsAhead] = [null, false];
    this.layout = null;
    fill(this.box);
  }

  /** The first position that is mostly on the screen. */
  get top() {
    return this.layout ? Math.round(this.#offset / this.height) * this.across : 0;
  }

  /** Call it when sizes have changed. Without a `top`, the same rows stay on the screen. */
  measure(top) {
    const [first, across, height] = [this.top, this.across, this.height];
    [this.across, this.height] = this.layout.measure(this.box.clientWidth);
    this.visible = this.box.clientHeight - (this.layout.header?.offsetHeight ?? 0);
    const total = Math.ceil(this.layout.count / this.across) * this.height + END_ROOM;
    this.range = Math.max(total - this.visible, 0);
    this.scale = total > TALLEST ? this.range / (TALLEST - this.visible) : 1;
    this.spacer.style.height = `${Math.min(total, TALLEST)}px`;
    this.sheet.style.setProperty("--across", this.across);
    this.sheet.style.setProperty("--height", `${this.height}px`);
    const isUnmoved = top === undefined && across === this.across && height === this.height;
    this.#scrollTo(
      isUnmoved ? this.#offset : Math.floor((top ?? first) / this.across) * this.height,
    );
  }

  /** Scrolls as little as it takes to have a cell on the screen, and returns that cell. */
  reveal(position) {
    const top = Math.floor(position / this.across) * this.height;
    this.#scrollTo(
      Math.min(Math.max(this.#offset, top + this.height + END_ROOM - this.visible), top),
    );
    return this.#cells.get(position)?.cell;
  }

  #scrollTo(offset) {
    this.#offset = Math.min(Math.max(offset, 0), this.range);
    this.box.scrollTop = this.#offset / this.scale;
    this.#setScrollTop = this.box.scrollTop;
    this.#draw();
    this.onMoved();
  }

  #onScroll() {
    if (!this.layout || this.box.scrollTop === this.#setScrollTop) return;
    this.#setScrollTop = this.box.scrollTop;
    this.#offset = Math.min(Math.max(this.box.scrollTop * this.scale, 0), this.range);
    this.#draw();
    this.onMoved();
  }

  /** Handles the wheel while the scroll bar is scaled, since native scrolling would skip rows. */
  #onWheel(event) {
    if (!this.layout || this.scale === 1 || event.ctrlKey || event.shiftKey) return;
    event.preventDefault();
    const unit = [1, 32, this.visible][event.deltaMode];
    this.box.scrollLeft += event.deltaX * unit;
    this.#scrollTo(this.#offset + event.deltaY * unit);
  }

  #onKey(event) {
    const isTaken =
      event.target.matches("textarea, select, input:not([type=checkbox])") ||
      document.querySelector("dialog[open], #sources:popover-open");
    if (!this.layout || isTaken || event.altKey || event.metaKey) return;
    const { across, layout } = this;
    const screen = across * Math.max(Math.floor(this.visible / this.height), 1);
    const steps = {
      ArrowUp: -across,
      ArrowDown: across,
      PageUp: -screen,
      PageDown: screen,
      Home: -Infinity,
      End: Infinity,
    };
    if (!layout.header) Object.assign(steps, { ArrowLeft: -1, ArrowRight: 1 }); // A table scrolls sideways.
    if (!Object.hasOwn(steps, event.key)) return;
    event.preventDefault();
    const [focused, step] = [event.target.closest("[data-position]"), steps[event.key]];
    const isEntering = !focused && event.key.startsWith("Arrow");
    const position = Number(focused?.dataset.position ?? this.top) + (isEntering ? 0 : step);
    if (event.key.startsWith("Page")) this.#scrollTo(this.#offset + (step / across) * this.height);
    this.reveal(Math.min(Math.max(position, 0), layout.count - 1))?.focus({ preventScroll: true });
  }

  #settle() {
    this.#readsAhead = true;
    this.layout.onSettled();
    this.#draw();
  }

  #draw() {
    const { across, height, layout } = this;
    const at = (offset, round) =>
      Math.min(Math.max(round(offset / height), 0) * across, layout.count);
    const [top, bottom] = [this.#offset, this.#offset + this.visible];
    const [first, end] = [
      at(top - this.visible / 2, Math.floor),
      at(bottom + this.visible / 2, Math.ceil),
    ];
    this.sheet.style.top = `${(first / across) * height - top + this.box.scrollTop}px`;
    for (const [position, { cell }] of this.#cells) {
      if (first <= position && position < end) continue;
      if (cell.contains(document.activeElement)) this.box.focus({ preventScroll: true });
      cell.remove();
      this.#cells.delete(position);
    }
    const shown = [at(top, Math.floor), at(bottom, Math.ceil)];
    const ahead = this.#readsAhead ? [[first, at(bottom + this.visible, Math.ceil)]] : [];
    this.pages.want(shown, ...ahead);
    if (!this.pages.isBusy) this.#settling ??= setTimeout(() => this.#settle(), PAINT_TIME);
    let before = null;
    for (let position = first; position < end; position++) {
      let entry = this.#cells.get(position);
      if (!entry) {
        this.#cells.set(position, (entry = { cell: layout.cell(position), row: null }));
        before ? before.after(entry.cell) : this.sheet.prepend(entry.cell);
      }
      const row = this.pages.at(position);
      if (entry.row !== row) layout.paint(entry.cell, (entry.row = row), () => this.pages.retry());
      before = entry.cell;
    }
  }
}
