// Shows one sample's pictures, and steps or plays through its frames, slices or time.

import { note } from "./address.js";
import { element, failure, fill, number, spinner } from "./dom.js";
import { sceneElement, showPicked } from "./scene.js";
import { isAbort } from "./server.js";

const BATCH = 12;
const STEPS = [100, 1e3, 5e3, 1e4, 2e4, 5e4, 1e5, 1e6]; // In microseconds.
const MOST_EVENT_FRAMES_A_SECOND = 50;

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const duration = (us) =>
  us >= 1e6 ? `${+(us / 1e6).toFixed(3)} s` : `${+(us / 1e3).toFixed(1)} ms`;

export class Player {
  #run = 0; // Incremented by each seek, play and pause, which cancels the previous one.
  #seekingRun = null;
  #isLaidOut = false; // Whether the controls are those of the chosen axis and step.
  isPlaying = false;

  /**
   * `sample` has the row and the column's index. `start` is the address's state, and may have a
   * video's `time` in microseconds. `onClick(share)` replaces zooming, and is told how far across.
   */
  constructor(selection, sample, { role, levels }, start, signal, onClick) {
    const { at, depth, step, time } = start;
    Object.assign(this, { selection, sample, role, levels, signal, at, depth, step, time });
    this.screen = element("div.screen", { data: { role } }, spinner());
    this.notes = element("p.notes");
    this.controls = element("div.controls");
    this.parts = [this.screen, this.notes, this.controls];
    this.screen.onclick = (event) => {
      const place = event.target.closest(".scene")?.getBoundingClientRect();
      if (!place) return;
      onClick ? onClick((event.clientX - place.left) / place.width) : this.#zoom(event, place);
    };
    signal.addEventListener("abort", () => this.#run++);
  }

  /** Events play at once, unless the address names a moment. */
  async start() {
    const hasMoment = this.at !== undefined;
    await this.#begin(false);
    const isCalm = matchMedia("(prefers-reduced-motion: reduce)").matches;
    const isUntouched = this.#run === 1;
    if (this.role === "events" && !hasMoment && this.step !== 0 && !isCalm && isUntouched)
      this.toggle();
  }

  #fetch(at, count) {
    const { sample, depth, step, levels } = this;
    const time = at ? undefined : this.time;
    const values = { ...sample, at, time, count, depth, step, levels };
    return this.selection.call("frames", values, this.signal);
  }

  /** Cancels what is going on, brings the controls up to date, and then does `work`. */
  async #begin(isPlaying, work) {
    if (this.signal.aborted) return;
    const run = ++this.#run;
    this.#setPlaying(isPlaying);
    try {
      if (!this.#isLaidOut) await this.#layOut(run);
      if (run === this.#run) await work?.(run);
    } catch (error) {
      if (run !== this.#run || isAbort(error)) return;
      this.#setPlaying(false);
      const retry = () => this.#change({});
      fill(this.screen, failure(error, retry));
    }
  }

  async #layOut(run) {
    for (const { input } of this.sliders ?? []) input.disabled = true;
    const found = await this.#fetch(this.at, 1);
    if (run !== this.#run) return;
    [this.layout, this.at, this.time] = [found, found.at, found.times?.[0]];
    this.#makeControls();
    this.#isLaidOut = true;
    await this.#draw(found.scenes[0], run);
  }

  /** Takes another axis or step, and stops playing. */
  #change(settings) {
    Object.assign(this, settings);
    this.#isLaidOut = false;
    this.#begin(false, () => this.#record());
  }

  /** While a slider is dragged, only one request is in flight, for its newest value. */
  async #seek() {
    this.#showPlace();
    if (this.#seekingRun === this.#run) return;
    await this.#begin(false, async (run) => {
      this.#seekingRun = run;
      try {
        for (let shown; shown !== this.at && run === this.#run; ) {
          const { scenes, times } = await this.#fetch((shown = this.at), 1);
          if (await this.#draw(scenes[0], run)) this.time = times?.[0];
        }
      } finally {
        if (this.#seekingRun === run) this.#seekingRun = null;
      }
      if (run === this.#run) this.#record();
    });
  }

  #record() {
    note({ at: this.at, depth: this.depth, step: this.step });
  }

  toggle() {
    if (this.isPlaying) return this.#begin(false, () => this.#record());
    if (!this.button) return;
    if (this.layout.duration && !this.step) {
      const longest = Math.min(this.layout.duration / 25, 5e4);
      this.step = STEPS.findLast((step) => step <= longest) ?? STEPS[0];
      this.#isLaidOut = false;
    }
    this.#begin(true, (run) => (this.button ? this.#play(run) : this.#setPlaying(false)));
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
      const { at, scenes, times } = await next;
      next = fetchFrom(at[depth] + scenes.length);
      for (const [offset, scene] of scenes.entries()) {
        due = Math.max(due + interval, performance.now());
        await pause(due - performance.now());
        if (!(await this.#draw(scene, run))) return;
        [this.at, this.time] = [at.with(depth, at[depth] + offset), times?.[offset]];
        this.#showPlace();
      }
    }
  }

  /** Shows a scene once it is decoded, to avoid flicker. Returns false if `run` was cancelled. */
  async #draw(scene, run) {
    const made = sceneElement(scene, this.selection.palette);
    await Promise.allSettled([...made.querySelectorAll("img")].map((image) => image.decode()));
    if (run !== this.#run) return false;
    showPicked(made);
    const shown = this.screen.querySelector(".scene");
    shown ? shown.replaceWith(made) : fill(this.screen, made);
    this.width = scene.size[0];
    fill(this.notes, scene.notes.join(" · "));
    return true;
  }

  #zoom(event, before) {
    const isZoomed = this.screen.classList.toggle("zoomed");
    this.screen.style.setProperty("--zoom", isZoomed ? Math.max(3, this.width / before.width) : 1);
    const after = event.target.closest(".scene").getBoundingClientRect();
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
      const onchange = (event) => this.#change(change(Number(event.target.value)));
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
      canPlay && element("button.play", { onclick: () => this.toggle(), title: "Space" });
    this.#setPlaying(this.isPlaying);
    const steps = [
      [0, "All at once"],
      ...STEPS.filter((step) => step < total || step === this.step).map((step) => [
        step,
        `${duration(step)} a frame`,
      ]),
    ];
    const changeStep = (step) => ({
      at: [Math.floor(((this.at[0] ?? 0) * (this.step ?? 0)) / (step || 1))],
      step,
    });
    const changeAxis = (axis) => ({ depth: axis, at: undefined });
    const focused = this.controls.querySelector(":focus");
    fill(
      this.controls,
      this.button,
      this.sliders.map(({ root }) => root),
      choices.length > 0 && menu("Axis", choices, depth ?? choices[0][0], changeAxis),
      total > 0 && menu("Time a frame", steps, this.step ?? 0, changeStep),
    );
    if (focused) this.controls.querySelector(focused.localName)?.focus();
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
