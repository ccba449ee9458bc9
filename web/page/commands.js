// @ts-check
// From a form's state to the program's command line. The build uses it too, so it touches no document.

const DEFAULTS = {
  price: { model: "gpt3-175b", cluster: "oci-bm-gpu4.8", gpus: "512", tokens: "300B", deadline: "60" },
  compare: { workload: "training", model: "bert-large", cluster: "gcp-a2", gpus: "64", variants: "socket,fast-socket,switchml,roce" },
  check: { kind: "log" },
};

const REPORT_FILE = "gradwire-report.html";
const PASTED_FILE = "pasted.log";

/** The keys that a search chooses. @type {Record<string, Setting>} */
const LAYOUT_SETTINGS = {
  tp: { flag: "--tp" },
  pp: { flag: "--pp" },
  vpp: { flag: "--vpp" },
  cp: { flag: "--cp" },
  ep: { flag: "--ep" },
  etp: { flag: "--etp" },
  micro_batch: { flag: "--micro-batch" },
  sharding: { flag: "--sharding" },
  shard_group: { key: "training.shard_group" },
  recompute: { flag: "--recompute" },
};

/** @type {Record<string, Setting>} */
const SETTINGS = {
  cluster: { flag: "--cluster" },
  gpus: { flag: "--gpus" },
  model: { flag: "--model" },
  tokens: { flag: "--tokens" },
  price: { flag: "--price", unit: "/gpu" },
  deadline: { flag: "--deadline", unit: "days" },
  nic_rate: { flag: "--nic-rate", unit: "Gb/s" },
  oversubscription: { key: "cluster.fabric.oversubscription" },
  seq_len: { flag: "--seq-len" },
  global_batch: { flag: "--global-batch" },
  precision: { flag: "--precision" },
  framework: { flag: "--framework" },
  variants: { flag: "--variants" },
  variables: { flag: "--var" },
  op: { flag: "--op" },
  gpus_per_node: { flag: "--gpus-per-node" },
  ...LAYOUT_SETTINGS,
};

const CLUSTER_FIELDS = ["cluster", "gpus", "price", "nic_rate", "oversubscription"];
const JOB_FIELDS = ["model", "tokens", "seq_len", "global_batch", "precision", "framework"];
const LAYOUT_FIELDS = Object.keys(LAYOUT_SETTINGS);

/** @param {State["values"]} values @param {string[]} names */
function wordsFor(values, names) {
  return names.flatMap((name) => {
    const { flag, key, unit = "" } = SETTINGS[name];
    const typed = (values[name] ?? "").trim();
    const value = /^[\d.,]+$/.test(typed) ? typed + unit : typed;
    if (typed === "") return [];
    if (!flag) return ["--set", `${key}=${value}`];
    // Standing alone, a value that starts with a dash would be read as a flag.
    return value.startsWith("-") ? [`${flag}=${value}`] : [flag, value];
  });
}

/** @param {State} state */
const modelFiles = ({ values, files }) => files.filter((file) => file.name === values.model);

/** @param {State} state @returns {Command} */
const trainCommand = (state) =>
  ({ words: ["train", ...wordsFor(state.values, [...CLUSTER_FIELDS, ...JOB_FIELDS, ...LAYOUT_FIELDS])], files: modelFiles(state) });

/** The layout that a run had, as the form's values. @param {TrainResult} result */
const layoutOf = ({ scenario }) => Object.fromEntries(LAYOUT_FIELDS.map((name) => [name, String(scenario.training[name] ?? "")]));

/** Gives the chance that a run meets the deadline. @param {State} state @param {TrainResult} result @returns {Command} */
function deadlineCommand(state, result) {
  // `plan` must not choose anything anew, and it would read "1,024" as two sizes.
  const { gpus, global_batch: batch } = result.scenario.training;
  const values = { ...state.values, ...layoutOf(result), gpus: String(gpus), global_batch: String(batch) };
  const { words, files } = trainCommand({ ...state, values });
  return { words: ["plan", ...words.slice(1), ...wordsFor(values, ["deadline"])], files };
}

/** @param {State} state @returns {Command} */
function compareCommand(state) {
  const isTraining = state.values.workload === "training";
  const names = [...CLUSTER_FIELDS, ...(isTraining ? JOB_FIELDS : []), "variants"];
  return { words: ["compare", ...wordsFor(state.values, names)], files: isTraining ? modelFiles(state) : [] };
}

/** @param {State} state @returns {Command} */
function checkCommand({ values, files }) {
  const names = files.map((file) => file.name);
  if (values.kind !== "job") return { words: ["diagnose", ...names, ...wordsFor(values, ["cluster", "op", "gpus_per_node"])], files };
  const variables = (values.variables ?? "").split(/\s+/).flatMap((variable) => wordsFor({ variables: variable }, ["variables"]));
  return { words: ["explain", ...names, ...wordsFor(values, ["cluster", "gpus", "model", "seq_len", "price"]), ...variables], files };
}

/** @param {Command} command @param {...string} more @returns {Command} */
const withWords = ({ words, files }, ...more) => ({ words: [...words, ...more], files });
/** @param {Command} command */
const asJson = (command) => withWords(command, "--json");
/** @param {Command} command */
const asReport = (command) => withWords(command, "--json", "--report", REPORT_FILE);

/** As a POSIX shell reads it. @param {Command} command */
const commandLine = ({ words }) =>
  ["gradwire", ...words].map((word) => (/^[\w.,:/=+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");

/** A name that can be neither a path nor a flag. @param {string} name */
const plainFileName = (name) => name.slice(-80).replace(/[/\\\p{Cc}]|^[-.]|^$/gu, "_");
