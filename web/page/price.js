// @ts-check
// The view that prices a run.

/** The latest run that fitted. @type {{model: string, layout: State["values"]} | undefined} */
let latestFit;

/** @param {Change} change @returns {Control} */
function layoutFields(change) {
  const fix = button("Fix this layout", () => latestFit && change("tp", latestFit.layout));
  const free = button("Search again", () => change("tp", cleared(LAYOUT_FIELDS)));
  const choice = { blank: "search", isBeside: true };
  return foldedControls("Layout", [
    {
      element: make("div", {}, make("p", { class: "hint" }, "gradwire searches for whatever is empty. A fixed layout answers sooner."),
        make("div", { class: "buttons" }, fix, free)),
      show({ values }) {
        fix.disabled = latestFit?.model !== values.model;
      },
    },
    textField(change, "tp", "Tensor parallel"),
    textField(change, "pp", "Pipeline stages"),
    textField(change, "vpp", "Virtual stages on each"),
    textField(change, "cp", "Context parallel"),
    textField(change, "ep", "Expert parallel"),
    textField(change, "etp", "Experts' tensor parallel"),
    textField(change, "micro_batch", "Micro-batch"),
    selectField(change, "sharding", "Sharding", ["", "none", "zero1", "zero2", "zero3", "hybrid"], choice),
    textField(change, "shard_group", "GPUs in a hybrid group"),
    selectField(change, "recompute", "Recompute", ["", "none", "selective", "full"], choice),
  ]);
}

/** @param {Training} training @param {number} deadline In days, or NaN. */
function rangeSection({ days: steady, budget, step_s: step, step_range_s: stepRange }, deadline) {
  if (!steady) return undefined;
  /** @param {string} name @param {number} value @param {number[]} range @param {string} colour */
  const bar = (name, value, range, colour) => ({ name, value, range, colour, text: range.map(days).join(" to ") });
  return section("How long it may take", "Whiskers span 80% of outcomes. The budget adds failures, checkpoints and untuned software.",
    barChart({ title: "Time (days)" }, present([
      bar("steady running", steady, stepRange.map((end) => (steady * end) / step), COLOURS[5]),
      budget && bar("budget", budget.days, budget.days_range, COLOURS[4]),
      deadline > 0 && { name: "deadline", value: deadline, text: days(deadline), colour: COLOURS[7] },
    ])));
}

/**
 * @param {State} state @param {TrainResult} result
 * @param {{command: Command, plan: PlanResult}} [deadline]
 * @returns {Answer}
 */
function priceAnswer(state, result, deadline) {
  const { scenario, training } = result;
  const gpus = Number(scenario.training.gpus);
  const tokens = optional(scenario.training.tokens, count);
  /** @type {string[][]} */
  const figures = timeAndCostFigures(training).filter(Boolean);
  const leading = figures.splice(0, training.cost_usd ? 2 : 1);
  const memory = `${bytes(training.peak_memory_bytes)} of ${bytes(training.gpu_memory_bytes)}`;
  const onTime = deadline?.plan.options[0]?.on_time;
  const { search } = training;
  const draw = () => [
    headline(`${state.values.model}${tokens ? `, ${tokens} tokens,` : ""} on ${number(gpus)} GPUs`),
    make("p", {}, `${count(training.parameters)} parameters; ${layoutText({ ...scenario.training, ...training.layout })}. Limited by ${training.bottleneck}.`),
    !training.fits && make("p", { class: "alarm" }, make("b", {}, "It does not fit in memory."), ` It needs ${memory}, so the run below cannot happen.`),
    make("div", { class: training.fits ? undefined : "unfit" },
      make("div", { class: "lead" }, keyFigures(...leading,
        asksDeadline(state, result) && ["Chance of the deadline", optional(onTime, chance) ?? "…", "with failures and our error"])),
      keyFigures(...figures,
        ["Memory", bytes(training.peak_memory_bytes), `of ${bytes(training.gpu_memory_bytes)} a GPU`],
        ["FLOPs utilisation", percent(training.mfu), `${number(training.tflops_per_gpu)} TFLOP/s a GPU`])),
    warningLines([...result.warnings, ...(deadline?.plan.warnings ?? [])]),
    rangeSection(training, Number(state.values.deadline)),
    breakdownSection(training),
    memorySection(training),
    mainAssumptions(training, scenario),
    assumptionsSection(result, search &&
      make("p", {}, `Of ${number(search.candidates)} layouts, ${number(search.fitting)} fit and ${number(search.simulated)} were simulated.` +
        (search.is_exhaustive ? " Bounds rule out the rest." : " A faster one may remain."))),
  ];
  return {
    summary: training.fits ? leading.map(([, value]) => value).join(" · ") : `Does not fit: ${memory}`,
    commands: [trainCommand(state), ...(deadline ? [deadline.command] : [])],
    report: asReport(trainCommand(state)),
    assumed: { ...assumedIn(scenario), ...layoutOf(result), deadline: "none", tokens: "none" },
    draw,
  };
}

/** @param {State} state @param {TrainResult} result */
const asksDeadline = ({ values }, { training }) => Boolean(values.deadline?.trim() && training.days && training.fits);

/** @param {State} state @param {Run} run @returns {Promise<TrainResult>} */
const trained = async (state, run) => JSON.parse((await run(asJson(trainCommand(state)))).out);

/** @type {View} */
const PRICE_VIEW = {
  name: "price",
  title: "Price a run",
  command: trainCommand,
  controls: (change) => [
    ...modelFields(change),
    clusterField(change),
    gpusField(change),
    tokensField(change),
    priceField(change),
    sliderField(change, "deadline", "Deadline", "days", [1, 2, 3, 5, 7, 10, 14, 21, 30, 35, 40, 45, 50, 60, 75, 90, 120, 180, 270, 365]),
    ...networkFields(change),
    recipeFields(change),
    layoutFields(change),
  ],

  async *answers(state, run) {
    // A search takes seconds, so the layout that won last time is tried first.
    const searches = LAYOUT_FIELDS.every((name) => !state.values[name]) && !engine.recall(asJson(trainCommand(state)));
    if (searches && latestFit && latestFit.model === state.values.model) {
      const kept = { ...state, values: { ...state.values, ...latestFit.layout } };
      const quick = await trained(kept, run).catch((error) => (error instanceof Refusal ? undefined : Promise.reject(error)));
      if (quick?.training.fits) yield { ...priceAnswer(kept, quick), provisional: "This is with the previous layout" };
    }
    const result = await trained(state, run);
    if (result.training.fits) latestFit = { model: state.values.model, layout: layoutOf(result) };
    yield priceAnswer(state, result);
    if (!asksDeadline(state, result)) return;
    const command = deadlineCommand(state, result);
    yield priceAnswer(state, result, { command, plan: JSON.parse((await run(asJson(command))).out) });
  },
};
