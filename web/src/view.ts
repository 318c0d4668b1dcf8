// The horizontal axis of a chart, and its zoom. Charts that share a `View` zoom together.

import { remember } from "./address";
import { el } from "./dom";
import { clock, count, progress } from "./units";

export interface Axis {
  format(value: number, step?: number): string;
  /** The distances between labels to choose from. */
  steps: number[];
  shortestSpan: number;
  /** What to call all of it. */
  whole: string;
}

const TIME_STEPS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30]
  .concat([1, 2, 5, 10, 15, 30].map((minutes) => 60 * minutes))
  .concat([1, 2, 3, 6, 12, 24, 48, 96, 168, 336, 720, 2160].map((hours) => 3600 * hours));
const COUNT_STEPS = Array.from({ length: 13 }, (_, power) => [1, 2, 5].map((first) => first * 10 ** power)).flat();

export const TIME: Axis = { format: clock, steps: TIME_STEPS, shortestSpan: 0.1, whole: "Whole run" };
export const PROGRESS: Axis = { ...TIME, format: progress, steps: [0.1, 0.5, 1, 2, 5, 10, 20, 50] };
export const SIZE: Axis = { format: count, steps: COUNT_STEPS, shortestSpan: 2, whole: "All sizes" };

/** The stretch of the axis that is on show. */
export class View {
  from = 0;
  until = 0;
  readonly listeners = new Set<() => void>();
  private readonly first: number;
  private readonly last: number;

  constructor(
    began: number,
    ended: number,
    readonly axis: Axis,
  ) {
    // The margin keeps whatever is drawn at either end whole.
    const span = Math.max(ended - began, axis.shortestSpan);
    [this.first, this.last] = [began - span / 100, began + span * 1.025];
    this.reset();
  }

  get isZoomed(): boolean {
    return this.until - this.from < 0.999 * (this.last - this.first);
  }

  show(from: number, until: number): void {
    const span = Math.min(Math.max(until - from, this.axis.shortestSpan), this.last - this.first);
    this.from = Math.min(Math.max(from, this.first), this.last - span);
    this.until = this.from + span;
    this.listeners.forEach((listener) => listener());
  }

  zoom(factor: number, around = (this.from + this.until) / 2): void {
    this.show(around - (around - this.from) * factor, around + (this.until - around) * factor);
  }

  pan(share: number): void {
    const shift = share * (this.until - this.from);
    this.show(this.from + shift, this.until + shift);
  }

  reset(): void {
    this.show(this.first, this.last);
  }

  /** Keeps the zoom in the address. */
  remember(key: string, signal?: AbortSignal): void {
    const read = () => (this.isZoomed ? [this.from, this.until].map((end) => Number(end.toFixed(3))).join("_") : "");
    const write = (ends: string) => {
      const [from = NaN, until = NaN] = ends.split("_").map(Number);
      if (Number.isFinite(until - from)) this.show(from, until);
      else this.reset();
    };
    remember(key, read, write, signal);
  }

  format(value: number, step?: number): string {
    return this.axis.format(value, step);
  }

  /** From 0 at the left to 1 at the right. */
  shareAt(value: number): number {
    return (value - this.from) / (this.until - this.from);
  }

  has(seconds: number): boolean {
    return this.from <= seconds && seconds <= this.until;
  }

  buttons(): HTMLElement {
    const reset = el("button", { click: () => this.reset(), title: "Undo the zoom (0)" }, this.axis.whole);
    // A button that is really disabled would drop the keyboard's focus.
    const update = () => reset.setAttribute("aria-disabled", String(!this.isZoomed));
    this.listeners.add(update);
    update();
    return el(
      "div.choice",
      {},
      el("button", { click: () => this.zoom(2), "aria-label": "Zoom out" }, "−"),
      el("button", { click: () => this.zoom(0.5), "aria-label": "Zoom in" }, "+"),
      reset,
    );
  }
}
