// The page of `memwhy diff --html`.

import { align, Chart, valueAt, View } from "./chart";
import { type Finding, highest, type Outcome, type Place } from "./data";
import { type Child, choice, el, excerpt, fields, fill, goTo, heading, hint, legend, path, prose } from "./dom";
import { placeText, section, size, styled, swatch, table } from "./dom";
import { commandLine, ending } from "./environment";
import { byKind, stack } from "./ledger";
import { filterRows, Search, type Searchable } from "./search";
import { mount } from "./shell";
import { bytes, clock, count, exactBytes, progress } from "./units";
import { findingCard, remark, sentence } from "./verdict";

type Sizes = { before_bytes: number | null; after_bytes: number | null };
type RowChange = Sizes & { device: string; kind: string; label: string | null; before_label: string | null };
type Total = Sizes & { device: string; measure: string };
type Side = { command: string[]; is_snapshot: boolean; outcome: Outcome; tree_bytes: number | null };
type Curve = { device: string; points: [seconds: number, bytes: number][] };

export interface Comparison {
  version: string;
  files: [string, string];
  curves: [Curve[], Curve[]];
  finding_places: (Place | null)[];
  holder_places: (Place | null)[];
  diff: {
    verdict: keyof typeof VERDICTS;
    summary: string;
    before: Side;
    after: Side;
    findings: { fate: keyof typeof FATES; before: Finding | null; after: Finding | null }[];
    totals: Total[];
    ledger: RowChange[];
    peak_ledger: RowChange[];
    holders: (Sizes & { device: string; holder: string; before_members: number; after_members: number })[];
    environment: {
      name: string;
      before: string | null;
      after: string | null;
      subject: string;
      reason: string | null;
    }[];
    processes: (Sizes & { name: string })[];
    caveats: string[];
  };
}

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

function verdictPart({ diff, files, finding_places }: Comparison): Part {
  const [headline, tone] = VERDICTS[diff.verdict];
  const cards = diff.findings.map(({ fate, before, after }, index) => {
    const finding = after ?? before;
    if (!finding) return null;
    const earlier = fate === "remains" && before ? [{ label: "before", text: before.summary }] : [];
    const shown = { ...finding, evidence: [...earlier, ...finding.evidence], seconds_to_limit: null };
    const tone = fate === "gone" ? "healthy" : finding.severity;
    return findingCard(shown, { place: finding_places[index] ?? undefined, tone, fate: FATES[fate] });
  });
  const runs = SIDES.map((side, index): [string, Child] => {
    const command = el("code.dim", {}, commandLine(diff[side].command));
    return [side, [el("strong", {}, files[index]), `, ${ending(diff[side])} `, command]];
  });
  const element = section(
    "verdict",
    "Verdict",
    el("header", {}, el(`h1.${tone}`, {}, headline), el("p", {}, prose(sentence(diff.summary)))),
    fields(...runs),
    cards,
    diff.caveats.map((caveat) => remark("unsure", "caveat", prose(caveat))),
  );
  return { title: "Verdict", element, search: () => [] };
}

function overlaidRuns({ diff, curves }: Comparison, { device }: Total, position: number): Child {
  const { is_snapshot } = diff.after;
  // The runs may have numbered their GPUs differently.
  const points = curves.map((all) => {
    const gpus = all.filter((curve) => curve.device !== "host");
    return (all.find((curve) => curve.device === device) ?? (device === "host" ? null : gpus[position]))?.points ?? [];
  });
  const { seconds, values } = align(points);
  if (seconds.length < 2 || is_snapshot !== diff.before.is_snapshot) return null;
  const view = new View(0, seconds.at(-1) ?? 0, is_snapshot ? progress : clock);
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

function deviceCard(comparison: Comparison, total: Total, all: RowChange[]): Searchable & { element: HTMLElement } {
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
  const present = Object.keys({ ...kinds[0], ...kinds[1] }).filter((kind) =>
    kinds.some((each) => (each[kind] ?? 0) >= NOISE),
  );
  const summary = el("div.totals", {}, title, fields(...bars), legend(present.map((kind) => [kind, kind])));
  const gpus = comparison.diff.totals.filter(({ device }) => device !== "host");
  const top = el("div.charts", {}, summary, overlaidRuns(comparison, total, gpus.indexOf(total)));
  return { element: el("div.card.device", {}, top, grid.element), search: grid.search };
}

function ledgersPart(comparison: Comparison, onChange: () => void): Part {
  const { totals, ledger, peak_ledger, processes } = comparison.diff;
  const moments = [ledger, peak_ledger].map((rows) => {
    const measured = totals.filter((total) => rows.some((row) => row.device === total.device));
    measured.sort((a, b) => Math.abs(change(b)) - Math.abs(change(a)));
    const cards = measured.map((total) => deviceCard(comparison, total, rows));
    return { cards, element: el("div", {}, ...cards.map((card) => card.element)) };
  });
  let moment = moments[0];
  const body = el("div", {}, moment?.element);
  const choose = (index: number) => (fill(body, (moment = moments[index])?.element), onChange());
  const switcher = peak_ledger.length > 0 && choice("Moment", ["At the last look", "At the peak"], 0, choose);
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
      el("span.dim", {}, ` on ${holder.device}`, counts),
      excerpt(place),
    ];
    return { ...holder, name, text: `${holder.holder} ${place ? placeText(place) : ""}` };
  });
  return listPart("Holders", "holder", lines.length > 0 ? "Largest change first." : "No change was found.", lines);
}

function processesPart({ diff }: Comparison): Part {
  const lines: Line[] = diff.processes.map((process) => ({ ...process, text: process.name }));
  const [before_bytes, after_bytes] = [diff.before.tree_bytes, diff.after.tree_bytes];
  const name = "all together on the host, shared pages counted once";
  if (before_bytes !== null && after_bytes !== null) lines.push({ name, text: name, before_bytes, after_bytes });
  return listPart("Processes", "process", "The host and the GPUs together, at the last look.", lines);
}

function environmentPart({ diff }: Comparison): Part {
  const rows = diff.environment.map(({ name, before, after, subject, reason }) => {
    const value = (text: string | null) =>
      text ? el("code", {}, text) : el("span.dim", {}, text === null ? (ABSENT[subject] ?? "none") : "empty");
    const cells = [el("strong", {}, name), value(before), value(after), prose(reason ?? "")];
    return {
      row: el("tr", {}, ...cells.map((cell) => el("td", {}, cell))),
      text: `${name} ${before ?? ""} ${after ?? ""}`,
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

export function showDiff(comparison: Comparison): void {
  const search = new Search("Search rows, holders, packages…  /", () => parts);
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
}
