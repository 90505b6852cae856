// Loads the pages of rows that are on or near the screen, and drops the requests for any others.

import { isAbort } from "./server.js";

const AT_ONCE = 4; // A browser opens six connections to a server, and other calls need some.
const KEPT = 48;

const hasFailed = (page) => page instanceof Error || page.some((row) => row.has_failed);

export class Pages {
  #loaded = new Map(); // Each page is a list of rows or an Error. Least recently used first.
  #loading = new Map();
  #wanted = [];

  constructor(size, load, onLoaded) {
    Object.assign(this, { size, load, onLoaded });
  }

  get isBusy() {
    return this.#loading.size > 0;
  }

  /** Returns the row at a position, an Error, or undefined while it loads. */
  at(position) {
    const page = this.#loaded.get(Math.floor(position / this.size));
    return page instanceof Error ? page : page?.[position % this.size];
  }

  /** Loads the [first, end) `ranges` of positions, most urgent first, and cancels other loads. */
  want(...ranges) {
    const numbers = new Set();
    for (const [first, end] of ranges) {
      for (let page = Math.floor(first / this.size); page * this.size < end; page++)
        numbers.add(page);
    }
    this.#wanted = [...numbers];
    for (const [page, controller] of this.#loading) {
      if (!numbers.has(page) && this.#loading.delete(page)) controller.abort();
    }
    for (const page of numbers) {
      const found = this.#loaded.get(page);
      if (this.#loaded.delete(page)) this.#loaded.set(page, found);
    }
    for (const [page, found] of this.#loaded) {
      const isSpare = this.#loaded.size > KEPT || hasFailed(found);
      if (isSpare && !numbers.has(page)) this.#loaded.delete(page);
    }
    this.#start();
  }

  retry() {
    for (const [page, found] of this.#loaded) if (hasFailed(found)) this.#loaded.delete(page);
    this.onLoaded();
  }

  #start() {
    const lacking = this.#wanted.filter(
      (page) => !this.#loaded.has(page) && !this.#loading.has(page),
    );
    for (const page of lacking.slice(0, AT_ONCE - this.#loading.size)) this.#fetch(page);
  }

  async #fetch(page) {
    const controller = new AbortController();
    this.#loading.set(page, controller);
    const found = await this.load(page * this.size, this.size, controller.signal).catch(
      (error) => error,
    );
    if (controller.signal.aborted || isAbort(found)) return;
    this.#loading.delete(page);
    this.#loaded.set(page, found);
    this.onLoaded();
  }
}
