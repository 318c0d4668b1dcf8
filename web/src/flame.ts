// The flame graph of what was alive at the peak, with callers on top.

import { rememberChoice } from "./address";
import { groupBy, type Scope, sum } from "./data";
import { type Child, choice, el, excerpt, fields, heading, hint, legend, placeText, section } from "./dom";
import { shortPlace, size, swatch } from "./dom";
import { type Box, type Cell, Explorer } from "./explorer";
import type { Searchable } from "./search";
import type { AlivePeak, Share, Sourced } from "./types";
import { bytes, clock, exactBytes, percent } from "./units";

/** A shallow graph has room for two lines in each box. */
const [LOW_ROW, TALL_ROW, MOST_TALL_ROWS] = [25, 43, 9];
const MOST_MODULES = 5;
const GROUPINGS = ["Your code", "All frames", "Modules", "Roles"] as const;

interface Step {
  name: string;
  place?: Sourced;
  /** For a module: its name with the numbers that `name` leaves out. */
  layer?: string;
  /** For one layer among its fellows: its number alone, as in `[3]`. */
  number?: string;
}

type Frame = Box<Step & { shares: Share[] }>;

const roleColour = (role: string) => `role-${role.replace(" ", "-")}`;
const total = (shares: Share[]) => sum(shares.map((share) => share.bytes));

/** `Net.layers.3.mlp` gives `Net`, `layers[*]` and `mlp`, since a model's repeated blocks matter together. */
function moduleSteps(module: string): Step[] {
  const layers = module.replace(/\.(\d+|\*)(?=\.|$)/g, "[$1]").split(".");
  return layers.map((layer) => ({ name: layer.replace(/\[\d+\]/g, "[*]"), layer }));
}

function largestFirst(shares: Share[], key: (share: Share) => string): [string, number][] {
  const sums = [...groupBy(shares, key)].map(([name, group]): [string, number] => [name, total(group)]);
  return sums.sort((a, b) => b[1] - a[1]);
}

function stepsOf({ job }: Scope, peak: AlivePeak, share: Share, grouping: (typeof GROUPINGS)[number]): Step[] {
  const stack = peak.stacks[share.stack];
  const places = stack?.frames.flatMap((frame) => job.places[frame] ?? []) ?? [];
  const frames = places.map((place) => ({ name: shortPlace(place), place }));
  const all: Step[] = stack?.name ? [{ name: stack.name }] : frames;
  const own = all.filter((step, index) => step.place?.own || index === all.length - 1);
  const role = { name: share.role === "other" ? "other tensors" : share.role };
  const modules = share.module ? moduleSteps(share.module) : [];
  switch (grouping) {
    case "Your code":
      return modules.length > 0 ? [...all.filter((step) => step.place?.own), ...modules, role] : [...own, role];
    case "All frames":
      return [...all, role];
    case "Modules":
      return [...(modules.length > 0 ? modules : [{ name: "outside any module" }]), role];
    case "Roles":
      return [role, ...own];
  }
}

function build(step: Step, stacks: [Step[], Share][], depth: number, parent: Frame | null): Frame {
  const shares = stacks.map(([, share]) => share);
  const { name, place } = step;
  const frame: Frame = {
    name,
    text: place ? placeText(place) : name,
    title: place ? `${name} ${place.source ?? place.function}` : name,
    bytes: total(shares),
    colour: parent ? roleColour(largestFirst(shares, (share) => share.role)[0]?.[0] ?? "other") : "dim",
    style: place && !place.own ? "library" : "",
    parent,
    children: [],
    item: { ...step, shares },
  };
  const deeper = stacks.filter(([steps]) => steps.length > depth);
  for (const group of groupBy(deeper, ([steps]) => `${steps[depth]?.place?.file} ${steps[depth]?.name}`).values()) {
    const next = group[0]?.[0][depth];
    if (next) frame.children.push(build(next, group, depth + 1, frame));
  }
  frame.children.sort((a, b) => b.bytes - a.bytes);
  const byLayer = groupBy(stacks, ([steps]) => steps[depth - 1]?.layer ?? "");
  if (byLayer.size > 1) {
    frame.layers = () => {
      const opened: Frame = { ...frame, name: "by layer", parent: frame, children: [], layers: undefined };
      opened.children = [...byLayer].map(([name, group]) => {
        return build({ name, number: name.slice(name.indexOf("[")) }, group, depth, opened);
      });
      opened.children.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
      return opened;
    };
  }
  return frame;
}

