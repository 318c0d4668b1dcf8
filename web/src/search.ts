// One box that searches every section. Each section marks or filters its own content, and offers places to go.

import { jump, remember } from "./address";
import { el, fill, goTo, onKeys, size } from "./dom";
import { count } from "./units";

const MOST_RESULTS = 12;

export interface Result {
  where: string;
  text: string;
  bytes?: number;
  go(): unknown;
}

/** With nothing typed, it matches nothing. */
export type Matcher = ((text: string) => boolean) & { isEmpty: boolean };

export interface Searchable {
  search(matches: Matcher): Result[];
}

/** 2 if the text is named so, as `rank 0, pid 7` is by `rank 0`; 1 if it has the phrase in whole words; else 0. */
function closeness(text: string, phrase: string): number {
  const wordsOf = (each: string) => ` ${each.toLowerCase().match(/\w+/g)?.join(" ")} `;
  const [name = ""] = text.split(", ");
  if (text.toLowerCase() === phrase || name.toLowerCase() === phrase) return 2;
  return Number(wordsOf(text).includes(wordsOf(phrase)));
}

export class Search {
  readonly element: HTMLElement;
  readonly input: HTMLInputElement;
  private readonly list = el("div.results", { id: "results", role: "listbox", "aria-label": "Results" });
  private results: Result[] = [];
  private active = 0;

  constructor(
    placeholder: string,
    private readonly sections: () => Searchable[],
  ) {
    const refresh = () => this.refresh();
    const about = { role: "combobox", "aria-label": "Search", "aria-controls": "results", spellcheck: false };
    this.input = el("input", {
      type: "search",
      placeholder,
      input: refresh,
      focus: refresh,
      ...about,
    }) as HTMLInputElement;
    this.input.addEventListener("blur", () => this.setOpen(false));
    // The box must keep the focus until a click on a result has landed.
    this.list.addEventListener("mousedown", (event) => event.preventDefault());
    this.element = el("div.search", { role: "search" }, this.input, this.list);
    this.setOpen(false);
    remember(
      "search",
      () => this.input.value,
      (text) => ((this.input.value = text), refresh()),
    );
    onKeys(this.input, {
      ArrowDown: () => this.activate(this.active + 1),
      ArrowUp: () => this.activate(this.active - 1),
      Enter: () => jump(() => this.results[this.active]?.go()),
      Escape: () => {
        this.input.value = "";
        this.refresh();
        this.input.blur();
      },
    });
  }

  /** Every word must be found, in any case and any order. The closest matches come first, and of those the largest. */
  refresh(): void {
    const words = this.input.value.toLowerCase().split(/\s+/).filter(Boolean);
    const isEmpty = words.length === 0;
    const test = (text: string) => !isEmpty && words.every((word) => text.toLowerCase().includes(word));
    const found = this.sections().flatMap((section) => section.search(Object.assign(test, { isEmpty })));
    const ranked = found.map((result) => ({ ...result, rank: closeness(result.text, words.join(" ")) }));
    ranked.sort((a, b) => b.rank - a.rank || Math.abs(b.bytes ?? 0) - Math.abs(a.bytes ?? 0));
    this.results = ranked.slice(0, MOST_RESULTS);
    const option = ({ where, text, bytes, go }: Result, index: number) =>
      el(
        "div.row",
        { role: "option", id: `result-${index}`, click: () => jump(go) },
        el("span.where", {}, where),
        el("code.name", {}, text),
        bytes !== undefined && size(bytes),
      );
    const more = found.length - this.results.length;
    const last = found.length === 0 ? "Nothing matches in what is on show." : more > 0 && `${count(more)} more`;
    fill(this.list, this.results.map(option), last && el("p.hint", {}, last));
    this.setOpen(!isEmpty && document.activeElement === this.input);
    this.activate(0);
  }

  private setOpen(isOpen: boolean): void {
    this.list.hidden = !isOpen;
    this.input.setAttribute("aria-expanded", String(isOpen));
  }

  private activate(index: number): void {
    this.active = Math.max(0, Math.min(index, this.results.length - 1));
    this.input.setAttribute("aria-activedescendant", `result-${this.active}`);
    const options = this.list.querySelectorAll("[role=option]");
    options.forEach((option, other) => option.setAttribute("aria-selected", String(other === this.active)));
  }
}

/** Searches the whole text of each part of a section, folded or not. A result unfolds its part and goes there. */
export function searchParts(
  id: string,
  parts: (Omit<Result, "go"> & { element: HTMLElement })[],
): Searchable["search"] {
  const go = (element: HTMLElement) => {
    if (element instanceof HTMLDetailsElement) element.open = true;
    goTo(id);
    element.scrollIntoView({ block: "nearest" });
  };
  return (matches) =>
    parts
      .filter(({ element }) => matches(element.textContent ?? ""))
      .map((part) => ({ ...part, go: () => go(part.element) }));
}

/** Hides the rows that do not match, unless none does: the search is then for something else. Returns the matches. */
export function filterRows<T extends { row: HTMLElement; text: string }>(rows: T[], matches: Matcher): T[] {
  const found = new Set(rows.filter(({ text }) => matches(text)));
  rows.forEach((each) => (each.row.hidden = found.size > 0 && !found.has(each)));
  return [...found];
}
