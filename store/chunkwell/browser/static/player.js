// Shows one sample's pictures, and steps or plays through its frames, slices or time.

import { note } from "./address.js";
import { element, failure, fill, number, spinner } from "./dom.js";
import { sceneElement } from "./scene.js";
import { isAbort } from "./server.js";

const BATCH = 12;
const STEPS = [100, 1e3, 5e3, 1e4, 2e4, 5e4, 1e5, 1e6]; // In microseconds.
const MOST_EVENT_FRAMES_A_SECOND = 50;

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const duration = (us) =>
  us >= 1e6 ? `${+(us / 1e6).toFixed(3)} s` : `${+(us / 1e3).toFixed(1)} ms`;

export class Player {
  #run = 0; // Incremented by each seek, play and pause, which cancels the previous one.
  #isSeeking = false;

  /** `sample` has the row and the column's index. `start` is the address's state. */
  constructor(selection, sample, { role, levels }, start, signal) {
    Object.assign(this, {
      selection,
      sample,
      role,
      levels,
      signal,
      at: start.at,
      depth: start.depth,
      step: start.step,
    });
    this.screen = element("div.screen", {}, spinner());
    this.notes = element("p.notes");
    this.controls = element("div.controls");
    this.parts = [this.screen, this.notes, this.controls];
    this.screen.onclick = (event) => this.#zoom(event);
    signal.addEventListener("abort", () => this.#run++);
  }

  /** Events play at once, unless the address names a moment. */
  async start() {
    const hasMoment = this.at !== undefined;
    await this.#rebuild();
    const isCalm = matchMedia("(prefers-reduced-motion: reduce)").matches;
    if (this.role === "events" && !hasMoment && this.step !== 0 && !isCalm) this.toggle();
  }

  #fetch(at, count) {
    const { sample, depth, step, levels } = this;
    return this.selection.call(
      "frames",
      { ...sample, at, count, depth, step, levels },
      this.signal,
    );
  }

