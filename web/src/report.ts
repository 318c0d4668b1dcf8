// The page of `memwhy report --html`.

import { type Address, followAddress, noteAddress } from "./address";
import { afterLayout, goTo } from "./dom";
import { commandLine, ending, environmentSection } from "./environment";
import { Inspector } from "./inspector";
import { processesSection } from "./processes";
import { Search } from "./search";
import { mount } from "./shell";
import type { Job } from "./types";
import { proofOf, verdictSection } from "./verdict";

const KEY_HELP: [string, string][] = [
  ["[ ]", "In the timeline: an earlier or a later column"],
  ["← → ↑ ↓", "Among boxes: go to a neighbour, the parent or the largest child"],
  ["Enter Esc", "Among boxes: zoom in or open the layers, zoom out"],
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

export async function showReport(job: Job): Promise<void> {
  let isFollowingAddress = false;
  const inspector = new Inspector(job, () => {
    if (!isFollowingAddress) noteAddress({ process: String(inspector.index), device: inspector.device });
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
  await followAddress(async ({ process, device }: Address) => {
    const index = process && job.processes[Number(process)] ? Number(process) : undefined;
    const isOpen = inspector.device !== "";
    const isOnShow =
      (index ?? inspector.index) === inspector.index && (device ?? inspector.device) === inspector.device;
    if (isOpen && isOnShow) return;
    isFollowingAddress = true;
    await inspector.open(index ?? problem?.processes[0] ?? mainProcess(job), device ?? problem?.device);
    isFollowingAddress = false;
  });
}
