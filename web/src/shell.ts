// What is around the sections: the bar with its links and search, and the keys that work anywhere.

import { hashOf, jump } from "./address";
import { type Child, el, fields, goTo, onKeys, plain } from "./dom";
import type { Search } from "./search";
import { themeButton } from "./theme";

const KEYS: [string, string][] = [
  ["/", "Search. ↑ ↓ and Enter go to a result; Esc clears"],
  ["1 2 3 …", "Go to a section"],
  ["t", "Light or dark"],
  ["+ - 0", "In a chart: zoom in, zoom out, show all. Ctrl with the wheel zooms too"],
  ["← →", "In a chart: move along"],
];

interface Shell {
  title: string;
  subtitle: string;
  version: string;
  /** Their titles. A section's id is its title in lower case. */
  sections: string[];
  search?: Search;
  /** The page's own keys, and what the help says of them. */
  keys?: Record<string, () => void>;
  keyHelp?: [string, string][];
}

export function mount(
  { title, subtitle, version, sections, search, keys, keyHelp = [] }: Shell,
  ...content: Child[]
): void {
  document.title = plain(`memwhy: ${title}`);
  const theme = themeButton();

  const close = el("button", { click: () => help.close() }, "Close");
  const help = el(
    "dialog",
    {},
    el("header", {}, el("h2", {}, "Keys"), close),
    fields(...KEYS.filter(([key]) => search || key !== "/"), ...keyHelp),
  ) as HTMLDialogElement;
  const visit = (section: string) => void jump(() => goTo(section));
  const links = sections.map((name) => {
    const section = name.toLowerCase();
    // In a new tab it leads to that section of what is on show by then.
    const aim = () => link.setAttribute("href", hashOf(section));
    const link = el("a", { href: `#${section}`, pointerenter: aim, focus: aim }, name);
    link.addEventListener("click", (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return aim();
      event.preventDefault();
      visit(section);
    });
    return link;
  });
  const bar = el(
    "header.top",
    {},
    el("strong.brand", {}, "memwhy"),
    el("nav", { "aria-label": "Sections" }, links),
    search?.element,
    theme,
    el("button.help", { click: () => help.showModal(), "aria-label": "Keys", title: "Keys (?)" }, "?"),
  );
  const about = el("p.run", {}, el("code", { title }, title), el("span", {}, subtitle));
  const footer = el("footer.hint", {}, `Made by memwhy ${version}. This file is complete, and uses no network.`);
  document.body.append(bar, el("main", {}, about, content, footer), help);
  onKeys(document.body, {
    ...Object.fromEntries(sections.map((name, index) => [index + 1, () => visit(name.toLowerCase())])),
    "/": () => search?.input.select(),
    t: () => theme.click(),
    "?": () => help.showModal(),
    ...keys,
  });
}
