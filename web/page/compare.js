// @ts-check
// The view that compares networks.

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
      shownIf(isTraining, [...modelFields(change), tokensField(change)]),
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
    /** @type {{variants: {scenario: Scenario}[]}} */
    const { variants } = JSON.parse(outcome.out);
    yield { ...studyAnswer(command, outcome, comparePage), assumed: { ...assumedIn(variants[0].scenario), tokens: "none" } };
  },
};
