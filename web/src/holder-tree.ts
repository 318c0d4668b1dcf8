// The boxes of the treemap. A run of holders that are each nearly all of the one before is one box.

import { groupBy, type Scope, sum } from "./data";
import { placeText } from "./dom";
import type { Box } from "./explorer";
import type { Holder, HolderKind, Job, Located, Walk } from "./types";

const NEARLY_ALL = 0.95;
/** What a holder must have of a finding's bytes, at some walk, to be taken for it by its line alone. */
const LEAST_SHARE_OF_FINDING = 0.25;
export const KINDS: Record<HolderKind, [name: string, colour: string]> = {
  tensor: ["tensors", "tensors"],
  array: ["arrays", "arrays"],
  graph: ["autograd graphs", "workspaces"],
  garbage: ["unreachable cycles", "foreign"],
  object: ["Python objects", "python-objects"],
  namespace: ["Python objects", "python-objects"],
  unheld: ["native blocks", "native-heap"],
};

export interface Link extends Holder {
  path: string;
  finding: Located | undefined;
}

export type Chain = Box<Link[]>;

function withPaths({ holders }: Walk): Link[] {
  const links: Link[] = [];
  for (const holder of holders) {
    const above = links[holder.parent ?? -1];
    const ofBlocks = above?.library ? `${above.path}, ${holder.step}` : holder.step;
    const path = holder.kind === "unheld" ? ofBlocks : ((above?.path ?? "") + holder.step).replace(/^\.+/, "");
    links.push({ ...holder, path, finding: undefined });
  }
  return links;
}

/**
 * The paths that a finding is about, among the holders of all walks. One that names no holder has only a line or a
 * library, and a line allocates other things too, such as cuBLAS's workspace.
 */
function pathsOf(finding: Located, links: Link[], isSnapshot: boolean): Set<string> {
  if (finding.holder !== null) return new Set([finding.holder]);
  const mayBeHeld = isSnapshot || finding.cause === "peak";
  const isMeant = (link: Link) => {
    const isFromLine = link.places[0]?.[0] === finding.place;
    if (finding.library !== null && link.library !== null) {
      return link.library === finding.library && (isFromLine || finding.place === null);
    }
    const isCandidate = link.kind === "unheld" || (mayBeHeld && link.kind !== "namespace");
    return isCandidate && isFromLine && link.bytes >= LEAST_SHARE_OF_FINDING * finding.bytes;
  };
  return new Set(links.filter(isMeant).map((link) => link.path));
}

/** One tree for each walk of the device. */
export function holderTrees({ job, device, findings }: Scope): Chain[] {
  const walks = device.walks.map(withPaths);
  const links = walks.flat();
  for (const finding of findings) {
    const paths = pathsOf(finding, links, job.is_snapshot);
    for (const link of links) if (paths.has(link.path)) link.finding ??= finding;
  }
  return walks.map((links) => build(job, links));
}

/** `link` is the one in `box` whose members are the layers. */
function byLayer(box: Chain, link: Link): Chain {
  const whole = {
    ...box,
    name: "by layer",
    title: `${link.path} by layer`,
    bytes: sum(link.layers.map(([, bytes]) => bytes)),
  };
  const opened: Chain = { ...whole, parent: box, children: [], layers: undefined, item: [] };
  opened.children = link.layers.map(([number, bytes]) => {
    const [step, path] = [`[${number}]`, `${link.path.slice(0, -link.step.length)}[${number}]`];
    // A recording has no more of one layer than its size.
    const unknown = { exclusive: null, also_held_by: [], places: [], born: null, layers: [], finding: undefined };
    const layer: Link = { ...link, ...unknown, step, path, bytes, members: 1, description: "one layer's tensors" };
    return { ...opened, name: step, title: path, text: path, bytes, parent: opened, children: [], item: [layer] };
  });
  return opened;
}

function build(job: Job, links: Link[]): Chain {
  const byParent = groupBy(links, (link) => (links[link.parent ?? -1] ? String(link.parent) : ""));
  const indices = new Map(links.map((link, index) => [link, String(index)]));
  const below = (link: Link) => byParent.get(indices.get(link) ?? "") ?? [];

  function chain(first: Link, parent: Chain): Chain {
    const item = [first];
    let last = first;
    for (let next; first.kind !== "unheld" && (next = below(last)[0]) && next.bytes >= NEARLY_ALL * first.bytes;) {
      // Layers within layers get a box of their own, so that both can be opened.
      if (next.layers.length > 0 && item.some((link) => link.layers.length > 0)) break;
      item.push((last = next));
    }
    const places = last.places.flatMap(([place]) => job.places[place] ?? []);
    const name = parent.parent ? item.map((link) => link.step).join("") : last.path;
    const text = [
      last.path,
      ...item.flatMap((link) => [link.description, ...link.also_held_by]),
      ...places.map(placeText),
    ].join(" ");
    const style = item.some((link) => link.finding?.severity === "problem") ? "blamed" : "";
    const box: Chain = {
      name,
      text,
      title: last.path,
      bytes: first.bytes,
      colour: "",
      style,
      parent,
      children: [],
      item,
    };
    const layered = item.find((link) => link.layers.length > 0);
    if (layered) box.layers = () => byLayer(box, layered);
    const parts = item.flatMap(below).filter((link) => !item.includes(link));
    box.children = parts.map((link) => chain(link, box)).sort((a, b) => b.bytes - a.bytes);
    const telling = item.find((link) => link.kind === "garbage" || link.kind === "graph") ?? last;
    const isContainer = telling.kind === "object" && 2 * sum(box.children.map((child) => child.bytes)) > box.bytes;
    box.colour = (isContainer && box.children[0]?.colour) || KINDS[telling.kind][1];
    return box;
  }

  const name = "all holders";
  const root: Chain = {
    name,
    text: "",
    title: name,
    bytes: 0,
    colour: "dim",
    style: "root",
    parent: null,
    children: [],
    item: [],
  };
  // A module or a function is nothing to let go of, so its variables stand by themselves.
  const owners = (byParent.get("") ?? []).flatMap((link) => (link.kind === "namespace" ? below(link) : [link]));
  root.children = owners.map((link) => chain(link, root)).sort((a, b) => b.bytes - a.bytes);
  root.bytes = sum(root.children.map((child) => child.bytes));
  return root;
}
