// The page of `memwhy fit --html`.

import { followAddress } from "./address";
import { align, Chart, type Scale } from "./chart";
import { highest } from "./data";
import { type Child, el, fields, heading, hint, legend, section, size, styled, swatch, table } from "./dom";
import { commandLine } from "./environment";
import { flags, limitLine } from "./overlays";
import { mount } from "./shell";
import type { Answer, Fit, Need, Part } from "./types";
import { bytes, count } from "./units";
import { caveat, headline } from "./verdict";
import { SIZE, View } from "./view";

/** The limit is drawn if it is within this many times the highest figure. */
const NEAR_LIMIT = 4;
const CURVES = [
  { name: "in all", colour: "tensors", bytes: "total_bytes" },
  { name: "tensors", colour: "context", bytes: "allocated_bytes" },
] as const;

/** Its figures are only those that it had reached. */
const isCutShort = ({ ending }: Need) => ending === "out-of-memory" || ending === "failed";

/** The terminal has the same words, in `render/fit.rs`. */
function outcome({ largest, planned_bytes, limit_bytes }: Answer, need: Need): string {
  if (isCutShort(need)) return need.ending === "failed" ? "failed" : "ran out of memory";
  if (need.fits) return !need.ending && largest !== null && need.size > largest ? "may fit" : "fits";
  return planned_bytes < need.total_bytes && need.total_bytes <= limit_bytes ? "too near the limit" : "does not fit";
}

/** By size. Where a size was run, the run speaks. */
function withRuns({ runs }: Answer, predictions: Need[]): Need[] {
  const unrun = predictions.filter((need) => !runs.some((run) => run.size === need.size));
  return [...runs, ...unrun].sort((a, b) => a.size - b.size);
}

function verdictSection({ answer, opening, caveats }: Fit): HTMLElement {
  const [title = "", ...rest] = opening.flatMap((line) => line.split(/(?<=\.) (?=[A-Z])/));
  const { predictions } = answer;
  const allFit = answer.largest !== null || (predictions.length > 0 && predictions.every((need) => need.fits));
  const tone = answer.verified ? "healthy" : allFit ? "unsure" : "problem";
  const parts = [headline(tone, title, rest), ...caveats.map(caveat)];
  return section("verdict", "Verdict", ...parts.map((part) => part.element));
}

function sizesTable(answer: Answer): { element: HTMLElement; markNearest(wanted: number): void } {
  const rows = withRuns(answer, answer.predictions).map((need) => {
    const figures = [need.allocated_bytes, need.total_bytes].map((amount) => !isCutShort(need) && size(amount));
    const cells = [count(need.size), ...figures, need.ending ? "run" : "predicted", outcome(answer, need)];
    return { need, row: el("tr", {}, ...cells.map((cell) => el("td", {}, cell))) };
  });
  const grid = table(
    ["Size", "Tensors", "In all", "From", "Outcome"],
    rows.map(({ row }) => row),
  );
  return {
    element: el("div.sizes", {}, grid),
    markNearest(wanted) {
      const [first] = rows.toSorted((a, b) => Math.abs(a.need.size - wanted) - Math.abs(b.need.size - wanted));
      rows.forEach(({ row }) => row.setAttribute("aria-current", String(row === first?.row)));
    },
  };
}

function runDots({ runs }: Answer, view: View, scale: Scale): Child {
  return runs
    .filter((run) => view.has(run.size))
    .map((run) => {
      const dot = el(`div.dot.${isCutShort(run) ? "problem.cut-short" : run.fits ? "healthy" : "problem"}`);
      return styled(dot, { left: scale.x(run.size), bottom: scale.y(run.total_bytes) });
    });
}

/** What must stay free below the limit: for a run, and below that for a prediction, where there are any. */
function marginsOf({ answer, curve }: Fit) {
  const { limit_bytes, usable_bytes, planned_bytes } = answer;
  return [
    { name: "the margin", style: "margin", from: usable_bytes, until: limit_bytes },
    {
      name: "a prediction's margin",
      style: "margin.planned",
      from: curve.length > 0 ? planned_bytes : usable_bytes,
      until: usable_bytes,
    },
  ].filter(({ from, until }) => from < until);
}

