// The ledger over time. A column is a look, the only moment at which the split is known; the area behind the columns
// is what was measured in between.

import { Chart, flags, type Scale, type Series, View } from "./chart";
import { type Column, highest, type Scope } from "./data";
import { type Child, el, fill, heading, hint, legend, onKeys, section, size, styled, swatch } from "./dom";
import { byKind, ledgerRows, stack } from "./ledger";
import { linesPanel } from "./lines";
import type { Searchable } from "./search";
import { bytes, clock, count, progress } from "./units";

/** A limit is drawn unasked if it is within this many times the highest figure. */
const NEAR_LIMIT = 2;

interface Backdrop {
  seconds: number[];
  /** Highest first, each with the name of the band between it and the next. */
  bands: (Series & { name: string; values: number[] })[];
  total: string;
  isStepped: boolean;
}

function backdrop({ device, timeline }: Scope): Backdrop {
  const { resident, allocated } = device;
  if (resident) {
    const bands = [
      { name: "resident, files and shared memory", colour: "band-faint", values: resident.total },
      { name: "resident, anonymous", colour: "band", values: resident.anonymous },
    ];
    return { seconds: resident.seconds, bands, total: "resident", isStepped: false };
  }
  if (!allocated) return { seconds: [timeline.began, timeline.ended], bands: [], total: "", isStepped: false };
  const bands = [
    { name: "allocated, short-lived", colour: "band-faint", values: allocated.highest },
    { name: "allocated, lasting", colour: "band", values: allocated.lowest },
  ].slice(allocated.highest.every((bytes, at) => bytes === allocated.lowest[at]) ? 1 : 0);
  return { seconds: allocated.seconds, bands, total: "allocated at most", isStepped: true };
}

export class TimelineSection implements Searchable {
  readonly element: HTMLElement;
  readonly search: Searchable["search"];
  private readonly view: View;
  private readonly chart: Chart;
  private readonly lines: ReturnType<typeof linesPanel>;
  private readonly title = el("div.title", { "aria-live": "polite" });
  private readonly rows = el("div.rows");
  private readonly opened = new Set<string>();
  private readonly steps = [
    el("button", { click: () => this.step(-1), "aria-label": "Earlier look", title: "Earlier look ([)" }, "‹"),
    el("button", { click: () => this.step(1), "aria-label": "Later look", title: "Later look (])" }, "›"),
  ];
  private chosen: Column | undefined;
  private showsLimit: boolean;

  constructor(
    private readonly scope: Scope,
    private readonly onLook: (seconds: number) => void,
    signal: AbortSignal,
  ) {
    const { job, timeline, device } = scope;
    const behind = backdrop(scope);
    const most = highest([...device.columns.map((column) => column.total), highest(behind.bands[0]?.values ?? [])]);
    this.showsLimit = device.limit !== null && device.limit.bytes <= NEAR_LIMIT * most;
    const last = device.columns.find((column) => column.is_last) ?? device.columns.at(-1);
    const roles = last?.rows.filter((row) => row.kind === "tensors" && row.bytes > last.total / 200) ?? [];
    if (roles.some((row) => row.label !== "other")) this.opened.add("tensors");
    this.view = new View(timeline.began, timeline.ended, job.is_snapshot ? progress : clock);
    this.chart = new Chart(
      {
        name: `The ledger of ${device.device} over time`,
        view: this.view,
        height: 270,
        ...behind,
        series: behind.bands,
        reach: () => this.reach(),
        overlay: (scale) => [this.limit(scale), flags(timeline.events, this.view, scale, true), this.columns(scale)],
        hover: (index) => index !== null && this.tooltip(behind, index),
      },
      signal,
    );
    this.lines = linesPanel(scope, this.view, signal);
    this.search = this.lines.search;
    const key = legend(behind.bands.map(({ name, colour }) => [name, colour]));
    key.prepend(
      el("li", {}, el("span.swatch.looks"), job.is_snapshot ? "the snapshot" : "a look, with its full ledger"),
    );
    if (device.columns.some((column) => column.is_estimate))
      key.append(el("li", {}, el("span.swatch.looks.estimate"), "the peak, estimated"));
    const side = el("aside.ledger", {}, el("header", {}, this.title, el("div.choice", {}, this.steps)), this.rows);
    const subtitle = job.is_snapshot
      ? "A snapshot has no clock, so this runs over the events of its trace."
      : "Drag to zoom. Click a column for its ledger and its holders.";
    this.element = section(
      "timeline",
      "Timeline",
      heading("Timeline", subtitle, this.limitSwitch(), this.view.buttons()),
      el("div.card", {}, el("div.split", {}, el("div", {}, key, this.chart.element), side), this.lines.element),
      timeline.marks_left_out > 0 &&
        hint(`${count(timeline.marks_left_out)} more marks are left out. A Perfetto export has them all.`),
    );
    onKeys(this.element, { "[": () => this.step(-1), "]": () => this.step(1) });
    this.choose(last);
  }

