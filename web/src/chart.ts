// Bytes over time, or over sizes, on uPlot.

import uPlot from "uplot";

import { highest } from "./data";
import { type Child, el, fill, onKeys, styled } from "./dom";
import { colourValue } from "./theme";
import { roundBytes } from "./units";
import type { View } from "./view";

const BYTE_STEPS = Array.from({ length: 56 }, (_, power) => 1024 * 2 ** power);
const FONT = "12px Inter, system-ui, sans-serif";
/** In pixels. A press that moves less is a click. */
const SHORTEST_DRAG = 4;
const SHORTEST_TOUCH_DRAG = 16;
/** How long a click waits to see whether it is the first of two. */
const DOUBLE_CLICK_MS = 400;
const TOOLTIP_GAP = 14;
const AXIS_WIDTH = 66;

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
  /** Pixels to keep free below the axis. */
  footroom?: number;
  /** Is told the index under the pointer, and may give a tooltip. */
  hover?: (index: number | null, bytes: number) => Child | void;
  /** A single click alone, since dragging and double-clicking zoom. */
  click?: (index: number, bytes: number) => void;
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
    styled(this.overlay, { "--axis-width": `${AXIS_WIDTH}px` });
    this.listen();
    this.listenToTouch();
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
    const { view, height, series, isStepped, footroom = 0 } = this.options;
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
        { ...axis, size: 28 + footroom, space: 100, incrs: view.axis.steps, values: times },
        { ...axis, size: AXIS_WIDTH, space: 34, incrs: BYTE_STEPS, values: (_, splits) => splits.map(roundBytes) },
      ],
      series: [{}, ...series.map(draw)],
      cursor: { y: false, points: { show: false }, drag: { setScale: false, dist: SHORTEST_DRAG }, bind },
      hooks: { draw: [() => this.drawOverlay()], setCursor: [() => this.point()], setSelect: [() => this.zoom()] },
    };
  }

  private listen(): void {
    const { view, click } = this.options;
    const { over } = this.plot;
    let [pressedAt, waiting] = [0, 0];
    over.addEventListener("mousedown", (event) => {
      pressedAt = event.clientX;
      clearTimeout(waiting);
    });
    over.addEventListener("dblclick", () => view.reset());
    over.addEventListener("click", (event) => {
      const [index, bytes] = this.underPointer();
      const isSingle = event.detail <= 1 && Math.abs(event.clientX - pressedAt) < SHORTEST_DRAG;
      if (click && isSingle && index !== null) waiting = setTimeout(() => click(index, bytes), DOUBLE_CLICK_MS);
    });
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

  /** uPlot follows only a mouse. */
  private listenToTouch(): void {
    const { over } = this.plot;
    const across = ({ clientX }: PointerEvent) =>
      Math.max(0, Math.min(clientX - over.getBoundingClientRect().left, over.clientWidth));
    const select = (left: number, width: number) =>
      this.plot.setSelect({ left, width, top: 0, height: over.clientHeight }, false);
    const onTouch = (type: "pointerdown" | "pointermove" | "pointerup" | "pointercancel", act: (at: number) => void) =>
      over.addEventListener(type, (event) => event.pointerType === "touch" && event.isPrimary && act(across(event)));
    let began = 0;
    onTouch("pointerdown", (at) => (began = at));
    onTouch("pointermove", (at) => {
      const width = Math.abs(at - began);
      select(Math.min(at, began), width < SHORTEST_TOUCH_DRAG ? 0 : width);
    });
    onTouch("pointerup", () => this.zoom());
    // The browser has taken the gesture, to scroll the page.
    onTouch("pointercancel", () => select(0, 0));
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
    const x = (seconds: number) => `${100 * view.shareAt(seconds)}%`;
    const y = (bytes: number) => `${(100 * bytes) / top}%`;
    fill(this.overlay, overlay?.({ x, y, top, width: this.plot.bbox.width / uPlot.pxRatio }));
  }

  private underPointer(): [index: number | null, bytes: number] {
    const { seconds, isStepped } = this.options;
    const { left = -1, top = 0, idx = null } = this.plot.cursor;
    if (left < 0 || idx === null) return [null, 0];
    const isInNextStep = isStepped && this.plot.posToVal(left, "x") > (seconds[idx] ?? 0);
    return [isInNextStep ? Math.min(idx + 1, seconds.length - 1) : idx, this.plot.posToVal(top, "y")];
  }

  private point(): void {
    const content = this.options.hover?.(...this.underPointer());
    this.tooltip.hidden = !content;
    fill(this.tooltip, content || null);
    if (!content) return;
    // It goes on the roomier side of the pointer, and on a narrow screen over the axis too.
    const { offsetLeft: margin, clientWidth: room } = this.plot.over;
    styled(this.tooltip, { "max-width": `${margin + room}px` });
    const [left, width] = [this.plot.cursor.left ?? 0, this.tooltip.offsetWidth];
    const beside = left > room / 2 ? left - TOOLTIP_GAP - width : left + TOOLTIP_GAP;
    styled(this.tooltip, { left: `${Math.max(-margin, Math.min(beside, room - width))}px` });
  }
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
