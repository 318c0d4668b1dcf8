// Light and dark. Colours are named variables in styles/colours.css.

import { el } from "./dom";

const root = document.documentElement;

export const colourValue = (name: string): string => getComputedStyle(root).getPropertyValue(`--${name}`).trim();

/** It follows the system until it is pressed. Canvases redraw on the document's `theme` event. */
export function themeButton(): HTMLElement {
  const set = (isDark: boolean) => {
    root.dataset["theme"] = isDark ? "dark" : "light";
    document.dispatchEvent(new Event("theme"));
  };
  const system = matchMedia("(prefers-color-scheme: dark)");
  system.addEventListener("change", () => set(system.matches));
  set(system.matches);
  const click = () => set(root.dataset["theme"] !== "dark");
  return el("button.theme", { click, title: "Light or dark (t)", "aria-label": "Switch between light and dark" });
}
