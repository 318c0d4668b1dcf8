// The treemap of holders.

import { hierarchy, treemap, treemapSquarify } from "d3-hierarchy";

import { nearest, type Scope, sum } from "./data";
import { type Child, el, excerpt, fields, fill, goTo, heading, hint, legend, menu, path } from "./dom";
import { section, shortPlace, size } from "./dom";
import { ancestry, type Cell, everyBox, Explorer } from "./explorer";
import { type Chain, holderTrees, KINDS, type Link } from "./holder-tree";
import type { Matcher, Result, Searchable } from "./search";
import type { HolderKind, Located, Walk } from "./types";
import { bytes, clock, count, exactBytes } from "./units";

const TITLE_HEIGHT = 22;
const PLURALS: Partial<Record<HolderKind, string>> = {
  tensor: "tensors",
  array: "arrays",
  graph: "autograd nodes",
  garbage: "cycles",
};

/** A description is of the largest member alone, and the others may be of any other shape or class. */
function what({ members, kind, description }: Link, isSnapshot: boolean): string {
  if (members <= 1) return description;
  if (isSnapshot) return `${count(members)} ${description === "block" ? "blocks" : description}`;
  const largest = description.replace(/^(Tensor|ndarray) (?=\w+\[)/, "");
  return `${count(members)} ${PLURALS[kind] ?? "objects"}, the largest ${largest}`;
}

function layOut({ job }: Scope, top: Chain, width: number): Cell<Link[]>[] {
  const tree = hierarchy(top, (box) => box.children);
  tree.sum((box) => Math.max(0, box.bytes - sum(box.children.map((child) => child.bytes))));
  const hasTitle = (node: { x0: number; x1: number; y0: number; y1: number }) =>
    node.x1 - node.x0 > 52 && node.y1 - node.y0 > TITLE_HEIGHT - 4;
  // A small box is better spent on its size than on parts that could have no names.
  const isOpen = (node: typeof laidOut): boolean =>
    node === laidOut ||
    (node.x1 - node.x0 > 110 && node.y1 - node.y0 > 56 && node.parent !== null && isOpen(node.parent));
  const laidOut = treemap<Chain>()
    .tile(treemapSquarify.ratio(2))
    .size([width, everyBox(top).filter((box) => box.bytes > top.bytes / 50).length > 6 ? 460 : 380])
    .paddingInner(2)
    .paddingOuter((node) => (node.data.parent ? 3 : 0))
    .paddingTop((node) => (node.data.parent && hasTitle(node) ? TITLE_HEIGHT : 0))
    .round(true)(tree);
  const visible = laidOut.descendants().filter((node) => {
    return node === laidOut || (node.x1 - node.x0 >= 3 && node.y1 - node.y0 >= 3 && node.parent && isOpen(node.parent));
  });
  const parents = new Set(visible.map((node) => node.parent));
  return visible.map((node) => {
    const { data: box, x0: x, y0: y } = node;
    const [last, height] = [box.item.at(-1), node.y1 - y];
    const place = job.places[last?.places[0]?.[0] ?? -1];
    const name = el("code.name", {}, node === laidOut ? box.title : box.name);
    const isRoomy = !parents.has(node) && height >= 40;
    const more = [
      last && what(last, job.is_snapshot),
      place && [box.name !== shortPlace(place) && `${shortPlace(place)} `, el("code", {}, place.source)],
    ];
    const lines = isRoomy
      ? [
          el("div", {}, name),
          el("div", {}, size(box.bytes)),
          more.slice(0, (height - 40) / 18).map((line) => el("div.more", {}, line)),
        ]
      : el("div", {}, name, node.x1 - x > 110 && size(box.bytes));
    const upright = node.x1 - x >= 18 && height >= 70 && el("div.upright", {}, size(box.bytes), name.cloneNode(true));
    return { box, x, y, width: node.x1 - x, height, label: box.parent && (hasTitle(node) ? lines : upright) };
  });
}

function describe({ job }: Scope, box: Chain): Child {
  const [first, last] = [box.item[0], box.item.at(-1)];
  if (!box.parent) return hint("Each object counts once, under its most useful path.");
  if (!first || !last) return [el("p.holder", {}, path(box.title)), hint("Only tensors and arrays are counted.")];
  const [, dtype, shape] = /(\w+)(\[[\d, ]*\])$/.exec(last.description) ?? [];
  const isBuffer = last.kind === "tensor" || last.kind === "array";
  const step = (link: Link, index: number) =>
    el(
      "li",
      {},
      el("code", {}, index ? link.step : link.path),
      el("span.dim", {}, what(link, job.is_snapshot)),
      link.finding && el(`span.badge.${link.finding.severity}`, {}, link.finding.cause),
    );
  // The way to one layer leaves its group's box part of the way down.
  const links = ancestry(box)
    .flatMap((above) => above.item)
    .filter((link) => last.path.startsWith(link.path));
  const [oldest = 0, newest = 0] = last.born ?? [];
  const born = newest - oldest < 0.05 ? `at ${clock(newest)}` : `from ${clock(oldest)} to ${clock(newest)}`;
  const freed = Math.max(...box.item.map((link) => link.exclusive ?? 0));
  const isShared = first.exclusive !== null && freed < 0.9 * box.bytes;
  const sharers = [...new Set(box.item.flatMap((link) => link.also_held_by))];
  return [
    el("p.holder", {}, path(last.path)),
    fields(
      ["is", what(last, job.is_snapshot)],
      ["shape", isBuffer && shape && [el("code", {}, shape), last.members > 1 && el("span.dim", {}, " the largest")]],
      ["dtype", isBuffer && dtype && el("code", {}, dtype)],
      ["size", exactBytes(box.bytes)],
      ["shared", isShared && ["dropping only this frees ", size(freed)]],
      ["also held by", sharers.map((other) => el("div", {}, path(other)))],
      ["made", last.born && !job.is_snapshot && born],
      ["native stack", last.native_stack.map((frame) => el("div", {}, el("code", {}, frame)))],
    ),
    last.places.length > 0 && el("h3", {}, "Allocated at"),
    last.places.map(([place, amount]) => excerpt(job.places[place], last.places.length > 1 ? amount : undefined)),
    links.length > 1 && first.kind !== "unheld" && [el("h3", {}, "Held through"), el("ol.chain", {}, links.map(step))],
  ];
}

export class HoldersSection implements Searchable {
  readonly element: HTMLElement;
  /** Says so while the chosen column is from another moment. */
  readonly notice = el("p.notice");
  walk: Walk | undefined;
  readonly explorer: Explorer<Link[]> | undefined;
  private readonly trees: Chain[];
  private readonly menu: HTMLSelectElement | undefined;
  private readonly key = el("div");

  constructor(
    private readonly scope: Scope,
    private readonly onPick: (seconds: number) => void,
    signal: AbortSignal,
  ) {
    const { walks } = scope.device;
    this.trees = holderTrees(scope);
    const main = walks.findIndex((walk) => walk.is_main);
    const first = main < 0 ? walks.length - 1 : main;
    const root = this.trees[first];
    if (!root) {
      const reason = "No heap walk found anything of half a MiB or more here, or none was taken.";
      this.element = section("holders", "Holders", heading("Holders", reason));
      return;
    }
    const labels = walks.map((walk, index) => `at ${clock(walk.seconds)}: ${bytes(this.trees[index]?.bytes ?? 0)}`);
    if (walks.length > 1) this.menu = menu("Heap walk", labels, first, (index) => this.pick(index));
    const picture = {
      id: "holders",
      noun: "holder",
      layOut: (top: Chain, width: number) => layOut(scope, top, width),
      describe: (box: Chain) => describe(scope, box),
    };
    this.explorer = new Explorer(picture, root, signal);
    this.explorer.element.firstElementChild?.prepend(this.notice, this.key);
    const when = this.menu ? "" : ` at ${clock(walks[first]?.seconds ?? 0)}`;
    const subtitle = scope.job.is_snapshot
      ? "A snapshot has no Python objects, so live blocks are grouped by their line."
      : `What kept memory alive${when}. Click for details, double-click to zoom.`;
    this.element = section("holders", "Holders", heading("Holders", subtitle, this.menu), this.explorer.element);
    this.show(first);
  }

  showNearest(seconds: number): void {
    const { walks } = this.scope.device;
    const walk = nearest(walks, seconds);
    if (walk && walk !== this.walk) this.show(walks.indexOf(walk));
  }

  /** In the walk at which it was largest. */
  reveal(finding: Located): void {
    // The path may be one that only another process has, and then the line has to do.
    const isNamed = (box: Chain) => box.item.some((link) => link.finding === finding);
    const isFromLine = (box: Chain) => box.item.some((link) => link.places[0]?.[0] === finding.place);
    const test = this.trees.flatMap(everyBox).some(isNamed) ? isNamed : isFromLine;
    const named = this.trees.map((root) => everyBox(root).find(test));
    const largest = named.reduce((best, box) => (box && box.bytes >= (best?.bytes ?? 0) ? box : best), undefined);
    goTo(largest ? "holders" : "timeline");
    if (largest) this.pick(named.indexOf(largest));
    this.explorer?.moveTo(largest);
  }

  search(matches: Matcher): Result[] {
    return this.explorer?.search(matches) ?? [];
  }

  private pick(index: number): void {
    this.show(index);
    this.onPick(this.scope.device.walks[index]?.seconds ?? 0);
  }

  show(index: number): void {
    const root = this.trees[index];
    if (!root) return;
    this.walk = this.scope.device.walks[index];
    if (this.menu) this.menu.selectedIndex = index;
    const boxes = everyBox(root);
    const kinds = [...new Map(Object.values(KINDS))].filter(([, colour]) =>
      boxes.some((box) => box.colour === colour && box.style !== "blamed"),
    );
    const blamed = boxes.filter((box) => box.style === "blamed").sort((a, b) => b.bytes - a.bytes)[0];
    fill(this.key, legend(blamed ? [["named by a problem", "blamed"], ...kinds] : kinds));
    this.explorer?.show(root, blamed ?? root.children[0] ?? root);
  }
}
