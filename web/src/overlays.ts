// What is drawn over and under a chart's curves.

import type { Scale } from "./chart";
import { type Child, el, styled } from "./dom";
import type { Moment } from "./types";
import { count } from "./units";
import type { View } from "./view";

export const RULER_HEIGHT = 18;
const RULER_SPACING = 44;

/** A line for each moment in view, labelled where there is room. */
export function flags(moments: Moment[], view: View, scale: Scale, isLabelled: boolean): Child {
  const taken: [number, number][] = [];
  const gravestFirst = ["death", "failure", "mark"].flatMap((kind) => moments.filter((each) => each.kind === kind));
  const drawn = new Set<number>();
  const isCrowded = moments.filter(({ seconds }) => view.has(seconds)).length > scale.width / 80;
  return gravestFirst.map(({ kind, seconds, label }) => {
    const at = scale.width * view.shareAt(seconds);
    if (!view.has(seconds) || drawn.has(Math.round(at / 4))) return null;
    drawn.add(Math.round(at / 4));
    const width = Math.min(6.6 * label.length + 16, kind === "mark" ? 180 : Math.max(at, scale.width - at));
    const isLeftward = at + width > scale.width;
    const [from, until] = isLeftward ? [at - width, at] : [at, at + width];
    const fits = isLabelled && taken.every(([start, end]) => until < start || end < from);
    if (fits) taken.push([from, until]);
    const text = fits && styled(el("span", {}, label), { "max-width": `${width}px` });
    const title = `${label}, at ${view.format(seconds)}`;
    const classes = [kind, isLeftward ? "leftward" : "", kind === "mark" && isCrowded && !fits ? "stub" : ""].join(".");
    return styled(el(`div.flag.${classes}`, { title }, text), { left: scale.x(seconds) });
  });
}

export function limitLine(label: string, limit: number, scale: Scale): Child {
  const line = el("div.limit", {}, el("span", {}, label));
  return limit <= scale.top && styled(line, { bottom: scale.y(limit) });
}

/** Counts that were read at some times. */
export interface Ruler {
  name: string;
  meaning: string;
  points: [seconds: number, count: number][];
}

/** Below the axis, with as many of its counts as there is room for, the latest first. */
export function ruler({ name, points }: Ruler, row: number, view: View, scale: Scale): Child {
  let free = Infinity;
  const marks = points.toReversed().map(([seconds, amount]) => {
    const at = scale.width * view.shareAt(seconds);
    // A count lies to the left of its mark, and must keep clear of the ruler's name.
    const width = 8 * count(amount).length;
    if (!view.has(seconds) || at > free || at < width) return null;
    free = at - Math.max(RULER_SPACING, width + 12);
    return styled(el("span", {}, count(amount)), { left: scale.x(seconds) });
  });
  const element = el("div.ruler", {}, el("b", {}, name), marks.reverse());
  return styled(element, { "margin-top": `${row * RULER_HEIGHT}px` });
}
