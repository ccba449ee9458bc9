// @ts-check
// The view that checks a benchmark's log, or a job's files.

/** The files given so far, a place to drop more, and a box to paste one into. @param {Change} change @returns {Control} */
function evidenceFields(change) {
  /** @type {TextFile[]} */
  let held = [];
  /** @param {string[]} gone @param {TextFile[]} added */
  const replace = (gone, added) => change("files", {}, [...held.filter((file) => !gone.includes(file.name)), ...added]);
  const drop = fileField("Drop files here, or choose them", true, (files) => replace(files.map((file) => file.name), files));
  const list = make("ul", { class: "files" });
  const box = make("textarea", { id: "pasted", rows: 7, spellcheck: "false" });
  box.oninput = () => replace([PASTED_FILE], box.value.trim() ? [{ name: PASTED_FILE, text: box.value }] : []);
  /** @param {TextFile} file */
  const row = ({ name }) => make("li", {}, name, button("Remove", () => {
    replace([name], []);
    drop.element.querySelector("button")?.focus();
  }, { "aria-label": `Remove ${name}` }));
  return {
    element: make("div", {}, make("div", { class: "field" }, titled("pasted", "Paste a log"), box), drop.element, list),
    show({ files }) {
      const pasted = files.find((file) => file.name === PASTED_FILE)?.text ?? "";
      if (box.value.trim() !== pasted.trim()) box.value = pasted;
      if (files !== held) list.replaceChildren(...files.filter((file) => file.name !== PASTED_FILE).map(row));
      held = files;
    },
  };
}

/** @type {[text: string, example: string, values: State["values"]][]} */
const CHECK_EXAMPLES = [
  ["A slow cluster", "slow", { kind: "log", cluster: "azure-ndv4" }],
  ["A healthy one", "healthy", { kind: "log", cluster: "azure-ndv4" }],
  ["A Megatron-LM job", "job", { kind: "job", cluster: "dgx-h100" }],
];

/** @returns {Answer} */
function checkInvitation() {
  /** @param {typeof CHECK_EXAMPLES[0]} example */
  const offer = ([text, name, values]) =>
    button(text, () => changeState("files", { ...cleared(Object.keys(SETTINGS)), ...values }, BUILT.examples[name]));
  return {
    summary: "",
    commands: [],
    draw: () => [
      headline("Is it as fast as it should be?"),
      make("p", {}, "Paste what nccl-tests printed and name the cluster. gradwire simulates the same runs on a healthy cluster, " +
        "and if yours is slower, it tries faults until one fits."),
      make("p", {}, "Or drop a training job's configuration and log, to see what its step should take and what would shorten it."),
      make("p", {}, "The files are read in this page, which cannot reach any network."),
      section("Try an example", null, make("div", { class: "buttons" }, CHECK_EXAMPLES.map(offer))),
    ],
  };
}

/** @type {View} */
const CHECK_VIEW = {
  name: "check",
  title: "Check a log or job",
  command: checkCommand,
  controls: (change) => [
    choiceField(change, "kind", "What do you have?", "radio", [
      ["log", "Logs of nccl-tests", "or gradwire-probe"],
      ["job", "A training job's files", "configuration and log"],
    ]),
    evidenceFields(change),
    clusterField(change, "not given"),
    shownIf(({ values }) => values.kind === "job", [
      foldedControls("If the files do not tell", [
        textField(change, "gpus", "GPUs"),
        textField(change, "seq_len", "Sequence length"),
        textField(change, "price", "Price", "USD a GPU-hour"),
        textField(change, "variables", "Script's variables", "TP=8 PP=4"),
        selectField(change, "model", "Model", ["", ...Object.keys(BUILT.catalog.models)], { blank: "from the files" }),
      ]),
    ]),
    shownIf(({ values }) => values.kind !== "job", [
      foldedControls("If the log does not tell", [textField(change, "op", "Collective"), textField(change, "gpus_per_node", "GPUs used on a node")]),
    ]),
    choiceField(change, "share", "", "checkbox", [["files", "Put the files in the link", "readable by all"]]),
  ],

  async *answers(state, run) {
    const command = checkCommand(state);
    if (state.files.length === 0) yield checkInvitation();
    else if (state.values.kind === "job") yield jobAnswer(command, JSON.parse((await run(asJson(command))).out));
    else yield studyAnswer(command, await run(asReport(command)), diagnosePage);
  },
};
