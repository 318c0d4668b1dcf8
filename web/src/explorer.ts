// What the treemap and the flame graph share: boxes to choose, zoom into, search and walk with the keyboard.

import { remember } from "./address";
import { type Child, el, fill, goTo, onKeys, size, styled } from "./dom";
import type { Matcher, Result } from "./search";
import { bytes, percent } from "./units";

const MOST_LISTED = 8;
/** In a route, the step from a box to the same box split by layer. */
const LAYERS = "layers";

export interface Box<T> {
  name: string;
  /** What a search looks through, and what it lists. */
  text: string;
  title: string;
  bytes: number;
  colour: string;
  style: string;
  parent: Box<T> | null;
  /** Largest first; layers are in their own order. */
  children: Box<T>[];
  /** If it stands for all of a model's numbered layers: the same box, split by layer instead. */
  layers?: () => Box<T>;
  item: T;
}

export interface Cell<T> {
  box: Box<T>;
  x: number;
  y: number;
  width: number;
  height: number;
  label: Child;
}

export interface Picture<T> {
  /** The id of its section, and its word for a box. */
  id: string;
  noun: string;
  /** Parents first. */
  layOut(top: Box<T>, width: number): Cell<T>[];
  describe(box: Box<T>): Child;
}

export const ancestry = <T>(box: Box<T>): Box<T>[] => [...(box.parent ? ancestry(box.parent) : []), box];
export const everyBox = <T>(box: Box<T>): Box<T>[] => [box, ...box.children.flatMap(everyBox)];

/** The way from the root, by the positions of children: `0.2.layers.1`. */
function routeTo<T>(box: Box<T>): string {
  const positions = ancestry(box).flatMap((each) => each.parent?.children.indexOf(each) ?? []);
  return positions.map((position) => (position < 0 ? LAYERS : position)).join(".");
}

export class Explorer<T> {
  readonly element: HTMLElement;
  private readonly trail = el("nav.trail", { "aria-label": "Zoom" });
  private readonly field: HTMLElement;
  private readonly details = el("aside.details", { "aria-live": "polite" });
  private cells = new Map<Box<T>, HTMLElement>();
  private readonly layers = new WeakMap<Box<T>, Box<T>>();
  private top: Box<T>;
  private chosen: Box<T>;
  private matches: Matcher | null = null;
  private width = 0;

  constructor(
    private readonly picture: Picture<T>,
    private root: Box<T>,
    signal: AbortSignal,
  ) {
    this.top = this.chosen = root;
    this.field = el("div.field", { role: "tree", "aria-label": picture.id });
    this.element = el("div.card.split", {}, el("div.picture", {}, this.trail, this.field), this.details);
    const observer = new ResizeObserver(() => {
      // Drawing changes the field's height, which must not happen while sizes are being reported.
      if (this.field.clientWidth !== this.width) requestAnimationFrame(() => this.draw());
    });
    observer.observe(this.field);
    signal.addEventListener("abort", () => observer.disconnect());
    const sibling = (by: number) => this.chosen.parent?.children[this.chosen.parent.children.indexOf(this.chosen) + by];
    const zoomOut = () => this.zoom(this.top.parent ?? this.top);
    onKeys(this.field, {
      ArrowLeft: () => this.moveTo(sibling(-1)),
      ArrowRight: () => this.moveTo(sibling(1)),
      ArrowUp: () => this.moveTo(this.chosen.parent),
      ArrowDown: () => this.moveTo(this.chosen.children[0]),
      Enter: () => this.open(this.chosen),
      Escape: zoomOut,
      Backspace: zoomOut,
    });
  }

  show(root: Box<T>, chosen: Box<T>): void {
    this.root = this.top = root;
    this.chosen = chosen;
    this.draw();
  }

  /** Keeps the zoom and the chosen box in the address. */
  remember(key: string, signal: AbortSignal): void {
    const write = (routes: string) => {
      const [top = this.root, chosen = top] = routes.split("-").map((route) => this.follow(route));
      [this.top, this.chosen] = [top, chosen];
      this.draw();
    };
    remember(key, () => [this.top, this.chosen].map(routeTo).join("-"), write, signal);
  }

  /** Zooms as far as it takes for the box to be seen. */
  moveTo(box: Box<T> | null | undefined): void {
    if (!box) return;
    this.chosen = box;
    for (const top of [...ancestry(this.top).reverse(), ...ancestry(box)]) {
      if (this.cells.has(box)) break;
      this.top = top;
      this.draw();
    }
    this.choose(box);
    this.cells.get(box)?.focus({ preventScroll: true });
  }