function label(box: Frame, width: number, isTall: boolean): Child {
  const { place, number } = box.item;
  const called = place && !place.function.startsWith("<") && `${place.function}()`;
  const detail = place?.source ?? called;
  // Where a file's name would be cut, the line says more.
  const text = place?.own && width < 7 * box.name.length ? `:${place.line}` : (number ?? box.name);
  const name = (...more: Child[]) => el("span.name", {}, text, more);
  if (width < (number ? 8 * number.length : 34)) return null;
  if (!isTall) return el("div", {}, name(detail && el("code", {}, detail)), width > 130 && size(box.bytes));
  const isWide = width > 220 && detail;
  const below = isWide ? el("code", {}, detail) : width > 70 && size(box.bytes);
  return [el("div", {}, name(), isWide && size(box.bytes)), el("div.more", {}, below)];
}

function layOut(top: Frame, width: number): Cell<Frame["item"]>[] {
  const placed: { box: Frame; x: number; width: number; depth: number }[] = [];
  const place = (box: Frame, x: number, width: number, depth: number) => {
    placed.push({ box, x, width, depth });
    for (const child of box.children) {
      const share = (width * child.bytes) / box.bytes;
      if (share >= 1) place(child, x, share, depth + 1);
      x += share;
    }
  };
  place(top, 0, width, 0);
  const row = placed.every(({ depth }) => depth < MOST_TALL_ROWS) ? TALL_ROW : LOW_ROW;
  return placed.map(({ box, x, width, depth }) => {
    return {
      box,
      x,
      y: depth * row,
      width: Math.max(width - 1, 1),
      height: row - 1,
      label: label(box, width, row === TALL_ROW),
    };
  });
}

function describe(peak: AlivePeak, box: Frame): Child {
  const { place, shares, name } = box.item;
  const row = (lead: Child, label: string, amount: number) =>
    el(
      "div.row",
      {},
      lead,
      el("span.name", { title: label }, label),
      size(amount),
      el("span.share", {}, percent(amount, box.bytes)),
    );
  const modules = largestFirst(shares, (share) =>
    moduleSteps(share.module)
      .map((step) => step.name)
      .join("."),
  ).filter(([module]) => module);
  const isSampled = !box.parent && bytes(peak.bytes) !== bytes(box.bytes);
  return [
    excerpt(place) ?? el("p.holder", {}, name),
    fields(["size", exactBytes(box.bytes)]),
    isSampled && hint(`Small blocks are counted by sample. The allocator's own count is ${bytes(peak.bytes)}.`),
    el("h3", {}, "By role"),
    largestFirst(shares, (share) => share.role).map(([role, amount]) => row(swatch(roleColour(role)), role, amount)),
    modules.length > 0 && el("h3", {}, "By module"),
    modules.slice(0, MOST_MODULES).map(([module, amount]) => row(null, module, amount)),
  ];
}

export function peakSection(scope: Scope, signal: AbortSignal): Searchable & { element: HTMLElement } {
  const { peak } = scope.device;
  if (!peak) {
    const reason = "No tensors or arrays of a MiB or more were seen here.";
    return { element: section("peak", "Peak", heading("Peak", reason)), search: () => [] };
  }
  const tree = (index: number) => {
    const stack = (share: Share): [Step[], Share] => [stepsOf(scope, peak, share, GROUPINGS[index] ?? "Roles"), share];
    return build({ name: "all tensors and arrays" }, peak.shares.map(stack), 0, null);
  };
  const root = tree(0);
  const picture = { id: "peak", noun: "at the peak", layOut, describe: (box: Frame) => describe(peak, box) };
  const explorer = new Explorer(picture, root, signal);
  const roles = largestFirst(peak.shares, (share) => share.role);
  explorer.element.firstElementChild?.prepend(legend(roles.map(([role]) => [role, roleColour(role)])));
  const regroup = (index: number) => {
    const root = tree(index);
    explorer.show(root, root);
  };
  const when = peak.seconds === null ? "" : `, at ${clock(peak.seconds)}`;
  const subtitle = [size(peak.bytes), ` of tensors and arrays were alive at their peak${when}. Callers are on top.`];
  const groupings = choice("Group by", [...GROUPINGS], 0, regroup);
  const element = section("peak", "Peak", heading("Peak", subtitle, groupings), explorer.element);
  explorer.show(root, root);
  rememberChoice("grouping", groupings, signal);
  explorer.remember("frame", signal);
  return { element, search: (matches) => explorer.search(matches) };
}
