// Bytes over time, on uPlot. Charts that share a `View` zoom together.

import uPlot from "uplot";

import { highest, type Moment } from "./data";
import { type Child, el, fill, onKeys, styled } from "./dom";
import { colourValue } from "./theme";
import { progress, roundBytes } from "./units";

const TIME_STEPS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30]
  .concat([1, 2, 5, 10, 15, 30].map((minutes) => 60 * minutes))
  .concat([1, 2, 3, 6, 12, 24, 48, 96, 168, 336, 720, 2160].map((hours) => 3600 * hours));
const BYTE_STEPS = Array.from({ length: 56 }, (_, power) => 1024 * 2 ** power);
const SHORTEST_SPAN = 0.1;
const FONT = "12px Inter, system-ui, sans-serif";

/** The stretch of time on show. */
export class View {
  from = 0;
  until = 0;
  readonly listeners = new Set<() => void>();
  private readonly first: number;
  private readonly last: number;

  constructor(
    began: number,
    ended: number,
    readonly format: (seconds: number, step?: number) => string,
  ) {
    // The margin keeps whatever is drawn at either end whole.
    const span = Math.max(ended - began, SHORTEST_SPAN);
    [this.first, this.last] = [began - span / 100, began + span * 1.025];
    this.reset();
  }

  get isZoomed(): boolean {
    return this.until - this.from < 0.999 * (this.last - this.first);
  }