  async #guarded(work) {
    try {
      await work(++this.#run);
    } catch (error) {
      this.#setPlaying(false);
      if (!isAbort(error))
        fill(
          this.screen,
          failure(error, () => this.#rebuild()),
        );
    }
  }

  #rebuild() {
    this.#setPlaying(false);
    return this.#guarded(async (run) => {
      const found = await this.#fetch(this.at, 1);
      if (run !== this.#run) return;
      [this.layout, this.at] = [found, found.at];
      this.#makeControls();
      await this.#draw(found.scenes[0], run);
    });
  }

  /** While a slider is dragged, only one request is in flight, for its newest value. */
  async #seek() {
    this.#setPlaying(false);
    this.#showPlace();
    if (this.#isSeeking) return;
    this.#isSeeking = true;
    await this.#guarded(async (run) => {
      for (let shown; shown !== this.at && run === this.#run;) {
        await this.#draw((await this.#fetch((shown = this.at), 1)).scenes[0], run);
      }
      if (run === this.#run) this.#record();
    });
    this.#isSeeking = false;
  }

  #record() {
    note({ at: this.at, depth: this.depth, step: this.step });
  }

  async toggle() {
    if (this.isPlaying) {
      this.#run++;
      this.#setPlaying(false);
      return this.#record();
    }
    if (this.layout?.duration && !this.step) {
      this.step =
        STEPS.slice(0, -1).findLast((step) => step <= Math.min(this.layout.duration / 25, 5e4)) ??
        STEPS[0];
      await this.#rebuild();
    }
    if (this.layout?.depth == null || this.signal.aborted) return;
    this.#setPlaying(true);
    this.#guarded((run) => this.#play(run));
  }

  async #play(run) {
    const { depth, sliders, rate } = this.layout;
    const length = sliders.find(([axis]) => axis === depth)[2] + 1;
    const interval = this.step
      ? Math.max(
          this.step / 1000,
          this.layout.duration < 1e6 ? 60 : 1000 / MOST_EVENT_FRAMES_A_SECOND,
        )
      : 1000 / rate;
    const fetchFrom = (index) => {
      const pending = this.#fetch(this.at.with(depth, index % length), BATCH);
      pending.catch(() => {}); // It is awaited later, or not at all.
      return pending;
    };
    let [next, due] = [fetchFrom(this.at[depth] + 1), performance.now()];
    while (run === this.#run) {
      const { at, scenes } = await next;
      next = fetchFrom(at[depth] + scenes.length);
      for (const [offset, scene] of scenes.entries()) {
        due = Math.max(due + interval, performance.now());
        await pause(due - performance.now());
        if (!(await this.#draw(scene, run))) return;
        this.at = at.with(depth, at[depth] + offset);
        this.#showPlace();
      }
    }
  }

  /** Shows a scene once it is decoded, to avoid flicker. Returns false if `run` was cancelled. */
  async #draw(scene, run) {
    const made = sceneElement(scene, this.selection.palette);
    await Promise.allSettled([...made.querySelectorAll("img")].map((image) => image.decode()));
    if (run !== this.#run) return false;
    const shown = this.screen.querySelector(".scene");
    shown ? shown.replaceWith(made) : fill(this.screen, made);
    this.width = scene.size[0];
    fill(this.notes, scene.notes.join(" · "));
    return true;
  }

  #zoom(event) {
    const scene = event.target.closest(".scene");
    if (!scene) return;
    const before = scene.getBoundingClientRect();
    const isZoomed = this.screen.classList.toggle("zoomed");
    this.screen.style.setProperty("--zoom", isZoomed ? Math.max(3, this.width / before.width) : 1);
    const after = scene.getBoundingClientRect();
    const shift = (at, side, size) =>
      after[side] + ((at - before[side]) / before[size]) * after[size] - at;
    this.screen.scrollBy(
      shift(event.clientX, "left", "width"),
      shift(event.clientY, "top", "height"),
    );
  }

  #setPlaying(isPlaying) {
    this.isPlaying = isPlaying;
    if (this.button) fill(this.button, isPlaying ? "Pause" : "Play");
  }

  #makeControls() {
    const { sliders, depth, choices = [], duration: total } = this.layout;
    const menu = (label, options, value, change) => {
      const onchange = async (event) => {
        change(Number(event.target.value));
        await this.#rebuild();
        if (!this.signal.aborted) this.#record();
      };
      const items = options.map(([option, text]) =>
        element("option", { value: option, selected: option === value }, text),
      );
      return element("select", { "aria-label": label, onchange }, items);
    };
    this.sliders = sliders.map(([axis, label, max]) => {
      const oninput = (event) => {
        this.at = this.at.with(axis, event.target.valueAsNumber);
        this.#seek();
      };
      const [input, output] = [
        element("input", { type: "range", min: 0, max, "aria-label": label, oninput }),
        element("output"),
      ];
      return {
        axis,
        max,
        input,
        output,
        root: element("label.slider", {}, element("span", {}, label), input, output),
      };
    });
    const canPlay = depth !== null || total > 0;
    this.button =
      canPlay && element("button.play", { onclick: () => this.toggle(), title: "Space" }, "Play");
    const steps = [
      [0, "All at once"],
      ...STEPS.filter((step) => step < total || step === this.step).map((step) => [
        step,
        `${duration(step)} a frame`,
      ]),
    ];
    const changeStep = (step) => {
      [this.at, this.step] = [
        [Math.floor(((this.at[0] ?? 0) * (this.step ?? 0)) / (step || 1))],
        step,
      ];
    };
    fill(
      this.controls,
      this.button,
      this.sliders.map(({ root }) => root),
      choices.length > 0 &&
        menu(
          "Axis",
          choices.map((axis) => [axis, `Along axis ${axis}`]),
          depth,
          (axis) => (this.depth = axis),
        ),
      total > 0 && menu("Time a frame", steps, this.step ?? 0, changeStep),
    );
    this.#showPlace();
  }

  #showPlace() {
    for (const { axis, max, input, output } of this.sliders) {
      const index = (input.value = this.at[axis]);
      const text =
        this.role === "events"
          ? `${duration(index * this.step)} of ${duration(this.layout.duration)}`
          : `${number(index)} / ${number(max)}`;
      fill(output, text);
    }
  }
}
