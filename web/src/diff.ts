// The page of `memwhy diff --html`.

import { followAddress, rememberChoice } from "./address";
import { align, Chart, valueAt } from "./chart";
import { highest } from "./data";
import { type Child, choice, el, excerpt, fields, fill, goTo, heading, hint, legend, path, prose } from "./dom";
import { placeText, section, size, styled, swatch, table } from "./dom";
import { commandLine, ending } from "./environment";
import { findingCard } from "./finding";
import { byKind, stack, stackKey } from "./ledger";
import { filterRows, Search, type Searchable, searchParts } from "./search";
import { mount } from "./shell";
import type { Comparison, RowChange, TotalChange } from "./types";
import { bytes, count, exactBytes } from "./units";
import { caveat, headline, sentence } from "./verdict";
import { PROGRESS, TIME, View } from "./view";

const VERDICTS = {
  "new-problem": ["Worse", "problem"],
  "not-fixed": ["Not fixed", "problem"],
  "partly-fixed": ["Partly fixed", "unsure"],
  unconfirmed: ["Unconfirmed", "unsure"],
  fixed: ["Fixed", "healthy"],
  "no-problem": ["No problem found in either", "neutral"],
} as const;
const FATES = { new: "new", remains: "still there", gone: "gone" };
const SIDES = ["before", "after"] as const;
const ABSENT: Record<string, string> = { variable: "unset", library: "not loaded", package: "not installed" };
const NOISE = 1 << 20;

type Sizes = { before_bytes: number | null; after_bytes: number | null };
type Part = Searchable & { title: string; element: HTMLElement };
type Line = Sizes & { name: Child; text: string };

const change = ({ before_bytes, after_bytes }: Sizes) => (after_bytes ?? 0) - (before_bytes ?? 0);

function signed(amount: number): HTMLElement {
  const tone = Math.abs(amount) < NOISE ? "neutral" : amount > 0 ? "problem" : "healthy";
  return el(`span.size.change.${tone}`, { title: exactBytes(amount) }, `${amount > 0 ? "+" : ""}${bytes(amount)}`);
}

/** A table of changes, each with a bar to the left or the right of a common line. */
function changes(id: string, noun: string, lines: Line[]): Searchable & { element: HTMLElement } {
  // Against the sizes themselves, noise stays as small as it is.
  const largest = highest(lines.flatMap((line) => [Math.abs(change(line)), (line.before_bytes ?? 0) / 4, NOISE]));
  const rows = lines.map((line) => {
    const bar = el(`i.${change(line) > 0 ? "problem" : "healthy"}`);
    styled(bar, { width: `${(50 * Math.abs(change(line))) / largest}%` });
    const sizes = [line.before_bytes, line.after_bytes].map((amount) => (amount === null ? "none" : size(amount)));
    const cells = [line.name, ...sizes, signed(change(line)), el("div.swing", {}, bar)];
    return { ...line, row: el("tr", {}, ...cells.map((cell) => el("td", {}, cell))) };
  });
  const grid = table(
    [sentence(noun), "Before", "After", "Change", ""],
    rows.map(({ row }) => row),
  );
  return {
    element: el("div.scroller.changes", {}, grid),
    search: (matches) =>
      filterRows(rows, matches).map((line) => ({
        where: noun,
        text: line.text,
        bytes: change(line),
        go: () => goTo(id),
      })),
  };
}

function verdictPart({ diff, files, cards }: Comparison): Part {
  const [title, tone] = VERDICTS[diff.verdict];
  const findings = diff.findings.flatMap(({ fate, before }, index) => {
    const card = cards[index];
    if (!card) return [];
    const earlier = fate === "remains" && before ? [{ label: "before", text: before.summary }] : [];
    const shown = { ...card, evidence: [...earlier, ...card.evidence], seconds_to_limit: null };
    return findingCard(shown, { tone: fate === "gone" ? "healthy" : card.severity, fate: FATES[fate] });
  });
  const runs = SIDES.map((side, index): [string, Child] => {
    const command = el("code.dim", {}, commandLine(diff[side].command));
    return [side, [el("strong", {}, files[index]), `, ${ending(diff[side])} `, command]];
  });
  const [top, rest] = [headline(tone, title, [diff.summary]), [...findings, ...diff.caveats.map(caveat)]];
  const element = section("verdict", "Verdict", top.element, fields(...runs), ...rest.map((part) => part.element));
  return { title: "Verdict", element, search: searchParts("verdict", [top, ...rest]) };
}

