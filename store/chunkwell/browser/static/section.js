// A part of the sidebar that counts one column's values, and does so only while it is open.

import { element, failure, fill, spinner } from "./dom.js";
import { isAbort } from "./server.js";

/** A subclass has `show()`, which draws the server's answer, `this.found`, into `this.body`. */
export class Section {
  constructor(column, isOpen, call, bodyTag) {
    Object.assign(this, { column, call, body: element(bodyTag, {}, spinner()) });
    this.problems = element("div.problems");
    const heading = element(
      "summary",
      { title: column },
      element("h2", {}, column),
      element("span.muted", {}, "rows"),
    );
    this.root = element(
      "details",
      { open: isOpen, data: { column }, ontoggle: () => this.#load() },
      heading,
      this.body,
      this.problems,
    );
  }

  use(selection, signal, ready) {
    Object.assign(this, { selection, signal, ready, isStale: true });
    this.#load();
  }

  async #load() {
    if (!this.root.open || !this.isStale) return;
    const { selection, signal } = this;
    this.isStale = false;
    this.body.setAttribute("aria-busy", true);
    try {
      await this.ready;
      const column = selection.placeOf(this.column);
      this.found = await selection.call(this.call, { column }, signal);
      this.show();
      const retry = () => this.use(selection, signal);
      fill(
        this.problems,
        this.found.problems.map((message) => failure({ message }, retry)),
      );
    } catch (error) {
      if (isAbort(error)) return;
      fill(this.problems);
      fill(
        this.body,
        failure(error, () => this.use(selection, signal)),
      );
    }
    this.body.removeAttribute("aria-busy");
  }
}
