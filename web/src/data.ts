// What the binary writes into the page. The Rust types, in render/html and timeline, say what each field means.

export interface Job {
  version: string;
  is_snapshot: boolean;
  opening: string[];
  outcome: Outcome;
  inconclusive: boolean;
  findings: Finding[];
  settled: { holder: string; bytes: number; trend: "levelled-off" | "released" | "cleared-periodically" }[];
  caveats: string[];
  trees: { node: string; processes: number; proportional_bytes: number }[];
  nodes: Machine[];
  processes: Process[];
  places: Place[];
}

export interface Outcome {
  exit_code: number | null;
  signal: number | null;
  out_of_memory: string | null;
  finished: boolean;
  seconds: number;
  limit: Limit | null;
}

export interface Limit {
  kind: string;
  bytes: number;
}

export interface Finding {
  cause: string;
  severity: "problem" | "note";
  pid: number;
  node: string;
  device: string;
  bytes: number;
  holder: string | null;
  members: number | null;
  place: number | null;
  kept_place?: number | null;
  kept_from?: { file: string; line: number }[];
  summary: string;
  why: string;
  fix: string;
  seconds_to_limit: number | null;
  evidence: { label: string; text: string }[];
  /** A comparison has none. */
  further_advice?: { label: string; text: string }[];
  /** Indices of the processes that have it, the one that the figures are for first. */
  processes: number[];
}

export interface Machine {
  name: string;
  command: string[];
  working_folder: string;
  unix_time: number;
  facts: { subject: string; name: string; value: string | null }[];
}

export interface Process {
  pid: number;
  parent_pid: number;
  rank: number | null;
  name: string | null;
  node: number;
  examined: boolean;
  outlines: Outline[];
}

export interface Outline {
  device: string;
  curve: [seconds: number, bytes: number][];
  proportional: [seconds: number, bytes: number][];
  last: number | null;
  kinds: Record<string, number>;
  peak: number;
}

export interface Place {
  file: string;
  line: number;
  function: string;
  own: boolean;
  source: string | null;
  has_changed: boolean;
}

export interface Timeline {
  began: number;
  ended: number;
  events: Moment[];
  marks_left_out: number;
  devices: Device[];
}

export interface Moment {
  kind: "mark" | "refusal" | "death";
  seconds: number;
  label: string;
}

export interface Device {
  device: string;
  limit: Limit | null;
  resident: { seconds: number[]; total: number[]; anonymous: number[] } | null;
  allocated: Allocated | null;
  columns: Column[];
  walks: Walk[];
  peak: Peak | null;
}

export interface Allocated {
  seconds: number[];
  lowest: number[];
  highest: number[];
  lines: { name: string; place: number | null; bytes: number[] }[];
}

export interface Column {
  seconds: number;
  occasion: string;
  is_last: boolean;
  is_estimate: boolean;
  total: number;
  measure: string;
  rows: Row[];
}

export interface Row {
  kind: string;
  label: string | null;
  bytes: number;
}

export interface Walk {
  seconds: number;
  is_main: boolean;
  holders: Holder[];
}

export interface Holder {
  parent: number | null;
  step: string;
  kind: "namespace" | "tensor" | "array" | "graph" | "garbage" | "object" | "unheld";
  description: string;
  members: number;
  bytes: number;
  exclusive: number | null;
  also_held_by: string[];
  places: [place: number, bytes: number][];
  born: [oldest: number, middle: number, newest: number] | null;
  native_stack: string[];
}

export interface Peak {
  seconds: number | null;
  bytes: number;
  stacks: { frames: number[]; name: string | null }[];
  shares: Share[];
}

export interface Share {
  stack: number;
  role: string;
  module: string;
  bytes: number;
}

/** One device of one process: what the timeline, the treemap and the flame graph are about. */
export interface Scope {
  job: Job;
  timeline: Timeline;
  device: Device;
  findings: Finding[];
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
