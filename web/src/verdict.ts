// The verdict: the terminal's words, with a way from each finding to its proof.

import type { Finding, Job, Limit, Place } from "./data";
import { type Child, el, excerpt, fields, goTo, path, prose, section, size } from "./dom";
import type { Searchable } from "./search";
import { bytes, count, duration } from "./units";

const MOST_SETTLED = 5;
const STORIES = {
  "levelled-off": "and levelled off",
  released: "and was released",
  "cleared-periodically": "and is cleared periodically",
};

/** The part of the page that bears a finding out. */
export const proofOf = ({ holder, cause }: Finding) => (cause === "peak" ? "peak" : holder ? "holder" : "timeline");

export const sentence = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);

export const remark = (tone: string, label: string, text: Child): HTMLElement =>
  el("p.remark", {}, el(`span.badge.${tone}`, {}, label), el("span", {}, text));

function timeLeft({ seconds_to_limit: seconds, device }: Finding, limit?: Limit | null): Child {
  const what = device === "host" && limit ? `${limit.kind}'s ${bytes(limit.bytes)}` : "card";
  return seconds !== null && `about ${duration(seconds)} at this rate, until the ${what} is full`;
}

interface Setting {
  place: Place | undefined;
  keptPlace?: Place | undefined;
  tone: string;
  fate?: string;
  hostLimit?: Limit | null;
  action?: Child;
}

export function findingCard(
  finding: Finding,
  { place, keptPlace, tone, fate, hostLimit, action }: Setting,
): HTMLElement {
  const { severity, cause, holder, members } = finding;
  const counted = members !== null && members > 1 && el("span.dim", {}, ` (${count(members)} when last counted)`);
  const isCode = (label: string) => label === "through" || label === "object";
  const calls = (finding.kept_from ?? []).map(({ file, line }) => `${file.split("/").at(-1)}:${line}`);
  const proof = fields(
    ["held by", holder && [el("strong", {}, path(holder)), counted]],
    ...finding.evidence.map(({ label, text }): [string, Child] => [label, isCode(label) ? path(text) : prose(text)]),
    ["kept", excerpt(keptPlace)],
    ["called", keptPlace && calls.length > 0 && `from ${calls.join(", from ")}`],
    ["allocated", place !== keptPlace && excerpt(place)],
    ["time left", timeLeft(finding, hostLimit)],
  );
  const footer = el("footer", {}, action, el("code.dim", {}, `memwhy explain ${cause}`));
  const advice = fields(
    ["why", prose(finding.why)],
    ["fix", el("div.fix", {}, prose(finding.fix))],
    ...(finding.further_advice ?? []).map(({ label, text }): [string, Child] => [label, prose(text)]),
  );
  return el(
    `details.card.finding.${tone}.${severity === "note" ? "minor" : ""}`,
    { open: tone === "problem" ? "" : undefined },
    el(
      "summary",
      {},
      el("span.badge", {}, `${severity}: ${cause}`, fate && `, ${fate}`),
      el("h2", {}, prose(finding.summary)),
    ),
    el("div.halves", {}, proof, advice, footer),
  );
}

export function verdictSection(job: Job, reveal: (finding: Finding) => void): Searchable & { element: HTMLElement } {
  const { outcome, findings } = job;
  const problems = findings.filter((finding) => finding.severity === "problem").length;
  const isUnsure = job.inconclusive || !job.processes.some((process) => process.examined);
  const tone = problems > 0 || outcome.out_of_memory ? "problem" : isUnsure ? "unsure" : "healthy";
  const found = problems > 0 ? [`${problems} memory problem${problems > 1 ? "s" : ""} found`] : [];
  // How the program ended is the news only if memory ended it.
  const lines = outcome.out_of_memory ? [...job.opening, ...found] : [...job.opening, ...found].reverse();
  const [headline = "", ...rest] = lines.map(sentence);
  const cards = findings.map((finding) => {
    const action = el("button", { click: () => reveal(finding) }, `Show the ${proofOf(finding)}`);
    const setting = {
      place: job.places[finding.place ?? -1],
      keptPlace: job.places[finding.kept_place ?? -1],
      tone: finding.severity,
      hostLimit: outcome.limit,
      action,
    };
    return { finding, element: findingCard(finding, setting) };
  });
  const element = section(
    "verdict",
    "Verdict",
    el("header", {}, el(`h1.${tone}`, {}, headline.replace(/\.$/, "")), ...rest.map((line) => el("p", {}, line))),
    cards.map((each) => each.element),
    job.settled
      .slice(0, MOST_SETTLED)
      .map(({ holder, bytes, trend }) =>
        remark("healthy", "normal", [path(holder), " grew to ", size(bytes), ` ${STORIES[trend]}`]),
      ),
    job.caveats.map((caveat) => remark("unsure", "caveat", prose(caveat))),
  );
  return {
    element,
    search: (matches) =>
      cards
        .filter((card) => matches(card.element.textContent ?? ""))
        .map(({ finding, element }) => ({
          where: finding.severity,
          text: finding.holder ?? finding.cause,
          bytes: finding.bytes,
          go() {
            element.setAttribute("open", "");
            goTo("verdict");
            element.scrollIntoView({ block: "nearest" });
          },
        })),
  };
}
