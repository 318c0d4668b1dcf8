// The ledger over time. A column is a heap walk or a reading, the only moments at which the split is known; the area
// behind the columns is what was measured in between.

import { remember } from "./address";
import { Chart, type Scale, type Series } from "./chart";
import { highest, nearest, type Scope } from "./data";
import { type Child, el, fill, heading, hint, legend, onKeys, section, size, styled, swatch } from "./dom";
import { progressAt, rulersOf, stepsText } from "./iterations";
import { byKind, ledgerRows, stack } from "./ledger";
import { linesPanel } from "./lines";
import { flags, limitLine, ruler, RULER_HEIGHT } from "./overlays";
import type { Searchable } from "./search";
import type { Column, Limit } from "./types";
import { bytes, clock, count } from "./units";
import { sentence } from "./verdict";
import { PROGRESS, TIME, View } from "./view";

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

function limitInWords({ kind, bytes: amount, is_inferred }: Limit): { name: string; size: string; remark: string } {
  const size = `${is_inferred ? "about " : ""}${bytes(amount)}`;
  if (kind !== "cap") return { name: `the ${kind}'s limit`, size, remark: "Other processes may share it" };
  const source = is_inferred
    ? "Inferred from a refusal on a card that had room"
    : "From set_per_process_memory_fraction";
  return { name: "PyTorch's cap", size, remark: `${source}. It counts tensors and the cache, and not the context` };
}

export class TimelineSection implements Searchable {
  readonly element: HTMLElement;
  readonly search: Searchable["search"];
  /** Says so while the holders are from another moment. */
  readonly notice = el("p.notice", { role: "status" });
  chosen: Column | undefined;
  private readonly view: View;
  private readonly chart: Chart;
  private readonly lines: ReturnType<typeof linesPanel>;
  private readonly title = el("div.title", { "aria-live": "polite" });
  private readonly rows = el("div.rows");
  private readonly opened = new Set<string>();
  private readonly steps = [
    el("button", { click: () => this.step(-1), "aria-label": "Earlier column", title: "Earlier column ([)" }, "‹"),
    el("button", { click: () => this.step(1), "aria-label": "Later column", title: "Later column (])" }, "›"),
  ];
  private readonly drawn = new WeakMap<Element, Column>();
  private showsLimit: boolean;

  constructor(
    private readonly scope: Scope,
    private readonly onPick: (seconds: number) => void,
    signal: AbortSignal,
  ) {
    const { job, timeline, device } = scope;
    const behind = backdrop(scope);
    const most = highest([...device.columns.map((column) => column.total), highest(behind.bands[0]?.values ?? [])]);
    this.showsLimit = device.limit !== null && device.limit.bytes <= NEAR_LIMIT * most;
    const last = device.columns.find((column) => column.is_last) ?? device.columns.at(-1);
    const roles = last?.rows.filter((row) => row.kind === "tensors" && row.bytes > last.total / 200) ?? [];
    if (roles.some((row) => row.label !== "other")) this.opened.add("tensors");
    this.view = new View(timeline.began, timeline.ended, job.is_snapshot ? PROGRESS : TIME);
    this.view.remember("zoom", signal);
    const rulers = rulersOf(scope);
    const footroom = rulers.length * RULER_HEIGHT;
    this.chart = new Chart(
      {
        name: `The ledger of ${device.device === "host" ? "RAM" : device.device} over time`,
        view: this.view,
        height: 270 + footroom,
        footroom,
        ...behind,
        series: behind.bands,
        reach: () => this.reach(),
        overlay: (scale) => [
          this.limit(scale),
          flags(timeline.events, this.view, scale, true),
          this.columns(scale),
          rulers.map((each, row) => ruler(each, row, this.view, scale)),
        ],
        hover: (index) => index !== null && (this.columnTooltip() || this.tooltip(behind, index)),
      },
      signal,
    );
    this.lines = linesPanel(scope, this.view, signal);
    this.search = this.lines.search;
    const key = legend(behind.bands.map(({ name, colour }) => [name, colour]));
    key.prepend(
      el(
        "li",
        {},
        el("span.swatch.stacked"),
        job.is_snapshot ? "the snapshot" : "a heap walk or a reading, with its ledger",
      ),
    );
    if (device.columns.some((column) => column.is_estimate))
      key.append(el("li", {}, el("span.swatch.stacked.estimate"), "the peak, estimated"));
    key.append(...rulers.map(({ name, meaning }) => el("li", {}, el("strong", {}, name), meaning)));
    const side = el(
      "aside.ledger",
      {},
      el("header", {}, this.title, el("div.choice", {}, this.steps)),
      this.notice,
      this.rows,
    );
    const subtitle = job.is_snapshot
      ? "A snapshot has no clock, so this runs over the events of its trace."
      : "Drag to zoom. Click a column for its ledger and its holders.";
    this.element = section(
      "timeline",
      "Timeline",
      heading("Timeline", subtitle, this.limitSwitch(signal), this.view.buttons()),
      el("div.card", {}, el("div.split", {}, el("div", {}, key, this.chart.element), side), this.lines.element),
      timeline.marks_left_out > 0 &&
        hint(`${count(timeline.marks_left_out)} more marks are left out. A Perfetto export has them all.`),
    );
    onKeys(this.element, { "[": () => this.step(-1), "]": () => this.step(1) });
    this.choose(last);
  }

