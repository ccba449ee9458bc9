// @ts-check
// The fields that several views have.

/** @type {Built} */
const BUILT = JSON.parse(document.getElementById("built")?.textContent ?? "");

/** @param {string[]} names */
const cleared = (names) => Object.fromEntries(names.map((name) => [name, ""]));

/** A layout, a batch and a sequence length suit one model, so another starts without them. @param {Change} change @param {string} [advice] */
function modelFields(change, advice = "") {
  const fresh = cleared([...LAYOUT_FIELDS, "seq_len", "global_batch"]);
  return [
    selectField((name, values) => change(name, { ...fresh, ...values }, []), "model", "Model",
      Object.keys(BUILT.catalog.models), { blank: "choose one", hint: () => advice }),
    fileField("or drop a Hugging Face config.json", false, ([file]) => change("model", { ...fresh, model: file.name }, [file])),
  ];
}

/** Another cluster brings its own price and NICs. @param {Change} change @param {string} [blank] */
function clusterField(change, blank) {
  const presets = new Map(Object.entries(BUILT.catalog.clusters));
  /** @param {string} name */
  const hint = (name) => {
    const preset = presets.get(name);
    if (!preset) return "";
    const { gpus, gpu, nics, nic_rate: rate } = preset.node;
    return `${gpus} × ${gpu} and ${nics} × ${rate} ${preset.transport} a node`;
  };
  return selectField((name, values) => change(name, { ...cleared(["price", "nic_rate"]), ...values }), "cluster", "Cluster",
    [...(blank ? [""] : []), ...presets.keys()], { hint, blank });
}

/** @param {Change} change */
const gpusField = (change) => sliderField(change, "gpus", "GPUs", "", Array.from({ length: 12 }, (_, power) => 8 << power));

/** @param {Change} change */
const tokensField = (change) => sliderField(change, "tokens", "Tokens", "",
  ["1B", "2B", "5B", "10B", "20B", "50B", "100B", "150B", "200B", "300B", "500B", "750B", "1T", "1.5T", "2T", "3T", "5T", "10T", "15T", "20T", "30T"]);

/** @param {Change} change */
const priceField = (change) => sliderField(change, "price", "Price", "USD a GPU-hour",
  [0.5, 0.75, 1, 1.25, 1.5, 1.75, 2, 2.25, 2.5, 2.75, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 10, 12, 15, 20].map((usd) => usd.toFixed(2)));

/** @param {Change} change */
const networkFields = (change) => [
  sliderField(change, "nic_rate", "NIC rate", "Gb/s a port", [10, 25, 40, 50, 100, 200, 400, 800]),
  sliderField(change, "oversubscription", "Oversubscription", "to 1", [1, 1.5, 2, 3, 4, 6, 8, 16]),
];

/** @param {Change} change */
const recipeFields = (change) => foldedControls("Batch and software", [
  textField(change, "seq_len", "Sequence length"),
  textField(change, "global_batch", "Sequences in a step"),
  selectField(change, "precision", "Precision", ["", "fp32", "fp16", "bf16", "fp8", "mxfp8", "nvfp4"], { isBeside: true }),
  selectField(change, "framework", "Framework",
    ["", "megatron", "megatron-deepspeed", "deepspeed", "fsdp", "ddp", "torchtitan", "transformers"], { isBeside: true }),
]);

/** What the program took for the fields above. @param {Scenario} scenario @returns {Record<string, string>} */
const assumedIn = ({ cluster, training = {} }) => ({
  price: cluster.price_per_node_hour ? (cluster.price_per_node_hour / cluster.node.gpus).toFixed(2) : "none",
  nic_rate: cluster.node.nic_rate.replace("Gb/s", ""),
  oversubscription: String(cluster.fabric.oversubscription ?? ""),
  seq_len: String(training.seq_len ?? ""),
  global_batch: String(training.global_batch ?? ""),
});