function overlaidRuns({ diff, curves }: Comparison, { device }: TotalChange, position: number, moment: number): Child {
  const { is_snapshot } = diff.after;
  // The runs may have numbered their GPUs differently.
  const points = curves.map((all) => {
    const gpus = all.filter((curve) => curve.device !== "host");
    return (all.find((curve) => curve.device === device) ?? (device === "host" ? null : gpus[position]))?.points ?? [];
  });
  const { seconds, values } = align(points);
  if (seconds.length < 2 || is_snapshot !== diff.before.is_snapshot) return null;
  const view = new View(0, seconds.at(-1) ?? 0, is_snapshot ? PROGRESS : TIME);
  view.remember(`zoom-${moment}-${device}`);
  const series = SIDES.map((colour, side) => ({ colour, width: 2, values: values[side] ?? [] }));
  const hover = (index: number | null) =>
    index !== null && [
      hint(view.format(seconds[index] ?? 0)),
      series.map(({ colour, values }) => {
        const amount = valueAt(values, index);
        return amount !== null && el("div.row", {}, swatch(colour), el("span.name", {}, colour), size(amount));
      }),
    ];
  const name = `${device === "host" ? "Resident" : "Allocated"} over time`;
  const chart = new Chart({ name, view, height: 210, seconds, series, hover }, new AbortController().signal);
  const key = legend(SIDES.map((side) => [side, side]));
  key.prepend(el("li", {}, el("strong", {}, name)));
  return el("div", {}, key, chart.element);
}

function deviceCard(
  comparison: Comparison,
  total: TotalChange,
  all: RowChange[],
  moment: number,
): Searchable & { element: HTMLElement } {
  const rows = all.filter((row) => row.device === total.device);
  const kinds = SIDES.map((side) => byKind(rows.map((row) => ({ ...row, bytes: row[`${side}_bytes`] ?? 0 }))));
  const [before = 0, after = 0] = kinds.map((each) => Object.values(each).reduce((sum, amount) => sum + amount, 0));
  const bars = [before, after].map((amount, side): [string, Child] => {
    const bar = styled(el("div.bar", {}, stack(kinds[side] ?? {})), {
      width: `${(100 * amount) / Math.max(before, after)}%`,
    });
    return [SIDES[side] ?? "", el("div.measured", {}, size(amount), el("div", {}, bar))];
  });
  const lines: Line[] = rows
    .filter((row) => Math.abs(change(row)) >= NOISE)
    .map((row) => {
      const label = [row.label, row.before_label && `(was ${row.before_label})`].filter(Boolean).join(" ");
      const name = el("div.row", {}, swatch(row.kind), row.kind, el("span.dim", {}, label));
      return { ...row, name, text: `${total.device} ${row.kind} ${label}` };
    });
  const [before_bytes = 0, after_bytes = 0] = SIDES.map((side, index) => {
    return lines.reduce((rest, line) => rest - (line[`${side}_bytes`] ?? 0), index ? after : before);
  });
  const rest = {
    before_bytes,
    after_bytes,
    name: el("span.dim", {}, "rows that changed by less than a MiB"),
    text: "",
  };
  const grid = changes("ledgers", "row", [...lines, rest]);
  const title = el("h2", {}, `${total.device} `, signed(after - before), el("span.hint", {}, ` ${total.measure}`));
  const summary = el("div.totals", {}, title, fields(...bars), stackKey(kinds));
  const gpus = comparison.diff.totals.filter(({ device }) => device !== "host");
  const top = el("div.charts", {}, summary, overlaidRuns(comparison, total, gpus.indexOf(total), moment));
  return { element: el("div.card.device", {}, top, grid.element), search: grid.search };
}

