// Where the program ran, and with what.

import { remember } from "./address";
import { groupBy } from "./data";
import { el, fields, fill, goTo, heading, hint, menu, section } from "./dom";
import { filterRows, type Searchable } from "./search";
import type { Job, Machine } from "./types";
import { count, duration } from "./units";

const SUBJECTS: Record<string, string> = {
  machine: "Machine",
  runtime: "Runtime",
  gpu: "GPU",
  variable: "Variables",
  package: "Packages",
  library: "Libraries' builds",
};
/** A longer list starts folded. */
const LONGEST_OPEN = 12;

/** As a shell would take it. */
export function commandLine(command: string[]): string {
  return command
    .map((word) => (/^([\w@%+=:,./-]|\{\})+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`))
    .join(" ");
}

export function ending({ outcome, is_snapshot }: Pick<Job, "outcome" | "is_snapshot">): string {
  if (is_snapshot) return "a snapshot of PyTorch's allocator";
  const took = duration(outcome.seconds);
  const failed = outcome.failed_at_seconds === null ? "" : ` after ${duration(outcome.failed_at_seconds)}`;
  const cause = outcome.out_of_memory ? `out of memory${failed}, ` : "";
  if (outcome.left_running) return `${cause}watched for ${took} and left running`;
  if (!outcome.finished) return `${cause}unfinished after ${took}`;
  // Only a parent learns how a process ended, so an attached job has neither a signal nor a code.
  const { signal, exit_code } = outcome;
  return `${cause}${signal !== null ? `signal ${signal}` : exit_code !== null ? `exit code ${exit_code}` : "ended"} after ${took}`;
}

export function environmentSection(job: Job): Searchable & { element: HTMLElement } {
  const body = el("div.card");
  let rows: { row: HTMLElement; text: string }[] = [];

  function show(node: Machine | undefined): void {
    if (!node) return;
    rows = [];
    const lists = [...groupBy(node.facts, (fact) => fact.subject)].map(([subject, facts]) => {
      // The variables that bear on memory are those whose values were kept.
      facts.sort((a, b) => Number(a.value === null) - Number(b.value === null));
      const own = facts.map(({ name, value }) => {
        const shown = value === null ? el("span.dim", {}, "set; not recorded") : el("code", {}, value);
        return { row: el("div.fact", {}, el("span", {}, name), shown), text: `${name} ${value ?? ""}` };
      });
      rows.push(...own);
      const title = el("summary", {}, `${SUBJECTS[subject] ?? subject} `, el("span.dim", {}, count(facts.length)));
      const open = facts.length <= LONGEST_OPEN && subject !== "library" ? "" : undefined;
      return el("details", { open }, title, el("div.scroller", {}, ...own.map(({ row }) => row)));
    });
    const run = fields(
      ["command", el("code", {}, commandLine(node.command))],
      ["folder", node.working_folder && el("code", {}, node.working_folder)],
      ["node", node.name],
      [
        job.outcome.left_running ? "attached" : "began",
        node.unix_time > 0 && new Date(1000 * node.unix_time).toUTCString(),
      ],
      ["outcome", ending(job)],
    );
    const lacking = ["machine", "package", "library"].filter(
      (subject) => !node.facts.some((fact) => fact.subject === subject),
    );
    const lack =
      lacking.length > 0 &&
      hint(
        `Not in this recording: ${lacking
          .map((subject) => SUBJECTS[subject])
          .join(", ")
          .toLowerCase()}.`,
      );
    fill(body, el("div.about", {}, run, lack), el("div.subjects", {}, lists));
  }

  if (job.is_snapshot) {
    const element = section("environment", "Environment", heading("Environment", "A snapshot does not have one."));
    return { element, search: () => [] };
  }
  show(job.nodes[0]);
  const names = job.nodes.map((node) => node.name);
  const nodes = names.length > 1 && menu("Node", names, 0, (index) => show(job.nodes[index]));
  if (nodes) {
    const write = (index: string) => job.nodes[Number(index)] && show(job.nodes[(nodes.selectedIndex = Number(index))]);
    remember("node", () => String(nodes.selectedIndex), write);
  }
  const subtitle = "Only switches, and variables that bear on memory, have their values recorded.";
  return {
    element: section("environment", "Environment", heading("Environment", subtitle, nodes), body),
    search: (matches) =>
      filterRows(rows, matches).map(({ row, text }) => {
        const go = () => (row.closest("details")?.setAttribute("open", ""), goTo("environment"));
        return { where: "environment", text, go };
      }),
  };
}
