// The page of `memwhy report --html`.

import { followAddress, jump } from "./address";
import { goTo, laidOut } from "./dom";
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
  const inspector = new Inspector(job, () => {
    processes?.markCurrent(inspector.index);
    search.refresh();
  });
  const verdict = verdictSection(job, (finding) =>
    jump(async () => {
      await inspector.open(finding.processes[0] ?? 0, finding.device);
      await laidOut();
      const proof = proofOf(finding);
      if (proof === "holder") inspector.holders?.reveal(finding);
      else goTo(proof);
    }),
  );
  const open = (index: number, device?: string) => inspector.open(index, device).then(() => goTo("timeline"));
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
        n: () => jump(() => inspector.open(inspector.index + 1)),
        p: () => jump(() => inspector.open(inspector.index - 1)),
      },
    },
    verdict.element,
    inspector.element,
    processes?.element,
    environment.element,
  );
  const problem = job.findings.find((finding) => finding.severity === "problem");
  await followAddress({
    read: () => ({ process: String(inspector.index), device: inspector.device }),
    async open({ process, device = problem?.device ?? "" }) {
      const isNamed = process && job.processes[Number(process)];
      const index = isNamed ? Number(process) : (problem?.processes[0] ?? mainProcess(job));
      if (!device || index !== inspector.index || device !== inspector.device) await inspector.open(index, device);
    },
  });
}