  showLook(seconds: number): void {
    this.choose(this.scope.device.columns.find((column) => column.seconds === seconds) ?? this.chosen);
  }

  private pick(column: Column | undefined): void {
    if (!column) return;
    this.choose(column);
    this.onLook(column.seconds);
  }

  private step(by: number): void {
    const { columns } = this.scope.device;
    const next = this.chosen && columns[columns.indexOf(this.chosen) + by];
    const half = (this.view.until - this.view.from) / 2;
    if (next && !this.view.has(next.seconds)) this.view.show(next.seconds - half, next.seconds + half);
    this.pick(next);
  }

  private choose(column: Column | undefined): void {
    const { job, device, timeline } = this.scope;
    this.chosen = column;
    const ends = [device.columns[0], device.columns.at(-1)];
    this.steps.forEach((button, index) => button.setAttribute("aria-disabled", String(ends[index] === column)));
    this.lines.restAt(column?.seconds ?? timeline.ended);
    this.chart.refresh();
    if (!column) return fill(this.title, hint("memwhy took no look at this device, so it has no ledger."));
    const when = job.is_snapshot ? column.occasion : `At ${clock(column.seconds)}, ${column.occasion}`;
    fill(this.title, el("strong", {}, size(column.total), ` ${column.measure}`), hint(when));
    const caveat = column.is_estimate && hint("No look came at this moment, so the split is an estimate.");
    fill(this.rows, ledgerRows(column, this.opened), caveat);
  }

  private reach(): number {
    const { columns, limit } = this.scope.device;
    const totals = columns.filter((column) => this.view.has(column.seconds)).map((column) => column.total);
    return Math.max(highest(totals), this.showsLimit && limit ? limit.bytes : 0);
  }

  private columns(scale: Scale): Child {
    const shown = this.scope.device.columns.filter((column) => this.view.has(column.seconds));
    const width = Math.max(7, Math.min(22, scale.width / 40, scale.width / shown.length / 3));
    return shown.map((column) => {
      const classes = `${column === this.chosen ? "chosen" : ""}.${column.is_estimate ? "estimate" : ""}`;
      const element = el(`div.column.${classes}`, { click: () => this.pick(column) }, stack(byKind(column.rows)));
      if (column === this.chosen) element.append(el("b", {}, bytes(column.total)));
      return styled(element, { left: scale.x(column.seconds), height: scale.y(column.total), width: `${width}px` });
    });
  }

  private limit(scale: Scale): Child {
    const { limit } = this.scope.device;
    if (!limit || limit.bytes > scale.top) return null;
    const line = el("div.limit", {}, el("span", {}, `the ${limit.kind}'s limit, ${bytes(limit.bytes)}`));
    return styled(line, { bottom: scale.y(limit.bytes) });
  }

  private limitSwitch(): Child {
    const { limit } = this.scope.device;
    const change = () => {
      this.showsLimit = !this.showsLimit;
      this.chart.refresh();
    };
    const box = el("input", { type: "checkbox", checked: this.showsLimit ? "" : undefined, change });
    const title = "Other processes may share it";
    return limit && el("label", { title }, box, `Show the ${limit.kind}'s limit of ${bytes(limit.bytes)}`);
  }

  private tooltip({ seconds, bands, total }: Backdrop, index: number): Child {
    const at = (band: number) => bands[band]?.values[index] ?? 0;
    const row = (colour: string | null, name: string, amount: number) =>
      el("div.row", {}, colour && swatch(colour), el("span.name", {}, name), size(amount));
    return (
      bands.length > 0 && [
        el("strong", {}, row(null, `${this.view.format(seconds[index] ?? 0)}, ${total}`, at(0))),
        bands.map(({ name, colour }, band) => row(colour, name, at(band) - at(band + 1))),
      ]
    );
  }
}
