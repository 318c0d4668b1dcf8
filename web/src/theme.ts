// Light and dark. Colours are named variables in styles/colours.css.

import { ifAllowed } from "./address";
import { el } from "./dom";

const STORED_AS = "memwhy-theme";
const root = document.documentElement;

export const colourValue = (name: string): string => getComputedStyle(root).getPropertyValue(`--${name}`).trim();

/** It follows the system until it is pressed, and that choice is remembered. Canvases redraw on the document's `theme` event. */
export function themeButton(): HTMLElement {
  const set = (isDark: boolean) => {
    root.dataset["theme"] = isDark ? "dark" : "light";
    document.dispatchEvent(new Event("theme"));
  };
  const system = matchMedia("(prefers-color-scheme: dark)");
  let chosen = ifAllowed(() => localStorage.getItem(STORED_AS));
  const apply = () => set(chosen ? chosen === "dark" : system.matches);
  system.addEventListener("change", apply);
  apply();
  const click = () => {
    const wantsDark = root.dataset["theme"] !== "dark";
    // Choosing the system's own is the way back to following it.
    chosen = wantsDark === system.matches ? null : wantsDark ? "dark" : "light";
    ifAllowed(() => (chosen ? localStorage.setItem(STORED_AS, chosen) : localStorage.removeItem(STORED_AS)));
    apply();
  };
  return el("button.theme", { click, title: "Light or dark (t)", "aria-label": "Switch between light and dark" });
}
