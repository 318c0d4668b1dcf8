// The part of a report's page that is about one device of one process.

import { jump, remember } from "./address";
import { type Scope, unpack } from "./data";
import { afterLayout, choice, el, fill, hint, keepingFocus, menu, size } from "./dom";
import { peakSection } from "./flame";
import { HoldersSection } from "./holders";
import { problemsOf, processName } from "./processes";
import type { Searchable } from "./search";
import { TimelineSection } from "./timeline";
import type { Column, Job, Located, Timeline, Walk } from "./types";
import { clock } from "./units";

/** What to say if the ledger and the holders on show are from two moments. */
function mismatch(column: Column | undefined, walk: Walk | undefined): string | null {
  if (!column || !walk || column.seconds === walk.seconds) return null;
  const lack = column.is_walk ? "This page has no holders for" : "There was no heap walk at";
  return `${lack} ${clock(column.seconds)}, the ledger's moment. The holders are from ${clock(walk.seconds)}.`;
}

export class Inspector {
  readonly element: HTMLElement;
  sections: Searchable[] = [];
  holders: HoldersSection | undefined;
  index = 0;
  device = "";
  private readonly menu: HTMLSelectElement;
  private readonly devices = el("div");
  private readonly body = el("div");
  private life = new AbortController();

  constructor(
    private readonly job: Job,
    private readonly onChange: () => void,
  ) {
    const names = job.processes.map((process, index) => {
      return processName(job, process) + (problemsOf(job, index).length > 0 ? " (problem)" : "");
    });
    this.menu = menu("Process", names, 0, (index) => jump(() => this.open(index)));
    this.element = el("div", {}, el("div.scope", {}, this.devices, names.length > 1 && this.menu), this.body);
  }

  /** Without a device it stays on RAM or the GPU, whichever it was on. */
  async open(index: number, wanted = this.device): Promise<void> {
    const { job } = this;
    const process = job.processes[index];
    if (!process) return job.processes.length ? undefined : fill(this.body, hint("No process has been recorded yet."));
    this.index = this.menu.selectedIndex = index;
    const timeline = await unpack<Timeline>(`process-${index}`);
    if (index !== this.index) return;
    const fullest = process.outlines.filter(({ device }) => device !== "host").sort((a, b) => b.peak - a.peak)[0];
    const names = timeline.devices.map(({ device }) => device);
    const first = Math.max(0, names.indexOf(names.includes(wanted) ? wanted : (fullest?.device ?? "host")));
    const labels = process.outlines.map(({ device, last, peak }) => [
      el("strong", {}, device),
      " ",
      size(last ?? peak),
    ]);
    const buttons = choice("Device", labels, first, (device) => jump(() => this.show(timeline, device)));
    keepingFocus(this.devices, () => fill(this.devices, buttons));
    this.show(timeline, first);
  }

  nextDevice(): void {
    const next = this.devices.querySelector("[aria-pressed=true] + button") ?? this.devices.querySelector("button");
    if (!(next instanceof HTMLElement)) return;
    if (this.devices.contains(document.activeElement)) next.focus({ preventScroll: true });
    next.click();
  }

  private show(timeline: Timeline, deviceIndex: number): void {
    const { job, index } = this;
    const device = timeline.devices[deviceIndex];
    if (!device) return fill(this.body, hint("This snapshot has no memory on any GPU."));
    this.device = device.device;
    // Another rank has the same fault on a GPU of its own.
    const isHere = ({ processes, device: its }: Located) =>
      processes[0] === index
        ? its === device.device
        : processes.includes(index) && (its === "host") === (device.device === "host");
    const scope: Scope = { job, timeline, device, findings: job.findings.filter(isHere) };
    this.life.abort();
    const { signal } = (this.life = new AbortController());
    const compare = () =>
      [overTime, holders].forEach(({ notice }) => fill(notice, mismatch(overTime.chosen, holders.walk)));
    const overTime: TimelineSection = new TimelineSection(
      scope,
      (seconds) => (holders.showNearest(seconds), compare()),
      signal,
    );
    const holders: HoldersSection = new HoldersSection(
      scope,
      (seconds) => (overTime.showNearest(seconds), compare()),
      signal,
    );
    this.holders = holders;
    compare();
    const column = () => String(device.columns.findIndex((each) => each === overTime.chosen));
    remember("column", column, (index) => (overTime.show(Number(index)), compare()), signal);
    const walk = () => String(device.walks.findIndex((each) => each === holders.walk));
    remember("walk", walk, (index) => (holders.show(Number(index)), compare()), signal);
    holders.explorer?.remember("holder", signal);
    const sections = [overTime, holders, peakSection(scope, signal)];
    this.sections = sections;
    // The page must not jump while the new sections find their heights.
    this.body.style.minHeight = `${this.body.clientHeight}px`;
    keepingFocus(this.body, () => fill(this.body, ...sections.map((section) => section.element)));
    afterLayout(() => this.body.style.removeProperty("min-height"));
    this.onChange();
  }
}
