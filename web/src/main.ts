import { unpack } from "./data";
import { showDiff } from "./diff";
import { afterLayout, el } from "./dom";
import { showReport } from "./report";

async function main(): Promise<void> {
  if (document.getElementById("comparison")) showDiff(await unpack("comparison"));
  else await showReport(await unpack("job"));
  afterLayout(() => document.body.classList.add("ready"));
}

main().catch((error: unknown) => {
  const advice = "The file may be cut short, or the browser older than 2023. Write the page again, or use a newer one.";
  document.body.prepend(el("p.failure", {}, `This page cannot be shown (${error}). ${advice}`));
  console.error(error);
});
