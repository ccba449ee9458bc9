// @ts-check
// The view that compares networks.

/** @param {Variant[]} variants */
const speedupFigures = ([baseline, ...others]) => make("div", { class: "lead" }, keyFigures(...others.map((variant) => {
  const { speedup, speedup_range: range, differs, fits } = variant.own_layout ?? variant;
  const note = `${range.map((end) => end.toFixed(2)).join(" to ")}, ${differs ? "beyond" : "within"} our error`;
  return [`${variant.name} against ${baseline.name}`, ...(fits === false ? ["does not fit", ""] : [times(speedup), note])];
})));

/** @type {View} */
const COMPARE_VIEW = {
  name: "compare",
  title: "Compare networks",
  command: compareCommand,
  controls(change) {
    /** @param {State} state */
    const isTraining = ({ values }) => values.workload === "training";
    return [
      choiceField(change, "variants", "Networks, against the first", "checkbox", [
        ["socket", "TCP sockets", "NCCL's own"],
        ["fast-socket", "Fast Socket", "Google's plugin"],
        ["switchml", "SwitchML", "sums in the switch"],
        ["roce", "RoCE", "RDMA on Ethernet"],
        ["infiniband", "InfiniBand"],
      ]),
      choiceField(change, "workload", "Workload", "radio", [["training", "A training job"], ["collective", "An all-reduce", "64 KiB to 1 GiB"]]),
      shownIf(isTraining, [...modelFields(change, "The gain depends on the job, so choose your own."), tokensField(change)]),
      clusterField(change),
      gpusField(change),
      priceField(change),
      ...networkFields(change),
      shownIf(isTraining, [recipeFields(change)]),
    ];
  },

  async *answers(state, run) {
    const command = compareCommand(state);
    const outcome = await run(asReport(command));
    /** @type {{variants: Variant[]}} */
    const { variants } = JSON.parse(outcome.out);
    const answer = studyAnswer(command, outcome, comparePage, () => speedupFigures(variants));
    yield { ...answer, assumed: { ...assumedIn(variants[0].scenario), tokens: "none" } };
  },
};
