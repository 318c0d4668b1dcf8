// The page of `memwhy fit --html`.

import { followAddress } from "./address";
import { align, Chart, type Scale } from "./chart";
import { highest } from "./data";
import { type Child, el, fields, heading, hint, legend, section, size, styled, swatch, table } from "./dom";
import { commandLine } from "./environment";
import { flags, limitLine } from "./overlays";
import { mount } from "./shell";
import type { Answer, Fit, Need, Part } from "./types";
import { count } from "./units";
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

function outcome(need: Need): string {
  if (isCutShort(need)) return need.ending === "failed" ? "failed" : "ran out of memory";
  return need.fits ? "fits" : "does not fit";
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
    const cells = [count(need.size), ...figures, need.ending ? "run" : "predicted", outcome(need)];
    return { need, row: el("tr", {}, ...cells.map((cell) => el("td", {}, cell))) };
  });
  const grid = table(
    ["Size", "Tensors", "In all", "From", "Outcome"],
    rows.map(({ row }) => row),
  );
  return {
    element: el("div.scroller", {}, grid),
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
      const dot = el(`div.dot.${run.fits && !isCutShort(run) ? "healthy" : "problem"}`);
      return styled(dot, { left: scale.x(run.size), bottom: scale.y(run.total_bytes) });
    });
}

function curveSection({ answer, curve, formula }: Fit): HTMLElement {
  const needs = withRuns(answer, curve);
  const points = CURVES.map(({ bytes }) => curve.map((need): [number, number] => [need.size, need[bytes]]));
  const { seconds: sizes, values } = align([...points, needs.map((need) => [need.size, 0])]);
  const view = new View(0, sizes.at(-1) ?? 0, SIZE);
  const grid = sizesTable(answer);
  const hover = (index: number | null): Child => {
    const need = index !== null && needs.find((each) => each.size === sizes[index]);
    if (!need) return null;
    const row = ({ name, colour, bytes }: (typeof CURVES)[number]) =>
      el("div.row", {}, swatch(colour), el("span.name", {}, name), size(need[bytes]));
    const title = `size ${count(need.size)}, ${need.ending ? "run" : "predicted"}: ${outcome(need)}`;
    return [el("strong.row", {}, title), !isCutShort(need) && CURVES.map(row)];
  };
  const reach = () => {
    const most = highest(needs.filter((need) => view.has(need.size)).map((need) => need.total_bytes));
    return answer.limit_bytes <= NEAR_LIMIT * most ? Math.max(most, answer.limit_bytes) : most;
  };
  const { largest } = answer;
  const marks =
    largest === null ? [] : [{ kind: "mark" as const, seconds: largest, label: `largest: ${count(largest)}` }];
  const chart = new Chart(
    {
      name: "Memory by size",
      view,
      height: 340,
      seconds: sizes,
      series: CURVES.map(({ colour }, index) => ({ colour, width: 2, values: values[index] ?? [] })),
      reach,
      overlay: (scale) => [
        limitLine("the limit", answer.limit_bytes, scale),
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
  const check = answer.checks.at(-1);
  const error = check && `${check.error < 0 ? "−" : "+"}${Math.abs(100 * check.error).toFixed(1)}%`;
  const notes = fields(
    ["tensors", formula],
    ["checked", check && `at ${count(check.size)}, which the model had not seen, it was off by ${error}`],
  );
  const where = answer.device === "host" ? "in RAM" : `on ${answer.device}`;
  return section(
    "curve",
    "Curve",
    heading("Curve", `What each size needs ${where}. Drag to zoom.`, view.buttons()),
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
