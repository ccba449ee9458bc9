// @ts-check
// node assemble.mjs FOLDER: joins the engine in that folder, the scripts and the styles into FOLDER/gradwire.html.
import { createHash } from "node:crypto";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, join, resolve } from "node:path";
import { runInThisContext } from "node:vm";
import { gzipSync } from "node:zlib";

const root = join(import.meta.dirname, "..");
const folder = resolve(process.argv[2]);

/** @param {string} path */
const read = (path) => readFileSync(resolve(root, path), "utf8");
/** @param {...string} names */
const pageScripts = (...names) => names.map((name) => read(`web/page/${name}.js`)).join("\n");
/** @param {...string} paths @returns {TextFile[]} */
const example = (...paths) => paths.map((path) => ({ name: basename(path), text: read("examples/" + path) }));

const wasm = readFileSync(join(folder, "engine.wasm"));
Object.assign(globalThis, { createEngine: createRequire(import.meta.url)(join(folder, "engine.js")) });
runInThisContext(pageScripts("commands", "program"));
const runProgram = await startProgram(await WebAssembly.compile(wasm), () => {});

/** @param {Command} command */
function run(command) {
  const outcome = runProgram(command);
  if (outcome.status !== 0) throw new Error(`${commandLine(command)}: ${outcome.err}`);
  return outcome;
}

/** @type {Built["outcomes"]} */
const outcomes = [];

/** @param {Command} command */
function remember(command) {
  const outcome = run(command);
  outcomes.push([command, outcome]);
  return JSON.parse(outcome.out);
}

// The engine that the page holds answers its opening questions here, so that no visitor waits for them.
const opening = { values: DEFAULTS.price, files: [] };
const priced = remember(asJson(trainCommand(opening)));
remember(asJson(deadlineCommand(opening, priced)));
remember(asReport(compareCommand({ values: DEFAULTS.compare, files: [] })));

/** @type {Built} */
const built = {
  catalog: JSON.parse(run({ words: ["list", "--json"], files: [] }).out),
  examples: {
    slow: example("logs/slow.log"),
    healthy: example("logs/healthy.log"),
    job: example(...readdirSync(join(root, "examples/jobs")).filter((name) => name.startsWith("pretrain.")).map((name) => "jobs/" + name)),
  },
  outcomes,
  warmUp: asJson(trainCommand({ ...opening, values: { ...opening.values, ...layoutOf(priced) } })),
  worker: read(join(folder, "engine.js")) + pageScripts("commands", "program", "worker"),
  wasm: gzipSync(wasm, { level: 9 }).toString("base64"),
};

const script = ["charts", "runs", "studies"].map((name) => read(`report/assets/${name}.js`)).join("\n") +
  pageScripts("commands", "files", "link", "engine", "controls", "fields", "answers", "price", "compare", "job", "check", "sharing", "main");

/** @type {Record<string, string>} */
const parts = {
  // No fetch is allowed, and no script but this one, so nothing can leave the page and no text can become code.
  policy: `default-src 'none'; script-src 'sha256-${createHash("sha256").update(script).digest("base64")}' 'wasm-unsafe-eval'; ` +
    "worker-src blob:; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'",
  reportStyle: read("report/assets/style.css"),
  style: read("web/page/page.css"),
  version: run({ words: ["--version"], files: [] }).out.trim(),
  // Without a "<", no string can close the element that holds it.
  built: JSON.stringify(built).replaceAll("<", "\\u003c"),
  script,
};
writeFileSync(join(folder, "gradwire.html"), read("web/page/index.html").replace(/\{\{(\w+)\}\}/g, (_, name) => parts[name]));
