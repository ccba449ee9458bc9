// @ts-check
// What `gradwire explain` says of a job.

/** @param {Explanation} explanation */
function jobVerdict({ verdict, measured, predicted }) {
  const gap = Math.round(100 * Math.abs((measured.step_s ?? 0) / predicted.step_s - 1));
  return {
    unmeasured: `A step should take ${seconds(predicted.step_s)}. Add the job's log to compare.`,
    "as-predicted": "The job runs as predicted, so only other settings will make it faster.",
    faster: `The job takes ${gap}% less time than predicted. Check that the job and the cluster are understood.`,
    "slower-within-error": `The job takes ${gap}% longer than predicted, which is within the simulator's usual error.`,
    slower: `The job takes ${gap}% longer than predicted, which is beyond the simulator's usual error.`,
  }[verdict];
}

/** @param {number[]} range */
const secondsRange = (range) => [...new Set(range.map(seconds))].join(" to ");

/** @param {Explanation} explanation */
function jobCausesSection({ causes, ruled_out: ruledOut, next_test: nextTest }) {
  if (causes.length + ruledOut.length === 0) return undefined;
  /** @type {Column<JobCause>[]} */
  const columns = [
    ["Suspect", (one) => one.cause],
    ["It would be", (one) => (one.by ? `ruled out (${one.by})` : one.would_be.map(({ text }) => text).join(", or "))],
    ["Sign", (one) => (one.by ? undefined : one.test)],
  ];
  return section("What would explain it", "Each of these alone would give the measured step.", table(columns, [...causes, ...ruledOut]),
    nextTest && make("p", {}, `To tell them apart, ${nextTest}.`));
}

/** @param {JobChange[]} changes */
function jobChangesSection(changes) {
  /** @type {Column<JobChange>[]} */
  const columns = [
    ["Change", (one) => [one.summary, one.settings.map((setting) => make("code", {}, setting))]],
    ["Step", (one) => secondsRange(one.step_range_s), true],
    ["Saves", (one) => percent(one.saved_share), true],
    ["A billion tokens", (one) => optional(one.saved_usd_per_billion_tokens, dollars), true],
    ["In all", (one) => optional(one.saved_usd, dollars), true],
    ["Memory", (one) => bytes(one.memory_bytes), true],
  ];
  return changes.length === 0
    ? section("What to change", "No single change that fits was found to save time.")
    : section("What to change", "Each fits in memory and is taken by itself; their savings do not add.", table(columns, changes));
}

/** @param {Command} command @param {Explanation} explanation @returns {Answer} */
function jobAnswer(command, explanation) {
  const { scenario, measured, predicted, forecast } = explanation;
  const job = scenario.training;
  return {
    summary: jobVerdict(explanation),
    commands: [command],
    assumed: { ...assumedIn(scenario), gpus: String(job.gpus) },
    draw: () => [
      headline(jobVerdict(explanation)),
      make("p", {}, `${explanation.framework}: ${count(predicted.parameters)} parameters in ${job.precision} on ${job.gpus} GPUs; ` +
        `${layoutText({ ...job, ...predicted.layout })}; ${job.global_batch} sequences of ${job.seq_len} tokens a step.`),
      make("div", { class: "lead" }, keyFigures(
        measured.step_s && ["Measured step", seconds(measured.step_s), `${optional(measured.mfu, percent)} of the peak FLOP/s`],
        ["Predicted step", seconds(predicted.step_s), `80%: ${secondsRange(predicted.step_range_s)}`],
        forecast && [`On ${number(forecast.gpus)} GPUs, batch ${number(forecast.global_batch)}`, seconds(forecast.step_s),
          secondsRange(forecast.step_range_s) + (forecast.fits ? "" : ", but it would not fit")])),
      warningLines(explanation.warnings),
      jobCausesSection(explanation),
      jobChangesSection(explanation.changes),
      breakdownSection(predicted, "Where the predicted step goes"),
      memorySection(predicted),
      assumptionsSection(explanation),
    ],
  };
}
