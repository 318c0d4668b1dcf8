// A ledger as a stacked bar and as a table.

import { groupBy, sum } from "./data";
import { type Child, el, legend, size, styled, swatch } from "./dom";
import type { Column, Row } from "./types";
import { bytes, percent } from "./units";

/** From the bottom of a stack: what the program allocated, then what came with it. */
const KINDS: Record<string, string> = {
  tensors: "Tensors' storages",
  arrays: "NumPy's buffers",
  workspaces: "cuBLAS's scratch space, which no Python object holds",
  foreign: "What other libraries have from the CUDA driver",
  "python-objects": "Python's own objects and arenas",
  "native-heap": "What libraries have from malloc and mmap",
  "allocator-free": "Freed, and still resident in the allocator",
  cache: "Free blocks that PyTorch keeps",
  context: "The CUDA context and the kernels",
  pinned: "Page-locked blocks, in use or cached",
  "gpu-driver": "The GPU driver's mappings",
  stacks: "Threads' stacks",
  memwhy: "memwhy's probe",
  "shared-memory": "/dev/shm and other shared mappings",
  "mapped-files": "Libraries and mapped files. The kernel can drop most of these pages",
  unexplained: "What the other rows leave of the total",
};
const ORDER = Object.keys(KINDS);

export type Kinds = Partial<Record<string, number>>;

export function byKind(rows: Row[]): Record<string, number> {
  const groups = [...groupBy(rows, (row) => row.kind)];
  return Object.fromEntries(groups.map(([kind, rows]) => [kind, sum(rows.map((row) => row.bytes))]));
}

/** Parts for a flex box as long as the total. Where rows claim more than the total, the excess sticks out, hatched. */
export function stack(kinds: Kinds): Child {
  const parts = Object.entries(kinds).map(([kind, amount = 0]) => [kind, amount] as const);
  parts.sort(([a], [b]) => ORDER.indexOf(a) - ORDER.indexOf(b));
  const total = sum(parts.map(([, amount]) => amount)) || 1;
  return parts.map(([kind, amount]) => {
    const part = el(amount < 0 ? "i.excess" : "i", { title: `${kind} ${bytes(amount)}` });
    return styled(part, { "--share": `${(100 * Math.abs(amount)) / total}%`, "--colour": `var(--${kind})` });
  });
}

/** Names the colours of some stacks, less those too thin to see. */
export function stackKey(stacks: Kinds[]): HTMLElement {
  const present = ORDER.filter((kind) => stacks.some((kinds) => (kinds[kind] ?? 0) >= 1 << 20));
  return legend(present.map((kind) => [kind, kind]));
}

/** `opened` has the kinds whose labels are on show, so that they stay so from one column to the next. */
export function ledgerRows({ rows, total }: Column, opened: Set<string>): Child {
  const kinds = Object.entries(byKind(rows));
  kinds.sort((a, b) => Number(a[0] === "unexplained") - Number(b[0] === "unexplained") || b[1] - a[1]);
  return kinds.map(([kind, amount]) => {
    const line = [swatch(kind), el("span.name", {}, kind), size(amount), el("span.share", {}, percent(amount, total))];
    const labelled = rows.filter((row) => row.kind === kind && row.bytes !== 0);
    const attributes = { title: KINDS[kind], "data-kind": kind };
    if (labelled.every((row) => row.label === null)) return el("div.row", attributes, line);
    const labels = labelled.map(({ label, bytes }) =>
      el("div.row.minor", {}, el("span.name", { title: label ?? undefined }, label ?? "the rest"), size(bytes)),
    );
    const toggle = () => void (details.hasAttribute("open") ? opened.add(kind) : opened.delete(kind));
    const details = el("details", { toggle }, el("summary.row", attributes, line), labels);
    details.toggleAttribute("open", opened.has(kind));
    return details;
  });
}
