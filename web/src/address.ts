// Where the reader is, kept so that a link or a reload comes back to it: `#holders?process=2&device=host`.

import { afterLayout, goTo } from "./dom";

export interface Address {
  section?: string;
  process?: string;
  device?: string;
}

export function readAddress(): Address {
  const [section, query] = location.hash.slice(1).split("?");
  return { ...Object.fromEntries(new URLSearchParams(query)), section };
}

export function hashWith(changes: Address): string {
  const { section = "", ...rest } = { ...readAddress(), ...changes };
  const query = String(new URLSearchParams(rest)).replaceAll("%3A", ":");
  return `#${section}${query && `?${query}`}`;
}

/** A sandboxed frame forbids storage and history. The page then merely forgets. */
export function ifAllowed<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}

export function noteAddress(changes: Address): void {
  ifAllowed(() => history.replaceState(null, "", hashWith(changes)));
}

/**
 * The browser looks for its place before the page is built, and so finds none. `open` shows what the address names,
 * at first and whenever it changes.
 */
export async function followAddress(open?: (address: Address) => Promise<void>): Promise<void> {
  const key = () => `memwhy-scroll ${location.href}`;
  const arrive = async (scrolled?: string | null) => {
    const address = readAddress();
    await open?.(address);
    await new Promise<void>(afterLayout);
    if (address.section) goTo(address.section);
    if (scrolled) scrollTo(0, Number(scrolled));
  };
  addEventListener("hashchange", () => void arrive());
  addEventListener("pagehide", () => ifAllowed(() => sessionStorage.setItem(key(), String(scrollY))));
  const [navigation] = performance.getEntriesByType("navigation") as PerformanceNavigationTiming[];
  await arrive(navigation?.type === "navigate" ? null : ifAllowed(() => sessionStorage.getItem(key())));
}