  search(matches: Matcher): Result[] {
    this.matches = matches;
    this.highlight();
    const outermost = (box: Box<T>): Box<T>[] => (matches(box.text) ? [box] : box.children.flatMap(outermost));
    return this.root.children.flatMap(outermost).map((box) => ({
      where: this.picture.noun,
      text: box.title,
      bytes: box.bytes,
      go: () => (goTo(this.picture.id), this.moveTo(box)),
    }));
  }

  private follow(route: string): Box<T> {
    const next = (box: Box<T>, step: string) => (step === LAYERS ? this.byLayer(box) : box.children[Number(step)]);
    return route
      .split(".")
      .filter(Boolean)
      .reduce((box, step) => next(box, step) ?? box, this.root);
  }

  private byLayer(box: Box<T>): Box<T> | undefined {
    if (box.layers && !this.layers.has(box)) this.layers.set(box, box.layers());
    return this.layers.get(box);
  }

  private open(box: Box<T>): void {
    this.zoom(this.byLayer(box) ?? box);
  }

  private zoom(top: Box<T>): void {
    this.top = top;
    this.draw();
    this.moveTo(this.cells.has(this.chosen) ? this.chosen : top);
  }

  private draw(): void {
    const hadFocus = this.field.contains(document.activeElement);
    this.width = this.field.clientWidth;
    const cells = this.picture.layOut(this.top, this.width);
    this.cells = new Map(cells.map((cell) => [cell.box, this.cell(cell)]));
    fill(this.field, [...this.cells.values()]);
    styled(this.field, { height: `${cells.reduce((most, cell) => Math.max(most, cell.y + cell.height), 0)}px` });
    const steps = this.top === this.root ? [] : ancestry(this.top);
    fill(this.trail, ...steps.map((box) => el("button", { click: () => this.zoom(box) }, box.name)));
    this.choose(this.chosen);
    this.highlight();
    if (hadFocus) this.cells.get(this.chosen)?.focus({ preventScroll: true });
  }

  private cell({ box, x, y, width, height, label }: Cell<T>): HTMLElement {
    const title = `${box.title}, ${bytes(box.bytes)}`;
    const actions = { click: () => this.choose(box), dblclick: () => this.open(box) };
    const about = { role: "treeitem", "aria-level": ancestry(box).length, "aria-label": title, title };
    return styled(el(`div.cell.${box.style}`, { ...actions, ...about }, label), {
      left: `${x}px`,
      top: `${y}px`,
      width: `${width}px`,
      height: `${height}px`,
      "--colour": `var(--${box.colour})`,
    });
  }

  private choose(box: Box<T>): void {
    this.chosen = box;
    const entry = this.cells.has(box) ? box : this.top;
    for (const [other, cell] of this.cells) {
      cell.setAttribute("aria-selected", String(other === box));
      cell.tabIndex = other === entry ? 0 : -1;
    }
    const share = box.parent && el("span.dim", {}, ` ${percent(box.bytes, this.root.bytes)} of all`);
    const canZoom = box.children.length > 0 && box !== this.top;
    const zoom = canZoom && el("button", { click: () => this.zoom(box) }, "Zoom in");
    const open = box.layers && el("button", { click: () => this.open(box) }, "Open the layers");
    const row = (child: Box<T>) =>
      el("button.row", { click: () => this.moveTo(child) }, el("code.name", {}, child.name), size(child.bytes));
    fill(
      this.details,
      el("header", {}, el("div.title", {}, el("strong", {}, size(box.bytes)), share), open, zoom),
      this.picture.describe(box),
      box.children.length > 1 && [
        el("h3", {}, "Largest parts"),
        box.children
          .toSorted((a, b) => b.bytes - a.bytes)
          .slice(0, MOST_LISTED)
          .map(row),
      ],
    );
  }

  private highlight(): void {
    const found = this.matches ? everyBox(this.root).filter((box) => box.parent && this.matches?.(box.text)) : [];
    const [matching, leading] = [new Set(found), new Set(found.flatMap(ancestry))];
    for (const [box, cell] of this.cells) {
      cell.classList.toggle("match", matching.has(box));
      const isWithin = ancestry(box).some((above) => matching.has(above));
      cell.classList.toggle("faded", found.length > 0 && !leading.has(box) && !isWithin);
    }
  }
}
