// Processes and ranks side by side, on shared scales.

import { jump, remember } from "./address";
import { align, Chart, valueAt } from "./chart";
import { highest } from "./data";
import { type Child, el, fill, heading, hint, legend, section, size, styled, table } from "./dom";
import { stack, stackKey } from "./ledger";
import { filterRows, type Searchable } from "./search";
import type { Job, Outline, Process } from "./types";
import { clock, count } from "./units";
import { TIME, View } from "./view";

/** More curves than this are a blur. Those with problems and the largest are drawn. */
const MOST_CURVES = 128;
const MOST_TREES = 2;
const GRID_STEPS = 600;

type Opener = (index: number, device?: string) => Promise<void>;

interface Side {
  name: string;
  measure: string;
  curve: "curve" | "proportional";
  has(device: string): boolean;
}

const GPU: Side = { name: "GPU", measure: "allocated", curve: "curve", has: (device) => device !== "host" };
const HOST: Side = { name: "RAM", measure: "resident", curve: "curve", has: (device) => device === "host" };
/** Pages that a forked worker copies show here alone. */
const PSS: Side = { ...HOST, measure: "with shared pages divided (PSS)", curve: "proportional" };

export function processName(job: Job, { pid, rank, name, node }: Process): string {
  const place = job.nodes.length > 1 ? ` on ${job.nodes[node]?.name}` : "";
  return `${rank === null ? (name ?? "process") : `rank ${rank}`}, pid ${pid}${place}`;
}

/** Of several GPUs, the fullest speaks for the process. */
function outlineOn(process: Process, side: Side): Outline | undefined {
  return process.outlines.filter((outline) => side.has(outline.device)).sort((a, b) => b.peak - a.peak)[0];
}

export function problemsOf(job: Job, index: number) {
  return job.findings.filter((finding) => finding.severity === "problem" && finding.processes.includes(index));
}

/** Curves that share their times are far cheaper to draw together. Of points that fall together, the highest stays. */
function onGrid(curve: [number, number][], step: number): [number, number][] {
  const points = new Map<number, number>();
  for (const [seconds, bytes] of curve) {
    const time = Math.round(seconds / step) * step || 0;
    points.set(time, Math.max(bytes, points.get(time) ?? 0));
  }
  return [...points];
}

function overlaidCurves(job: Job, side: Side, view: View, open: Opener): HTMLElement {
  const all = job.processes.flatMap((process, index) => {
    const outline = outlineOn(process, side);
    const isBlamed = problemsOf(job, index).some((finding) => side.has(finding.device));
    return outline ? [{ process, index, outline, isBlamed }] : [];
  });
  all.sort((a, b) => Number(a.isBlamed) - Number(b.isBlamed) || a.outline.peak - b.outline.peak);
  const drawn = all.slice(-MOST_CURVES);
  const { seconds, values } = align(
    drawn.map(({ outline }) => onGrid(outline[side.curve], job.outcome.seconds / GRID_STEPS)),
  );
  const nearest = (index: number, bytes: number) => {
    const heights = values.map((curve) => valueAt(curve, index));
    const distances = heights.map((height) => (height === null ? Infinity : Math.abs(height - bytes)));
    const at = distances.lastIndexOf(Math.min(...distances));
    const [curve, height = null] = [drawn[at], heights[at]];
    return curve && height !== null ? { ...curve, height } : undefined;
  };
  const hover = (index: number | null, bytes: number): Child => {
    const found = index !== null && nearest(index, bytes);
    if (!found) return null;
    const row = el("div.row", {}, el("span.name", {}, processName(job, found.process)), size(found.height));
    return [row, hint(`${found.outline.device} at ${view.format(seconds[index] ?? 0)}`)];
  };
  const series = drawn.map(({ isBlamed }, at) => ({
    values: values[at] ?? [],
    ...(isBlamed ? { colour: "blamed", width: 2 } : { colour: "curve", width: 1 }),
  }));
  const click = (index: number, bytes: number) => {
    const found = nearest(index, bytes);
    if (found) void jump(() => open(found.index, found.outline.device));
  };
  const name = `${side.name}, ${side.measure}`;
  const chart = new Chart({ name, view, height: 200, seconds, series, hover, click }, new AbortController().signal);
  const colours: [string, string][] = [
    ["a process with a problem here", "blamed"],
    [drawn.some(({ isBlamed }) => isBlamed) ? "another process" : "a process", "curve"],
  ];
  const key = legend(colours.filter(([, colour]) => series.some((each) => each.colour === colour)));
  key.prepend(el("li", {}, el("strong", {}, name)));
  if (all.length > drawn.length) key.append(el("li", {}, `the ${MOST_CURVES} largest of ${count(all.length)}`));
  return el("div", {}, key, chart.element);
}

