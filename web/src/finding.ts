// One finding, in the terminal's words and with its figures.

import { type Child, el, excerpt, fields, path, prose, size } from "./dom";
import type { Result } from "./search";
import type { Card, HostLimit, Keeping } from "./types";
import { bytes, count, duration } from "./units";

const KEEPING: Record<Keeping, string> = {
  unexplained: "for no purpose that memwhy can see",
  collected: "to be used as a whole",
  bounded: "up to a bound",
  accepted: "on purpose, as you have said",
};

interface Setting {
  tone: string;
  /** In a diff. */
  fate?: string;
  hostLimit?: HostLimit | null;
  action?: Child;
}

/** The size that it is expected to stop at, where the terminal gives one. */
const finalBytes = ({ evidence, final_bytes }: Card) =>
  evidence.some(({ label }) => label === "will be") ? final_bytes : null;

function timeLeft(card: Card, limit?: HostLimit | null): Child {
  const { seconds_to_limit: seconds, bytes_per_second: rate, device } = card;
  if (seconds === null) return null;
  const final = finalBytes(card);
  const stopsSooner = final !== null && rate !== null && final - card.bytes < rate * seconds;
  const what = device !== "host" ? "the card" : limit ? `the ${limit.kind}'s ${bytes(limit.bytes)}` : "RAM";
  return `${stopsSooner ? "if it does not stop there, " : ""}about ${duration(seconds)} at this rate, until ${what} is full`;
}

/** The numbers that the sentences are made from, to take in at a glance. */
function figures(card: Card): Child {
  const { pace, iteration, iterations, keeping, needs_bytes, largest_batch } = card;
  const final = card.seconds_to_limit === null ? finalBytes(card) : null;
  const repeats = ["step", "request", "item"].includes(iteration ?? "") ? iteration : "iteration";
  const all: [string, Child][] = [
    ["grows by", pace !== null && !card.summary.includes(pace) && pace],
    ["grew for", iterations !== null && `${count(iterations)} ${repeats}${iterations === 1 ? "" : "s"}`],
    ["will reach", final !== null && size(final)],
    ["piles up", keeping && KEEPING[keeping]],
    ["the step needs", needs_bytes !== null && size(needs_bytes)],
    ["largest batch that should fit", largest_batch !== null && count(largest_batch)],
    ["allocated by", card.library && el("code", {}, card.library)],
  ];
  const items = all.map(([label, value]) => value && el("li", {}, `${label} `, el("strong", {}, value)));
  return items.some(Boolean) && el("ul.figures", {}, items);
}

export function findingCard(
  card: Card,
  { tone, fate, hostLimit, action }: Setting,
): Omit<Result, "go"> & { element: HTMLElement } {
  const { severity, cause, holder, head_count } = card;
  const isCode = (label: string) => label === "through" || label === "object";
  const calls = card.kept_from.map(({ file, line }) => `from ${file.split("/").at(-1)}:${line}`).join(", ");
  const proof = fields(
    ["held by", holder && [el("strong", {}, path(holder)), head_count && el("span.dim", {}, ` (${head_count})`)]],
    ...card.evidence.map(({ label, text }): [string, Child] => [label, isCode(label) ? path(text) : prose(text)]),
    ["owner", card.owner_in_full],
    ...card.excerpts.flatMap(([label, place]): [string, Child][] => [
      [label, excerpt(place)],
      ["called", label === "kept" && calls],
    ]),
    ["time left", timeLeft(card, hostLimit)],
  );
  const footer = el("footer", {}, action, el("code.dim", {}, `memwhy explain ${cause}`));
  const advice = fields(
    ["why", prose(card.why)],
    ["fix", el("div.fix", {}, prose(card.fix))],
    ...card.further_advice.map(({ label, text }): [string, Child] => [label, prose(text)]),
  );
  const element = el(
    `details.card.finding.${tone}.${severity === "note" ? "minor" : ""}`,
    { open: tone === "problem" ? "" : undefined },
    el(
      "summary",
      {},
      el("span.badge", {}, `${severity}: ${cause}`, fate && `, ${fate}`),
      el("h2", {}, prose(card.summary), " ", card.caused_failure && el("span.badge", {}, "why memory ran out")),
    ),
    el("div.halves", {}, figures(card), proof, advice, footer),
  );
  return { element, where: severity, text: holder ?? cause, bytes: card.bytes };
}