  show(index: number): void {
    this.choose(this.scope.device.columns[index] ?? this.chosen);
  }

  showNearest(seconds: number): void {
    this.choose(nearest(this.scope.device.columns, seconds));
  }

  private pick(column: Column | undefined): void {
    if (!column) return;
    this.choose(column);
    this.onPick(column.seconds);
  }

  private step(by: number): void {
    const { columns } = this.scope.device;
    const next = this.chosen && columns[columns.indexOf(this.chosen) + by];
    const half = (this.view.until - this.view.from) / 2;
    if (next && !this.view.has(next.seconds)) this.view.show(next.seconds - half, next.seconds + half);
    this.pick(next);
  }

  private choose(column: Column | undefined): void {
    const { job, device } = this.scope;
    this.chosen = column;
    const ends = [device.columns[0], device.columns.at(-1)];
    this.steps.forEach((button, index) => button.setAttribute("aria-disabled", String(ends[index] === column)));
    this.lines.restAt(column);
    this.chart.refresh();
    if (!column) return fill(this.title, hint("memwhy took no reading of this device, so it has no ledger."));
    const progress = progressAt(column);
    const when = job.is_snapshot ? column.occasion : `At ${clock(column.seconds)}, ${column.occasion}`;
    fill(
      this.title,
      el("strong", {}, size(column.total), ` ${column.measure}`),
      hint(when),
      progress && hint(sentence(progress)),
    );
    const caveat = column.is_estimate && hint("No reading came at this moment, so the split is an estimate.");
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
      this.drawn.set(element, column);
      if (column === this.chosen) element.append(el("b", {}, bytes(column.total)));
      return styled(element, { left: scale.x(column.seconds), height: scale.y(column.total), width: `${width}px` });
    });
  }

  private limit(scale: Scale): Child {
    const { limit } = this.scope.device;
    if (!limit) return null;
    const { name, size } = limitInWords(limit);
    // A column stands above the cap by its context.
    return limitLine(`${name}, ${size}${limit.kind === "cap" ? " without the context" : ""}`, limit.bytes, scale);
  }

  private limitSwitch(signal: AbortSignal): Child {
    const { limit } = this.scope.device;
    if (!limit) return null;
    const change = () => {
      this.showsLimit = !this.showsLimit;
      this.chart.refresh();
    };
    const box = el("input", { type: "checkbox", checked: this.showsLimit ? "" : undefined, change });
    remember(
      "limit",
      () => (this.showsLimit ? "shown" : "hidden"),
      () => box.click(),
      signal,
    );
    const { name, size, remark } = limitInWords(limit);
    return el("label", { title: remark }, box, `Show ${name} of ${size}`);
  }

  private columnTooltip(): Child {
    const element = this.chart.element.querySelector(".column:hover");
    const column = element && this.drawn.get(element);
    if (!column) return null;
    const name = el("span.name", {}, `${this.view.format(column.seconds)}, ${column.measure}`);
    return [
      el("strong", {}, el("div.row", {}, name, size(column.total))),
      hint(column.occasion),
      column.steps > 0 && hint(stepsText(column.steps)),
    ];
  }

  private tooltip({ seconds, bands, total }: Backdrop, index: number): Child {
    const at = (band: number) => bands[band]?.values[index] ?? 0;
    const row = (colour: string | null, name: string, amount: number) =>
      el("div.row", {}, colour && swatch(colour), el("span.name", {}, name), size(amount));
    const steps = this.scope.timeline.steps.findLast(([time]) => time <= (seconds[index] ?? 0))?.[1];
    return (
      bands.length > 0 && [
        el("strong", {}, row(null, `${this.view.format(seconds[index] ?? 0)}, ${total}`, at(0))),
        bands.map(({ name, colour }, band) => row(colour, name, at(band) - at(band + 1))),
        steps !== undefined && hint(stepsText(steps)),
      ]
    );
  }
}
