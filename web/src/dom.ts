// Builds elements. All text enters the page here, as text nodes and attributes, and never as markup.

import type { Sourced } from "./types";
import { bytes, exactBytes } from "./units";

export type Child = Node | string | null | undefined | false | Child[];
type Attributes = Record<string, string | number | boolean | undefined | (() => void)>;

/** Spells out control characters, and those that reorder text. */
export function plain(text: string): string {
  const spell = (letter: string) => `\\u{${letter.charCodeAt(0).toString(16)}}`;
  return text.replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, spell);
}

function nodes(child: Child): (Node | string)[] {
  if (Array.isArray(child)) return child.flatMap(nodes);
  return child ? [typeof child === "string" ? plain(child) : child] : [];
}

export function fill(parent: Element, ...children: Child[]): void {
  parent.replaceChildren(...nodes(children));
}

/** `selector` is a tag with classes, as in `p.hint`. A function among the attributes listens for that event. */
export function el(selector: string, attributes: Attributes = {}, ...children: Child[]): HTMLElement {
  const [tag = "div", ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined) element.setAttribute(name, plain(String(value)));
  }
  fill(element, children);
  return element;
}

/** The page's policy forbids style attributes. */
export function styled(element: HTMLElement, styles: Record<string, string>): HTMLElement {
  for (const [name, value] of Object.entries(styles)) element.style.setProperty(name, value);
  return element;
}

export const size = (amount: number): HTMLElement => el("span.size", { title: exactBytes(amount) }, bytes(amount));
export const hint = (...children: Child[]): HTMLElement => el("p.hint", {}, children);
export const swatch = (colour: string): HTMLElement => styled(el("span.swatch"), { "--colour": `var(--${colour})` });

export function legend(items: [name: string, colour: string][]): HTMLElement {
  return el("ul.legend", {}, ...items.map(([name, colour]) => el("li", {}, swatch(colour), name)));
}

/** Text in which backticks set off code. */
export function prose(text: string): Child {
  return text.split("`").map((part, index) => (index % 2 ? el("code", {}, part) : part));
}

const breakable = (text: string, at: RegExp): Child => text.split(at).map((part) => [part, el("wbr")]);

/** A path that may break before each of its steps. */
export function path(text: string): HTMLElement {
  return el("code.path", {}, breakable(text, /(?=[.[])/));
}

export function section(id: string, title: string, ...children: Child[]): HTMLElement {
  return el("section", { id, tabindex: -1, "aria-label": title }, children);
}

export function heading(title: string, subtitle: Child, ...controls: Child[]): HTMLElement {
  return el("header.heading", {}, el("h2", {}, title), el("p", {}, subtitle), el("div.controls", {}, controls));
}

/** Labelled values, less the rows that have none. */
export function fields(...rows: [label: string, value: Child][]): HTMLElement {
  const given = rows.filter(([, value]) => nodes(value).length > 0);
  return el("dl.fields", {}, ...given.map(([label, value]) => [el("dt", {}, label), el("dd", {}, value)]));
}

export function table(columns: Child[], rows: Child): HTMLElement {
  const head = el("thead", {}, el("tr", {}, ...columns.map((column) => el("th", { scope: "col" }, column))));
  return el("table", {}, head, el("tbody", {}, rows));
}

/** Buttons of which one is pressed. */
export function choice(name: string, labels: Child[], first: number, choose: (index: number) => void): HTMLElement {
  const buttons = labels.map((label, index) => {
    const click = () => {
      buttons.forEach((button, other) => button.setAttribute("aria-pressed", String(other === index)));
      choose(index);
    };
    return el("button", { click, "aria-pressed": index === first }, label);
  });
  return el("div.choice", { role: "group", "aria-label": name }, buttons);
}

export function menu(
  name: string,
  labels: string[],
  first: number,
  choose: (index: number) => void,
): HTMLSelectElement {
  const options = labels.map((label) => el("option", {}, label));
  const change = () => choose(select.selectedIndex);
  const select = el("select", { "aria-label": name, change }, options) as HTMLSelectElement;
  select.selectedIndex = first;
  return select;
}

/** Runs the action that `keys` has for a key, unless a modifier makes it the browser's or a dialog is open. */
export function onKeys(target: HTMLElement, keys: Record<string, () => void>): void {
  target.addEventListener("keydown", (event) => {
    const isTyping = event.target !== target && (event.target as Element).matches("input[type=search], select");
    const isModified = event.ctrlKey || event.metaKey || event.altKey;
    if (isTyping || isModified || document.querySelector("dialog[open]") || !Object.hasOwn(keys, event.key)) return;
    event.preventDefault();
    keys[event.key]?.();
  });
}

/** New pictures learn their width in one frame, and are drawn in the next. */
export function afterLayout(action: () => void): void {
  requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(action)));
}

export const laidOut = (): Promise<void> => new Promise(afterLayout);

/** Replaces what is in `parent`. If that had the keyboard's focus, its counterpart in the new content gets it. */
export function keepingFocus(parent: HTMLElement, replace: () => void): void {
  const focused = document.activeElement;
  if (!focused || !parent.contains(focused)) return replace();
  const id = focused.closest("section")?.id;
  const within = () => (id && document.getElementById(id)) || parent;
  // Of boxes, and of buttons of which one is pressed, only the current one counts.
  const current = ['.cell[tabindex="0"]', '.choice [aria-pressed="true"]'].find((each) => focused.matches(each));
  const selector = current ?? [focused.localName, ...[...focused.classList].slice(0, 1)].join(".");
  const position = [...within().querySelectorAll(selector)].indexOf(focused);
  replace();
  const counterpart = within().querySelectorAll<HTMLElement>(selector)[position];
  counterpart?.focus({ preventScroll: true });
  if (document.activeElement !== counterpart) within().focus({ preventScroll: true });
}

export function goTo(id: string): void {
  const target = document.getElementById(id);
  // The room that is left for the bars depends on where the focus is.
  target?.focus({ preventScroll: true });
  target?.scrollIntoView();
}

export const shortPlace = (place: Sourced): string => `${place.file.split("/").at(-1)}:${place.line}`;
export const placeText = (place: Sourced): string =>
  `${place.file}:${place.line} ${place.function} ${place.source ?? ""}`;

/** A place, with its line of source if the file is the one that ran. */
export function excerpt(place: Sourced | undefined, amount?: number): Child {
  if (!place) return null;
  const within = place.function.startsWith("<") ? "" : `, in ${place.function}()`;
  const changed = place.has_changed && el("span.dim", {}, " (the file has changed or gone)");
  return el(
    "div.excerpt",
    {},
    el(
      "div",
      {},
      amount !== undefined && [size(amount), " at "],
      breakable(`${place.file}:${place.line}${within}`, /(?<=\/)/),
      changed,
    ),
    place.source !== null && el("pre", {}, el("span.number", {}, String(place.line)), el("code", {}, place.source)),
  );
}
