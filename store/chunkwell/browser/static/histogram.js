// The histogram of a column of numbers. A click on a bar keeps only the rows of its range.

import { CLOSED, go, state } from "./address.js";
import { element, fill, number, plural } from "./dom.js";
import { Section } from "./section.js";

export const chosenRanges = () => new Map(Object.entries(state().ranges ?? {}));
export const rangeText = (column, [low, high]) => `${low} ≤ ${column} < ${high}`;

/** Filters the rows by a range of a column. Null edges remove the column's filter. */
export function chooseRange(column, edges) {
  const chosen = chosenRanges();
  edges === null ? chosen.delete(column) : chosen.set(column, edges);
  go({ ...CLOSED, ranges: Object.fromEntries(chosen), top: null });
}

export class Histogram extends Section {
  constructor(column, isOpen) {
    super(column, isOpen, "histogram", "div.histogram");
  }

  show() {
    const { edges, counts, others, has_single_values } = this.found;
    const [chosen, most] = [chosenRanges().get(this.column), Math.max(1, ...counts)];
    const bar = (count, place) => {
      const own = edges.slice(place, place + 2);
      const isChosen = `${own}` === `${chosen}`;
      const text = has_single_values ? `${this.column} = ${own[0]}` : rangeText(this.column, own);
      const label = `${text}: ${plural(count, "row")}`;
      return element("button", {
        "aria-pressed": `${isChosen}`,
        "aria-label": label,
        title: label,
        disabled: !count && !isChosen,
        style: { "--share": `${count && Math.max(4, (100 * count) / most)}%` },
        onclick: () => chooseRange(this.column, isChosen ? null : own),
      });
    };
    const ends = [edges[0], edges.at(has_single_values ? -2 : -1)];
    fill(
      this.body,
      counts.length > 0 && [
        element("div.bars", {}, counts.map(bar)),
        element(
          "div.ends.muted",
          {},
          ends.map((end) => element("span", {}, end)),
        ),
      ],
      others > 0 && element("p.muted", {}, `${number(others)} missing or not finite`),
    );
  }
}
