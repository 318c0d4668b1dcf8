// Writes the bundle into the folder given: the script, the styles, and the policy that allows those two alone.

import { createHash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";

import { buildSync } from "esbuild";

const folder = process.argv[2];
const { dependencies } = JSON.parse(readFileSync("package.json", "utf8"));

function notice([name, version]) {
  return `/*! ${name} ${version}\n\n${readFileSync(`node_modules/${name}/LICENSE`, "utf8").trim()}\n*/\n`;
}

/** Returns the policy's name for what was written. */
function bundle(entry, name, banner) {
  const options = { entryPoints: [entry], bundle: true, minify: true, lineLimit: 400, target: "es2022", write: false };
  const text = banner + buildSync(options).outputFiles[0].text;
  if (/<\/(script|style)|<!--/i.test(text)) throw new Error(`${name} would end the element that it is put in`);
  writeFileSync(`${folder}/${name}`, text);
  return `'sha256-${createHash("sha256").update(text).digest("base64")}'`;
}

const generated = "/* Generated from web/ by scripts/build-web. */\n";
const policy = [
  "default-src 'none'",
  `script-src ${bundle("src/main.ts", "page.js", generated + Object.entries(dependencies).map(notice).join(""))}`,
  `style-src ${bundle("src/styles/page.css", "page.css", generated)}`,
  "img-src data:",
  "base-uri 'none'",
  "form-action 'none'",
  // With this, the browser itself refuses to parse any string as markup.
  "require-trusted-types-for 'script'",
];
writeFileSync(`${folder}/policy.txt`, policy.join("; ") + "\n");