function ledgersPart(comparison: Comparison, onChange: () => void): Part {
  const { totals, ledger, peak_ledger, processes } = comparison.diff;
  const moments = [ledger, peak_ledger].map((rows, moment) => {
    const measured = totals.filter((total) => rows.some((row) => row.device === total.device));
    measured.sort((a, b) => Math.abs(change(b)) - Math.abs(change(a)));
    const cards = measured.map((total) => deviceCard(comparison, total, rows, moment));
    return { cards, element: el("div", {}, ...cards.map((card) => card.element)) };
  });
  let moment = moments[0];
  const body = el("div", {}, moment?.element);
  const choose = (index: number) => (fill(body, (moment = moments[index])?.element), onChange());
  const switcher = peak_ledger.length > 0 && choice("Moment", ["At the last reading", "At the peak"], 0, choose);
  if (switcher) rememberChoice("moment", switcher);
  const whose = processes.length > 1 ? `Of ${processes[0]?.name}, which changed most. ` : "";
  const subtitle = totals.length > 0 ? `${whose}Largest change first.` : "One of the runs has no ledger to compare.";
  return {
    title: "Ledgers",
    element: section("ledgers", "Ledgers", heading("Ledgers", subtitle, switcher), body),
    search: (matches) => moment?.cards.flatMap((card) => card.search(matches)) ?? [],
  };
}

function listPart(title: string, noun: string, subtitle: string, lines: Line[]): Part {
  const id = title.toLowerCase();
  const { element, search } = changes(id, noun, lines);
  return {
    title,
    search,
    element: section(id, title, heading(title, subtitle), lines.length > 0 && el("div.card", {}, element)),
  };
}

function holdersPart({ diff, holder_places }: Comparison): Part {
  const lines = diff.holders.map((holder, index) => {
    const place = holder_places[index] ?? undefined;
    const members = [holder.before_members, holder.after_members];
    const counts = highest(members) > 1 && `, ${members.map(count).join(" → ")} objects`;
    const name = [
      el("strong", {}, path(holder.holder)),
      el("span.dim", {}, holder.device === "host" ? " in RAM" : ` on ${holder.device}`, counts),
      excerpt(place),
    ];
    return { ...holder, name, text: `${holder.holder} ${place ? placeText(place) : ""}` };
  });
  return listPart("Holders", "holder", lines.length > 0 ? "Largest change first." : "No change was found.", lines);
}

function processesPart({ diff }: Comparison): Part {
  const lines: Line[] = diff.processes.map((process) => ({ ...process, text: process.name }));
  const part = listPart("Processes", "process", "RAM and the GPUs together, at the last reading.", lines);
  // It is another measure at another moment, so among the rows it would pass for their sum.
  const [before, after] = [diff.before.tree_bytes, diff.after.tree_bytes];
  if (before !== null && after !== null) {
    const lead = "At their peak, with shared pages counted once (PSS), all processes together had ";
    part.element.append(hint(lead, size(before), " of RAM before and ", size(after), " after."));
  }
  return part;
}

function environmentPart({ diff }: Comparison): Part {
  const rows = diff.environment.map(({ name, before, after, subject, reason }) => {
    const value = (text: string | null) =>
      text ? el("code", {}, text) : el("span.dim", {}, text === null ? (ABSENT[subject] ?? "none") : "empty");
    const cells = [el("strong", {}, name), value(before), value(after), prose(reason ?? "")];
    return {
      row: el("tr", {}, ...cells.map((cell) => el("td", {}, cell))),
      text: `${name} ${before ?? ""} ${after ?? ""} ${reason ?? ""}`.trim(),
    };
  });
  const grid = table(
    ["Name", "Before", "After", "Why it may matter"],
    rows.map(({ row }) => row),
  );
  const subtitle = rows.length > 0 ? "Likeliest culprit first." : "No difference was found.";
  const card = rows.length > 0 && el("div.card", {}, el("div.scroller.differences", {}, grid));
  return {
    title: "Environment",
    element: section("environment", "Environment", heading("Environment", subtitle), card),
    search: (matches) =>
      filterRows(rows, matches).map(({ text }) => ({ where: "environment", text, go: () => goTo("environment") })),
  };
}

export async function showDiff(comparison: Comparison): Promise<void> {
  const search = new Search("Search findings, holders, packages…  /", () => parts);
  const parts = [
    verdictPart(comparison),
    ledgersPart(comparison, () => search.refresh()),
    holdersPart(comparison),
    ...(comparison.diff.processes.length > 1 ? [processesPart(comparison)] : []),
    environmentPart(comparison),
  ];
  const { version, files } = comparison;
  const sections = parts.map((part) => part.title);
  mount({ title: files.join(" → "), subtitle: "", version, sections, search }, ...parts.map((part) => part.element));
  await followAddress();
}
