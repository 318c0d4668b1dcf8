import { unpack } from "./data";
import { el } from "./dom";
import { showReport } from "./report";

async function main(): Promise<void> {
  await showReport(await unpack("job"));
  // By the second frame, everything has its size and is drawn.
  requestAnimationFrame(() => requestAnimationFrame(() => document.body.classList.add("ready")));
}

main().catch((error: unknown) => {
  const advice = "The file may be cut short, or the browser older than 2023. Write the page again, or use a newer one.";
  document.body.prepend(el("p.failure", {}, `This page cannot be shown (${error}). ${advice}`));
  console.error(error);
});
