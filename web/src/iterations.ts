// How far the program had got: its training steps, and the iterations of its loops.

import { groupBy, type Scope } from "./data";
import type { Ruler } from "./overlays";
import type { Column } from "./types";
import { count } from "./units";

export const stepsText = (steps: number): string => `after ${count(steps)} step${steps === 1 ? "" : "s"}`;

/** `After 40 steps; in iteration 3 of 8 of the loop at train.py:41.` */
export function progressAt({ steps, loops }: Column): string {
  const positions = loops.map(({ place, iteration, of }) => {
    return `iteration ${count(iteration)}${of === null ? "" : ` of ${count(of)}`} of the loop at ${place}`;
  });
  return [steps > 0 && stepsText(steps), loops.length > 0 && `in ${positions.join(", and ")}`]
    .filter(Boolean)
    .join("; ");
}

/** The steps, and one loop: that of a finding, or else the innermost that most heap walks were in. */
export function rulersOf({ timeline, device, findings }: Scope): Ruler[] {
  const seen = device.columns.flatMap((column) => column.loops.map((loop) => ({ ...loop, seconds: column.seconds })));
  const byPlace = groupBy(seen, (loop) => loop.place);
  const named = findings.map(({ iteration }) => byPlace.get(iteration ?? "")).find(Boolean);
  const commonest = [...byPlace.values()].reduce((best, each) => (each.length >= best.length ? each : best), []);
  // A training loop's iterations would only repeat the steps.
  const loop = named ?? (timeline.steps.length > 0 ? [] : commonest);
  const rulers: Ruler[] = [
    { name: "steps", meaning: "calls of backward() so far", points: timeline.steps },
    {
      name: "iteration",
      meaning: `of the loop at ${loop[0]?.place}`,
      points: loop.map(({ seconds, iteration }) => [seconds, iteration]),
    },
  ];
  return rulers.filter(({ points }) => points.length > 0);
}
