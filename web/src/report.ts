// The page of `memwhy report --html`.

import { type Finding, type Job, type Scope, type Timeline, unpack } from "./data";
import { afterLayout, choice, el, fill, goTo, hint, menu, size } from "./dom";
import { commandLine, ending, environmentSection } from "./environment";
import { peakSection } from "./flame";
import { HoldersSection } from "./holders";
import { problemsOf, processesSection, processName } from "./processes";
import { Search, type Searchable } from "./search";
import { mount } from "./shell";
import { TimelineSection } from "./timeline";
import { proofOf, verdictSection } from "./verdict";

const KEY_HELP: [string, string][] = [
  ["[ ]", "In the timeline: an earlier or a later look"],
  ["← → ↑ ↓", "Among boxes: go to a neighbour, the parent or the largest child"],
  ["Enter Esc", "Among boxes: zoom in, zoom out"],
  ["d", "The next device"],
  ["n p", "The next or the previous process"],
];

/** The process that was examined and is largest. */
function mainProcess({ processes }: Job): number {
  const weights = processes.map(({ examined, outlines }) => {
    return outlines.reduce((total, outline) => total + outline.peak, 0) * (examined ? 1 : 1e-6);
  });
  return weights.reduce((best, weight, index) => (weight > (weights[best] ?? 0) ? index : best), 0);
}

/** The part of the page that is about one device of one process. */
class Inspector {
  readonly element: HTMLElement;
  sections: Searchable[] = [];
  holders: HoldersSection | undefined;
  index = 0;
  private device = "";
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
    this.menu = menu("Process", names, 0, (index) => void this.open(index));
    this.element = el("div", {}, el("div.scope", {}, this.devices, names.length > 1 && this.menu), this.body);
  }

  /** Without a device it stays on the host or the GPU, whichever it was on. */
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
    fill(
      this.devices,
      choice("Device", labels, first, (device) => this.show(timeline, device)),
    );
    this.show(timeline, first);
  }

  nextDevice(): void {
    const next = this.devices.querySelector("[aria-pressed=true] + button") ?? this.devices.querySelector("button");
    (next as HTMLElement | null)?.click();
  }

  private show(timeline: Timeline, deviceIndex: number): void {
    const { job, index } = this;
    const device = timeline.devices[deviceIndex];
    if (!device) return fill(this.body, hint("This snapshot has no memory on any GPU."));
    this.device = device.device;
    // Each rank has the same fault on a GPU of its own.
    const isHere = (finding: Finding) =>
      finding.processes.includes(index) && (finding.device === "host") === (device.device === "host");
    const scope: Scope = { job, timeline, device, findings: job.findings.filter(isHere) };
    this.life.abort();
    const { signal } = (this.life = new AbortController());
    const overTime = new TimelineSection(scope, (seconds) => holders.showLook(seconds), signal);
    const holders = (this.holders = new HoldersSection(scope, (seconds) => overTime.showLook(seconds), signal));
    const sections = [overTime, holders, peakSection(scope, signal)];
    this.sections = sections;
    // The page must not jump while the new sections find their heights.
    this.body.style.minHeight = `${this.body.clientHeight}px`;
    fill(this.body, ...sections.map((section) => section.element));
    afterLayout(() => this.body.style.removeProperty("min-height"));
    this.onChange();
  }
}

export async function showReport(job: Job): Promise<void> {
  const inspector = new Inspector(job, () => {
    processes?.markCurrent(inspector.index);
    search.refresh();
  });
  const verdict = verdictSection(job, async (finding) => {
    await inspector.open(finding.processes[0] ?? 0, finding.device);
    const proof = proofOf(finding);
    afterLayout(() => (proof === "holder" ? inspector.holders?.reveal(finding) : goTo(proof)));
  });
  const open = (index: number, device?: string) => void inspector.open(index, device).then(() => goTo("timeline"));
  const processes = job.processes.length > 1 ? processesSection(job, open) : undefined;
  const environment = environmentSection(job);
  const search = new Search("Search holders, lines, shapes…  /", () => {
    return [verdict, ...inspector.sections, ...(processes ? [processes] : []), environment];
  });
  const [node] = job.nodes;
  const where = job.nodes.length > 1 ? `on ${job.nodes.length} nodes` : node?.name && `on ${node.name}`;
  mount(
    {
      title: commandLine(node?.command ?? []) || "PyTorch snapshot",
      subtitle: job.is_snapshot ? "" : [where, ending(job)].filter(Boolean).join(", "),
      version: job.version,
      sections: ["Verdict", "Timeline", "Holders", "Peak", ...(processes ? ["Processes"] : []), "Environment"],
      search,
      keyHelp: KEY_HELP,
      keys: {
        d: () => inspector.nextDevice(),
        n: () => void inspector.open(inspector.index + 1),
        p: () => void inspector.open(inspector.index - 1),
      },
    },
    verdict.element,
    inspector.element,
    processes?.element,
    environment.element,
  );
  const problem = job.findings.find((finding) => finding.severity === "problem");
  await inspector.open(problem?.processes[0] ?? mainProcess(job), problem?.device);
}
