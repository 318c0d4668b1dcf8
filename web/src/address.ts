// Where the reader is, kept so that a link, a reload or Back comes back to it: `#holders?process=2&device=host`.

import { goTo, laidOut } from "./dom";

/** Browsers refuse to change the address much more often than this. */
const WRITE_EVERY_MS = 100;
/** After any of these, something else may be on show. */
const ACTIONS = ["click", "dblclick", "pointerup", "keydown", "input", "wheel"];

export type Address = Partial<Record<string, string>>;

interface Setting {
  read(): string;
  write(value: string): void;
  /** The address leaves this value out. */
  initial: string;
}

/** What decides which other settings there are. */
interface Outer {
  read(): Record<string, string>;
  open(address: Address): Promise<void>;
}

const settings = new Map<string, Setting>();
let outer: Outer | undefined;
let section = "";
/** What was on show when the address was last read or written. */
let noted = "";
/** Names the history's entry that is on show, since several may have one address. */
let entry = "";
/** The arrivals and jumps that are under way. The address must not follow their steps. */
let moves = 0;

/** Keeps a choice in the address until `signal` ends it. Choices are restored in the order in which they came. */
export function remember(key: string, read: () => string, write: (value: string) => void, signal?: AbortSignal): void {
  settings.set(key, { read, write, initial: read() });
  signal?.addEventListener("abort", () => settings.delete(key));
}

/** The same for which button of a `choice` is pressed. */
export function rememberChoice(key: string, choice: HTMLElement, signal?: AbortSignal): void {
  const buttons = [...choice.querySelectorAll("button")];
  const read = () => String(buttons.findIndex((button) => button.matches("[aria-pressed=true]")));
  remember(key, read, (index) => buttons[Number(index)]?.click(), signal);
}

/** The address of what is on show. */
export function hashOf(at = section): string {
  const changed = [...settings].flatMap(([key, { read, initial }]) => (read() === initial ? [] : [[key, read()]]));
  const query = String(new URLSearchParams([...Object.entries(outer?.read() ?? {}), ...changed]));
  return `#${at}${query && `?${query.replaceAll("%3A", ":")}`}`;
}

/** A sandboxed frame forbids storage and history. The page then merely forgets. */
export function ifAllowed<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}

const newEntry = () => `memwhy-scroll ${Math.random()}`;
const keepScroll = (top: number) => ifAllowed(() => sessionStorage.setItem(entry, String(top)));

function noteAddress(): void {
  if (moves > 0 || hashOf() === noted) return;
  noted = hashOf();
  ifAllowed(() => history.replaceState(entry, "", noted));
}

/** Does something that Back undoes. The section that it leaves the focus in becomes the address's. */
export async function jump(action: () => unknown): Promise<void> {
  noteAddress();
  const top = scrollY;
  moves++;
  try {
    await action();
  } finally {
    moves--;
  }
  section = document.activeElement?.closest("section")?.id ?? section;
  if (hashOf() === noted && scrollY === top) return;
  keepScroll(top);
  [entry, noted] = [newEntry(), hashOf()];
  ifAllowed(() => history.pushState(entry, "", noted));
}

async function arrive(): Promise<void> {
  const [named = "", query] = location.hash.slice(1).split("?");
  const address: Address = Object.fromEntries(new URLSearchParams(query));
  entry = typeof history.state === "string" ? history.state : newEntry();
  ifAllowed(() => history.replaceState(entry, ""));
  const top = ifAllowed(() => sessionStorage.getItem(entry));
  moves++;
  try {
    await outer?.open(address);
    for (const [key, { read, write, initial }] of settings) {
      const wanted = address[key] ?? initial;
      if (read() !== wanted) write(wanted);
    }
    section = named;
    noted = hashOf();
    await laidOut();
  } finally {
    moves--;
  }
  if (named) goTo(named);
  if (top) scrollTo(0, Number(top));
}

/** Shows what the address names, at first and whenever it changes, and from then on keeps it up to date. */
export async function followAddress(scope?: Outer): Promise<void> {
  outer = scope;
  // The browser would look for its place before the page is built, and find none.
  ifAllowed(() => (history.scrollRestoration = "manual"));
  addEventListener("popstate", () => (keepScroll(scrollY), void arrive()));
  addEventListener("pagehide", () => keepScroll(scrollY));
  await arrive();
  let waiting = 0;
  const noteSoon = () => (waiting ||= setTimeout(() => ((waiting = 0), noteAddress()), WRITE_EVERY_MS));
  ACTIONS.forEach((type) => addEventListener(type, noteSoon, { capture: true, passive: true }));
}
