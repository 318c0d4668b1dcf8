// Live bytes over time, by the line that allocated them.

import { remember } from "./address";
import { Chart } from "./chart";
import { highest, type Scope, sum } from "./data";
import { type Child, el, fill, goTo, hint, placeText, size, swatch } from "./dom";
import { flags } from "./overlays";
import type { Searchable } from "./search";
import type { Allocated, Column, Sourced } from "./types";
import type { View } from "./view";

interface Band {
  name: string;
  colour: string;
  place?: Sourced | undefined;
  /** Its index in `lines`, unless it stands for the rest. */
  line?: number;
  bytes: number[];
}

/** From the bottom. They add up to the most that was allocated in each interval. */
function bandsOf({ job, findings }: Scope, { lines, lowest, highest }: Allocated): Band[] {
  const blamed = findings.filter((finding) => finding.severity === "problem").map((finding) => finding.place);
  const firstBlamed = lines.find(({ place }) => place !== null && blamed.includes(place));
  const named = lines.map((line, index) => ({
    ...line,
    line: index,
    colour: line === firstBlamed ? "blamed" : line.name === "imports" ? "context" : `line-${index}`,
    place: job.places[line.place ?? -1],
  }));
  // What is steady goes underneath, so that it stays level and what changes shows its own shape.
  const unrest = ({ bytes }: Band) => sum(bytes.map((value, at) => Math.abs(value - (bytes[bytes.length >> 1] ?? at))));
  const others = lowest.map((total, at) => total - sum(lines.map((line) => line.bytes[at] ?? 0)));
  return [
    ...named.sort((a, b) => unrest(a) - unrest(b)),
    { name: "other lines", colour: "band", bytes: others },
    { name: "short-lived", colour: "band-faint", bytes: highest.map((most, at) => most - (lowest[at] ?? 0)) },
  ].filter((band) => band.bytes.some((bytes) => bytes > 0));
}

interface Panel extends Searchable {
  element: HTMLElement | null;
  /** Sets the column that the figures are for while the pointer is elsewhere. Without one, they are for the end. */
  restAt(column: Column | undefined): void;
}

export function linesPanel(scope: Scope, view: View, signal: AbortSignal): Panel {
  const { allocated, device } = scope.device;
  if (!allocated) return { element: null, restAt() {}, search: () => [] };
  const { seconds, at_walks } = allocated;
  const bands = bandsOf(scope, allocated);
  const [holder, title] = [el("div"), el("div.title")];
  let [alone, resting, life]: [Band | null, Column?, AbortController?] = [null];

  // Where there is one file, its name would only crowd out the source.
  const isOneFile = new Set(bands.flatMap((band) => band.place?.file ?? [])).size === 1;
  const rows = bands.toReversed().map((band) => {
    const amount = el("span");
    const source = band.place?.source && el("code", {}, band.place.source);
    const attributes = {
      click: () => isolate(alone === band ? null : band),
      title: band.place && placeText(band.place),
    };
    const button = el(
      "button.row",
      attributes,
      swatch(band.colour),
      el("span.name", {}, isOneFile && source ? `line ${band.place?.line}` : band.name, source),
      amount,
    );
    return { band, amount, button };
  });

  function showFigures(total: Child, when: string, amountOf: (band: Band) => number | undefined): void {
    fill(title, el("strong", {}, total), hint(`${when} Click a line to see it alone.`));
    for (const { band, amount } of rows) {
      const bytes = amountOf(band);
      fill(amount, bytes !== undefined && size(bytes));
    }
  }

  function showInterval(index: number): void {
    const [from, until] = [seconds[index - 1] ?? scope.timeline.began, seconds[index] ?? 0].map((end) =>
      view.format(end),
    );
    const total = [size(allocated?.highest[index] ?? 0), " allocated at most"];
    showFigures(total, `From ${from} to ${until}.`, (band) => band.bytes[index]);
  }

  function showResting(): void {
    const time = resting?.seconds ?? Infinity;
    const exact = at_walks.find(([walked]) => walked === time)?.[1];
    if (exact) {
      const when = scope.job.is_snapshot ? "In the snapshot." : `At ${view.format(time)}, as in the chosen column.`;
      return showFigures([size(sum(exact)), " from these lines"], when, (band) => exact[band.line ?? -1]);
    }
    // The interval that a reading falls in also has what came after it. A peak is the top of its own interval.
    const ended = seconds.findLastIndex((end) => end <= time);
    const isWithinNext = resting?.is_estimate && seconds[ended] !== time;
    showInterval(Math.max(0, Math.min(isWithinNext ? ended + 1 : ended, seconds.length - 1)));
  }

  function isolate(band: Band | null): void {
    alone = band;
    rows.forEach((row) => row.button.setAttribute("aria-pressed", String(row.band === band)));
    let below = seconds.map(() => 0);
    const series = (band ? [band] : bands).map(({ colour, bytes }) => {
      below = below.map((value, at) => value + (bytes[at] ?? 0));
      return { colour, values: below };
    });
    life?.abort();
    life = new AbortController();
    const chart = new Chart(
      {
        name: `Allocated bytes ${device === "host" ? "in RAM" : `on ${device}`} over time, by line`,
        view,
        height: 230,
        seconds,
        series: series.reverse(),
        isStepped: true,
        overlay: (scale) => flags(scope.timeline.events, view, scale, false),
        hover: (index) => (index === null ? showResting() : showInterval(index)),
      },
      life.signal,
    );
    fill(holder, chart.element);
  }

  signal.addEventListener("abort", () => life?.abort());
  isolate(null);
  const shown = () => String(bands.findIndex((band) => band === alone));
  remember("line", shown, (index) => isolate(bands[Number(index)] ?? null), signal);
  const note = device === "host" ? " Sizes are as requested, whether or not their pages are resident." : "";
  const caption = el("p.legend", {}, el("span", {}, el("strong", {}, "By the line that allocated it."), note));
  const side = el("aside.lines", {}, el("header", {}, title), el("div.rows", {}, ...rows.map((row) => row.button)));
  return {
    element: el("div.split", {}, el("div", {}, caption, holder), side),
    restAt(column) {
      resting = column;
      showResting();
    },
    search: (matches) =>
      rows.flatMap(({ band, button }) => {
        const isMatch = button.classList.toggle("match", matches(band.place ? placeText(band.place) : band.name));
        const go = () => (isolate(band), goTo("timeline"));
        return isMatch ? [{ where: "line", text: band.name, bytes: highest(band.bytes), go }] : [];
      }),
  };
}