export function processesSection(
  job: Job,
  open: Opener,
): Searchable & { element: HTMLElement; markCurrent(index: number): void } {
  const sides = [GPU, HOST].filter((side) => job.processes.some((process) => outlineOn(process, side)));
  const widest = sides.map((side) => highest(job.processes.map((process) => outlineOn(process, side)?.last ?? 0)));
  const rows = job.processes.map((process, index) => {
    const outlines = sides.map((side) => outlineOn(process, side));
    const problems = problemsOf(job, index);
    const cells = outlines.map((outline, side) => {
      const bar = outline?.last && el("div.bar", {}, stack(outline.kinds));
      if (bar) styled(bar, { width: `${(100 * (outline.last ?? 0)) / (widest[side] || 1)}%` });
      const last = outline?.last ? el("div.measured", {}, size(outline.last), el("div", {}, bar || null)) : null;
      return [el("td", {}, last), el("td.figure", {}, outline && size(outline.peak))];
    });
    const name = processName(job, process);
    const badges = problems.map((finding) => el("span.badge.problem", {}, finding.cause));
    const first = el("td", {}, el("button.link", { click: () => jump(() => open(index)) }, name), badges);
    const row = el("tr", { title: process.examined ? undefined : "Seen from outside only" }, first, cells);
    const keys = [problems.length, ...outlines.flatMap((outline) => [outline?.last ?? 0, outline?.peak ?? 0])];
    return { row, index, keys, name, text: [name, ...problems.map((finding) => finding.cause)].join(" ") };
  });
  const rank = (index: number) => job.processes[index]?.rank ?? Number.MAX_SAFE_INTEGER;
  let sorted = 0;
  const sortBy = (key: number) => {
    sorted = key;
    rows.sort((a, b) => (b.keys[key] ?? 0) - (a.keys[key] ?? 0) || rank(a.index) - rank(b.index) || a.index - b.index);
    fill(grid.lastElementChild ?? grid, ...rows.map(({ row }) => row));
    const headers = grid.querySelectorAll("th");
    headers.forEach((header, at) => header.setAttribute("aria-sort", at === key ? "descending" : "none"));
  };
  const titles = ["Process", ...sides.flatMap(({ name }) => [`${name}, at the last reading`, "Peak"])];
  const grid = table(
    titles.map((title, key) => el("button.link", { click: () => sortBy(key) }, title)),
    [],
  );
  sortBy(0);
  remember(
    "sort",
    () => String(sorted),
    (key) => sortBy(Number(key)),
  );
  const hasPss = job.processes.some((process) => outlineOn(process, PSS)?.proportional.length);
  const charted = hasPss ? [...sides, PSS] : sides;
  const view = new View(0, job.outcome.seconds, TIME);
  view.remember("processes-zoom");
  // Of many nodes, the fullest is the one to worry about.
  const fullest = job.trees.toSorted((a, b) => b.proportional_bytes - a.proportional_bytes).slice(0, MOST_TREES);
  const trees = fullest.map(({ node, processes, proportional_bytes, seconds }) =>
    hint(
      `At their peak${seconds === null ? "" : `, at ${clock(seconds)}`}, all ${processes} processes on ${node} had `,
      size(proportional_bytes),
      " of RAM together, shared pages counted once (PSS).",
    ),
  );
  const element = section(
    "processes",
    "Processes",
    heading("Processes", `${count(rows.length)} side by side. Click a curve or a name to open it.`, view.buttons()),
    el(
      "div.card",
      {},
      el("div.charts", {}, ...charted.map((side) => overlaidCurves(job, side, view, open))),
      el(
        "div.key",
        {},
        stackKey(job.processes.flatMap((process) => sides.map((side) => outlineOn(process, side)?.kinds ?? {}))),
      ),
      el("div.scroller", {}, grid),
    ),
    trees,
  );
  return {
    element,
    markCurrent: (current) =>
      rows.forEach(({ row, index }) => row.setAttribute("aria-current", String(index === current))),
    search: (matches) =>
      filterRows(rows, matches).map(({ name, index }) => ({ where: "process", text: name, go: () => open(index) })),
  };
}