function curveSection(fit: Fit): HTMLElement {
  const { answer, curve, formula, checked, margin } = fit;
  const [needs, margins] = [withRuns(answer, curve), marginsOf(fit)];
  const points = CURVES.map(({ bytes }) => curve.map((need): [number, number] => [need.size, need[bytes]]));
  const { seconds: sizes, values } = align([...points, needs.map((need) => [need.size, 0])]);
  const view = new View(0, sizes.at(-1) ?? 0, SIZE);
  view.remember("zoom");
  const grid = sizesTable(answer);
  const hover = (index: number | null): Child => {
    const need = index !== null && needs.find((each) => each.size === sizes[index]);
    if (!need) return null;
    const row = ({ name, colour, bytes }: (typeof CURVES)[number]) =>
      el("div.row", {}, swatch(colour), el("span.name", {}, name), size(need[bytes]));
    const title = `size ${count(need.size)}, ${need.ending ? "run" : "predicted"}: ${outcome(answer, need)}`;
    return [el("strong.row", {}, title), !isCutShort(need) && CURVES.map(row)];
  };
  const reach = () => {
    const most = highest(needs.filter((need) => view.has(need.size)).map((need) => need.total_bytes));
    return answer.limit_bytes <= NEAR_LIMIT * most ? Math.max(most, answer.limit_bytes) : most;
  };
  const { largest } = answer;
  const lead = answer.is_at_max ? "at least" : "largest:";
  const marks =
    largest === null ? [] : [{ kind: "mark" as const, seconds: largest, label: `${lead} ${count(largest)}` }];
  const chart = new Chart(
    {
      name: "Memory by size",
      view,
      height: 340,
      seconds: sizes,
      series: CURVES.map(({ colour }, index) => ({ colour, width: 2, values: values[index] ?? [] })),
      reach,
      overlay: (scale) => [
        answer.limit_bytes <= scale.top &&
          margins.map(({ style, from, until }) =>
            styled(el(`div.${style}`), { bottom: scale.y(from), height: scale.y(until - from) }),
          ),
        limitLine(`the limit, ${bytes(answer.limit_bytes)}`, answer.limit_bytes, scale),
        flags(marks, view, scale, true),
        runDots(answer, view, scale),
      ],
      hover,
      click: (index) => grid.markNearest(sizes[index] ?? 0),
    },
    new AbortController().signal,
  );
  if (largest !== null) grid.markNearest(largest);
  const key = legend(curve.length > 0 ? CURVES.map(({ name, colour }) => [`${name}, predicted`, colour]) : []);
  key.append(
    el("li", {}, el("span.dot.healthy"), "a run that fitted"),
    el("li", {}, el("span.dot.problem"), "a run that did not"),
  );
  if (answer.runs.some(isCutShort))
    key.append(el("li", {}, el("span.dot.problem.cut-short"), "a run that was cut short, at what it had reached"));
  key.append(...margins.map(({ name, style }) => el("li", {}, el(`span.swatch.${style}`), name)));
  const notes = fields(["tensors", formula], ["checked", checked], ["margin", margin]);
  const where = answer.device === "host" ? "in RAM" : `on ${answer.device}`;
  return section(
    "curve",
    "Curve",
    heading(
      "Curve",
      `What each ${curve.length > 0 ? "size needs" : "run took"} ${where}. Drag to zoom.`,
      view.buttons(),
    ),
    el("div.card", {}, el("div.charts", {}, el("div", {}, key, chart.element, notes)), grid.element),
  );
}

function peakSection({ peak_size, peak_by_role, peak_by_line }: Answer): HTMLElement {
  const list = (title: string, parts: Part[]) => {
    const row = ({ name, bytes }: Part) => el("div.row", {}, el("span.name", {}, name), size(bytes));
    return el("div", {}, el("h3", {}, title), parts.length > 0 ? parts.map(row) : hint("No tensors were seen."));
  };
  const lists = [list("By role", peak_by_role), list("What grows with the size, by line", peak_by_line)];
  const top = heading("Peak", `The tensors that are alive at the peak, at size ${count(peak_size)}.`);
  return section("peak", "Peak", top, el("div.card.charts", {}, lists));
}

export async function showFit(fit: Fit): Promise<void> {
  const peak = fit.answer.peak_by_role.length > 0 && peakSection(fit.answer);
  const [title, sections] = [`fit ${commandLine(fit.command)}`, ["Verdict", "Curve", ...(peak ? ["Peak"] : [])]];
  const subtitle = `${count(fit.answer.runs.length)} runs`;
  mount({ title, subtitle, version: fit.version, sections }, verdictSection(fit), curveSection(fit), peak);
  await followAddress();
}
