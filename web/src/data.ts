// What the binary writes into the page. types.ts has its shapes.

import type { DeviceTimeline, Job, Located, Timeline } from "./types";

/** One device of one process: what the timeline, the treemap and the flame graph are about. */
export interface Scope {
  job: Job;
  timeline: Timeline;
  device: DeviceTimeline;
  findings: Located[];
}

export async function unpack<T>(id: string): Promise<T> {
  const text = atob(document.getElementById(id)?.textContent ?? "");
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

export const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);
export const highest = (values: number[]): number => values.reduce((most, value) => Math.max(most, value), 0);

export function groupBy<T>(items: T[], key: (item: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) groups.get(key(item))?.push(item) ?? groups.set(key(item), [item]);
  return groups;
}

/** Of two that are as near, the earlier. */
export function nearest<T extends { seconds: number }>(items: T[], seconds: number): T | undefined {
  const distance = (item: T) => Math.abs(item.seconds - seconds);
  return items.reduce<T | undefined>(
    (best, item) => (best && distance(best) <= distance(item) ? best : item),
    undefined,
  );
}