  show(from: number, until: number): void {
    const span = Math.min(Math.max(until - from, SHORTEST_SPAN), this.last - this.first);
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

  has(seconds: number): boolean {
    return this.from <= seconds && seconds <= this.until;
  }

  buttons(): HTMLElement {
    const reset = el("button", { click: () => this.reset(), title: "Show the whole run (0)" }, "Whole run");
    const update = () => reset.toggleAttribute("disabled", !this.isZoomed);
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

export interface Series {
  colour: string;
  values: (number | null)[];
  /** Of a line. Without it the series is an area, which covers those before it. */
  width?: number;
}

/** Where a time and a number of bytes lie in the plot, as CSS lengths from its left and its bottom. */
export interface Scale {
  x(seconds: number): string;
  y(bytes: number): string;
  width: number;
  top: number;
}

interface Options {
  name: string;
  view: View;
  height: number;
  seconds: number[];
  series: Series[];
  /** Each value holds for the interval that ends at its time. */
  isStepped?: boolean;
  /** Other bytes that must fit on the axis. */
  reach?: () => number;
  overlay?: (scale: Scale) => Child;
  /** Is told the index under the pointer, and may give a tooltip. */
  hover?: (index: number | null, bytes: number) => Child | void;
  click?: () => void;
}

export class Chart {
  readonly element: HTMLElement;
  private readonly plot: uPlot;
  private readonly overlay = el("div.overlay");
  private readonly tooltip = el("div.tooltip", { hidden: "" });

  /** `signal` ends the chart's life. */
  constructor(
    private readonly options: Options,
    signal: AbortSignal,
  ) {
    const { view, name, seconds, series, height } = options;
    this.element = el("div.chart", { tabindex: 0, role: "group", "aria-label": name });
    const data: uPlot.AlignedData = [seconds, ...series.map((each) => each.values)];
    this.plot = new uPlot(this.settings(), data, this.element);
    this.plot.over.append(this.overlay, this.tooltip);
    this.listen();
    const refresh = () => this.refresh();
    const observer = new ResizeObserver(() => this.plot.setSize({ width: this.element.clientWidth, height }));
    observer.observe(this.element);
    view.listeners.add(refresh);
    document.addEventListener("theme", () => this.plot.redraw(), { signal });
    signal.addEventListener("abort", () => {
      observer.disconnect();
      view.listeners.delete(refresh);
      this.plot.destroy();
    });
  }

  refresh(): void {
    const { view } = this.options;
    this.plot.batch(() => {
      this.plot.setScale("x", { min: view.from, max: view.until });
      this.plot.setScale("y", { min: 0, max: this.top() });
    });
  }

  private top(): number {
    const { view, seconds, series, reach } = this.options;
    const after = seconds.findIndex((time) => time > view.until);
    const [start, end] = [seconds.findLastIndex((time) => time < view.from), after < 0 ? seconds.length : after + 1];
    const tops = series.map((each) => highest(each.values.slice(Math.max(start, 0), end).map(Number)));
    return 1.14 * Math.max(highest(tops), reach?.() ?? 0, 1 << 20);
  }

  private settings(): uPlot.Options {
    const { view, height, series, isStepped } = this.options;
    const grid = { stroke: () => colourValue("grid"), width: 1 };
    const axis = { stroke: () => colourValue("dim"), font: FONT, grid, ticks: { show: false } };
    const draw = ({ colour, width }: Series): uPlot.Series => ({
      ...(width ? { stroke: () => colourValue(colour), width } : { fill: () => colourValue(colour), width: 0 }),
      ...(isStepped && { paths: uPlot.paths.stepped!({ align: -1 }) }),
      points: { show: false },
      spanGaps: true,
    });
    const times = (_: uPlot, splits: number[], _axis: number, _space: number, step: number) =>
      splits.map((time) => view.format(time, step));
    // uPlot's own listeners ignore what happens on the overlay's elements.
    const bind: uPlot.Cursor.Bind = {
      mousedown: (_plot, _target, handle) => (event) => (event.button === 0 ? handle(event) : null),
      mousemove: (_plot, _target, handle) => handle,
      dblclick: () => null,
    };
    return {
      width: 600,
      height,
      padding: [6, 14, 0, 0],
      legend: { show: false },
      scales: { x: { time: false, range: () => [view.from, view.until] }, y: { range: () => [0, this.top()] } },
      axes: [
        {
          ...axis,
          size: 28,
          space: 100,
          incrs: view.format === progress ? [0.1, 0.5, 1, 2, 5, 10, 20, 50] : TIME_STEPS,
          values: times,
        },
        { ...axis, size: 66, space: 34, incrs: BYTE_STEPS, values: (_, splits) => splits.map(roundBytes) },
      ],
      series: [{}, ...series.map(draw)],
      cursor: { y: false, points: { show: false }, drag: { setScale: false, dist: 4 }, bind },
      hooks: { draw: [() => this.drawOverlay()], setCursor: [() => this.point()], setSelect: [() => this.zoom()] },
    };
  }

  private listen(): void {
    const { view, click } = this.options;
    const { over } = this.plot;
    over.addEventListener("dblclick", () => view.reset());
    over.addEventListener("click", () => click?.());
    const wheel = (event: WheelEvent) => {
      // A plain wheel is left to scroll the page.
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      view.zoom(Math.exp(event.deltaY / 300), this.plot.posToVal(this.plot.cursor.left ?? 0, "x"));
    };
    over.addEventListener("wheel", wheel, { passive: false });
    onKeys(this.element, {
      "+": () => view.zoom(0.5),
      "=": () => view.zoom(0.5),
      "-": () => view.zoom(2),
      "0": () => view.reset(),
      ArrowLeft: () => view.pan(-0.2),
      ArrowRight: () => view.pan(0.2),
    });
  }

  private zoom(): void {
    const { left, width } = this.plot.select;
    if (width === 0) return;
    this.options.view.show(this.plot.posToVal(left, "x"), this.plot.posToVal(left + width, "x"));
    this.plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
  }

  private drawOverlay(): void {
    const { view, overlay } = this.options;
    const top = this.plot.scales["y"]?.max ?? 1;
    const x = (seconds: number) => `${(100 * (seconds - view.from)) / (view.until - view.from)}%`;
    const y = (bytes: number) => `${(100 * bytes) / top}%`;
    fill(this.overlay, overlay?.({ x, y, top, width: this.plot.bbox.width / uPlot.pxRatio }));
  }

  private point(): void {
    const { seconds, isStepped, hover } = this.options;
    const { left = -1, top = 0, idx = null } = this.plot.cursor;
    const isPast = isStepped && idx !== null && this.plot.posToVal(left, "x") > (seconds[idx] ?? 0);
    const index = left < 0 || idx === null ? null : Math.min(idx + Number(isPast), seconds.length - 1);
    const content = hover?.(index, this.plot.posToVal(top, "y"));
    this.tooltip.hidden = !content;
    fill(this.tooltip, content || null);
    const width = this.plot.over.clientWidth;
    const [onLeft, onRight] = left > width / 2 ? ["auto", `${width - left + 14}px`] : [`${left + 14}px`, "auto"];
    styled(this.tooltip, { left: onLeft, right: onRight });
  }
}

/** A line for each moment in view, labelled where there is room. */
export function flags(moments: Moment[], view: View, scale: Scale, isLabelled: boolean): Child {
  const taken: [number, number][] = [];
  const gravestFirst = ["death", "refusal", "mark"].flatMap((kind) => moments.filter((each) => each.kind === kind));
  const drawn = new Set<number>();
  const isCrowded = moments.filter(({ seconds }) => view.has(seconds)).length > scale.width / 80;
  return gravestFirst.map(({ kind, seconds, label }) => {
    const at = (scale.width * (seconds - view.from)) / (view.until - view.from);
    if (!view.has(seconds) || drawn.has(Math.round(at / 4))) return null;
    drawn.add(Math.round(at / 4));
    const width = Math.min(6.6 * label.length + 16, kind === "mark" ? 180 : Math.max(at, scale.width - at));
    const isLeftward = at + width > scale.width;
    const [from, until] = isLeftward ? [at - width, at] : [at, at + width];
    const fits = isLabelled && taken.every(([start, end]) => until < start || end < from);
    if (fits) taken.push([from, until]);
    const text = fits && styled(el("span", {}, label), { "max-width": `${width}px` });
    const title = `${label}, at ${view.format(seconds)}`;
    const classes = [kind, isLeftward ? "leftward" : "", kind === "mark" && isCrowded && !fits ? "stub" : ""].join(".");
    return styled(el(`div.flag.${classes}`, { title }, text), { left: scale.x(seconds) });
  });
}

/** Curves with times of their own, on one list of times. */
export function align(curves: [number, number][][]): { seconds: number[]; values: (number | null)[][] } {
  const seconds = [...new Set(curves.flat().map(([time]) => time))].sort((a, b) => a - b);
  const values = curves.map((curve) => {
    const byTime = new Map(curve);
    return seconds.map((time) => byTime.get(time) ?? null);
  });
  return { seconds, values };
}

/** The latest value at or before `index`, while the curve lasts. */
export function valueAt(values: (number | null)[], index: number): number | null {
  const hasEnded = values.findLastIndex((value) => value !== null) < index;
  return hasEnded ? null : (values.findLast((value, at) => at <= index && value !== null) ?? null);
}
