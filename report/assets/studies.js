// The sections that show many simulations, and the page itself.
"use strict";

const layoutText = (layout) => present([
  ["tp", "cp", "pp", "vpp", "ep"].filter((key) => layout[key] > 1).map((key) => `${key} ${layout[key]}`),
  optional(layout.dp, (dp) => `dp ${dp}`), optional(layout.micro_batch, (size) => `micro-batch ${size}`),
  layout.sharding !== "none" && layout.sharding, layout.recompute !== "none" && optional(layout.recompute, (how) => `${how} recompute`),
]).join(", ");

// `rows` are the variants' figures, each with its name.
function variantsSection(title, note, rows) {
  const hasDays = rows.every((row) => row.days);
  const bars = rows.map((row, index) => {
    const value = hasDays ? row.days : row.time_s;
    const figures = [hasDays ? days(value) : seconds(value), optional(row.cost_usd, dollars), times(row.speedup), row.fits === false && "does not fit"];
    return { name: row.name, value, colour: colourAt(index), text: present(figures).join(" · "),
      range: row.speedup_range.map((speedup) => (value * row.speedup) / speedup).toReversed() };
  });
  const premium = (row) => (row === rows[0] ? undefined : Math.abs(row.break_even_premium) < 0.0005 ? "nothing"
    : present([optional(row.break_even_usd_per_node_hour, (usd) => (Math.abs(usd) < 0.005 ? undefined : `USD ${usd.toFixed(2)}`)), signedPercent(row.break_even_premium)]).join(", "));
  return section(title, note, barChart(hasDays ? { title: "Time (days)" } : { title: "Time (s, ms or µs)", format: seconds }, bars),
    table([["Variant", (row) => row.name], [rows[0].layout ? "Step" : "Time", (row) => seconds(row.time_s), true],
      ["On the fabric", (row) => optional(row.fabric_bytes, bytes), true], ["Pays up to, a node-hour", premium, true],
      ["Break-even price, a GPU-hour", (row) => optional(row.break_even_usd_per_gpu_hour, (usd) => `USD ${usd.toFixed(2)}`), true],
      ["Layout", (row) => optional(row.layout, layoutText)]], rows));
}

function spreadSection({ points, flips, seeds }, variants) {
  const series = variants.map(({ name }) => ({ name, line: true, points: points.map((point) => ({ x: point.flow_spread, y: point.time_s[name],
    tip: `${name} at a spread of ${point.flow_spread}\n${seconds(point.time_s[name])}, ${times(point.speedup[name])}` })) }));
  const turns = flips.map((flip) => `${flip.faster_above} overtakes ${flip.faster_below} at about ${flip.flow_spread.toFixed(2)}.`);
  const moves = series.some((line) => most(line.points.map(({ y }) => y)) > 1.005 * least(line.points.map(({ y }) => y)));
  if (!moves) return section("If TCP flows are unequal", "No public source says how unequal they are, and no spread that we tried changes the answer.");
  return section("If TCP flows are unequal",
    `No public source says how unequal they are. Seeds at each point: ${seeds}. ` + (turns.join(" ") || "No variant overtakes another in this range."),
    xyChart({ title: "Spread of the flows' rates (relative)" }, { title: "Time (s, ms or µs)", format: seconds }, series, 300));
}

// A cell's colour grows with its gain or loss. One whose difference does not survive our error stays grey.
function gainCell({ speedup, speedup_range: range, differs, fits }) {
  if (fits === false) return html("td", { class: "cell" }, "does not fit");
  const strength = Math.min(0.65, 0.12 + Math.abs(Math.log2(speedup)) / 2);
  const colour = !differs ? "#eef1f4" : speedup > 1 ? `rgba(0, 114, 178, ${strength})` : `rgba(213, 94, 0, ${strength})`;
  return html("td", { class: "cell", style: `background:${colour}` }, html("b", {}, times(speedup)), range.map((end) => end.toFixed(2)).join(" to "));
}

function surveyPage({ baseline, workloads }) {
  const names = workloads.find((one) => one.variants).variants.slice(1).map(({ name }) => name);
  const row = ({ name, variants, error }) => html("tr", {}, html("th", {}, name),
    variants?.[0].fits
      ? [html("td", { class: "number" }, seconds(variants[0].time_s)), variants.slice(1).map((variant) => gainCell(variant.own_layout))]
      : html("td", { colspan: names.length + 1 }, error ?? "It does not fit in memory."));
  return [
    section(`Speed-up over ${baseline}`, "Each variant has its own best layout. The range is from our measured error on those networks. " +
      "Blue is a gain and orange a loss; grey is a difference that does not survive that error.",
      html("table", { class: "map" }, html("thead", {}, html("tr", {}, ["", `Step on ${baseline}`, ...names].map((name) => html("th", {}, name)))),
        html("tbody", {}, workloads.map(row)))),
    section("Why", null, table([["Workload", (one) => one.name], ["Verdict", (one) => one.verdict?.join(" ")]], workloads)),
    section("Assumptions", "This is a simulation, not a measurement. The workloads are standard ones at their usual batches, on tuned software; " +
      "compare your own job before you buy."),
  ];
}

function comparePage({ result }) {
  if (result.workloads) return surveyPage(result);
  const { workload, baseline, variants, what_if: whatIfs, flow_spread: spread } = result;
  const note = `Whiskers span our error on the networks. "Pays up to" is the premium at which a variant costs as much as ${baseline}.`;
  const shareOneLayout = variants.every((variant) => variant.own_layout?.time_s === variant.time_s);
  const title = { training: "On the common layout", collective: "At the largest size" }[workload] ?? "Side by side";
  const hardware = ({ scenario: { cluster } }) => (cluster.groups ?? [cluster]).map(({ nodes, node }) =>
    `${nodes} × (${node.gpus} ${node.gpu.name}, ${node.nics} × ${node.nic_rate})`).join(" + ");
  return [
    workload === "training" && variantsSection("Each on its own best layout", note, variants.map(({ name, own_layout: own }) => ({ name, ...own }))),
    whatIfs && section("What would change the answer", `Speed-ups over ${baseline}, each variant keeping its layout.`,
      table([["Change", (one) => one.change], ...variants.slice(1).map(({ name }) => [name, (one) => optional(one.speedup[name], times), true])], whatIfs)),
    workload !== "training" ? variantsSection(title, note, variants)
      : !shareOneLayout && folded("All on the baseline's layout", variantsSection(title, note, variants)),
    workload === "collective" && section("Bandwidth against size", null,
      xyChart(SIZE_AXIS, BANDWIDTH_AXIS, variants.map(({ name, points }) => simulatedSeries(name, points)))),
    spread && spreadSection(spread, variants),
    assumptionsSection(variants[0], table([["Variant", (variant) => variant.name], ["Nodes", hardware],
      ["Changes", (variant) => variant.changes.join(", ") || "none"]], variants),
      html("p", {}, `The scenario below is that of ${baseline}.`)),
  ];
}

function measuredRunSection(run) {
  const series = (name, rate, time, method) => ({ name, points: run.points.map((point) =>
    bandwidthPoint(name, point.bytes, point[rate], point[time] / 1e6, point[method])) });
  return section(`Predicted against measured: ${run.log}`, `${run.op}, ${run.ranks} ranks on ${run.nodes} node(s).`,
    xyChart(SIZE_AXIS, BANDWIDTH_AXIS, [
      { ...series("expected", "expected_busbw_GBps", "expected_us", "expected_method"), line: true },
      { ...series("measured", "busbw_GBps", "fastest_us", "method"), hollow: true, radius: 4.5 }], 300));
}

function diagnosePage({ result: { runs, causes, suspects, evidence, next_test: test, explained_log: explained } }) {
  const mostCharts = 6;
  const urgency = (run) => (run.log === explained ? 2 : Number(run.slow));
  const slowdown = (band) => [metricName(band), (run) => optional(run.slowdown[band], times), true];
  const suspectText = ({ kind, names }) => (kind === "path" ? "the path between " + names.join(" and ") : names.join(" or "));
  return [
    suspects.length > 0 && section("Suspects", null, table([["Suspect", suspectText], ["Slow runs", (suspect) => suspect.slow_runs, true]], suspects)),
    causes.length > 0 && section("Likeliest causes", `For ${explained}, best first.`,
      table([["Cause", (cause) => cause.description], ["Gap left", (cause) => cause.misfit.toFixed(1) + "%", true], ["To confirm", (cause) => cause.confirm]], causes),
      evidence.map((clue) => html("p", {}, `Evidence: ${clue}.`)),
      test && html("p", {}, `Next test: ${test.op} of ${bytes(test.bytes)} on ${test.nodes} node(s) with ${test.gpus_per_node} GPU(s) each. ` +
        Object.entries(test.busbw_GBps).map(([cause, rate]) => `With ${cause} it gives ${number(rate)} GB/s.`).join(" "))),
    runs.toSorted((a, b) => urgency(b) - urgency(a)).slice(0, mostCharts).map(measuredRunSection),
    section("Each run", "Measured time over expected time.", table([["Log", (run) => run.log], ["Run", (run) => `${run.op}, ${run.ranks} ranks`],
      ...["small", "medium", "large"].map(slowdown), ["Verdict", (run) => (run.wrong_values ? "wrong values" : run.slow ? "slow" : "ok")]], runs)),
    section("Assumptions", "Expected figures are simulated for a healthy cluster as you described it, so a wrong description looks like a fault. " +
      "Of the two timings of each size, the faster counts. Causes are the simulated faults that fit best; they are not proof."),
  ];
}

function frontierSection(options) {
  const site = (option) => `${option.gpus} GPUs of ${option.cluster}`;
  const priced = options.filter((option) => option.cost_usd > 0);
  if (priced.length === 0) {
    const bars = options.map((option) => ({ name: site(option), value: option.tokens_per_s, text: layoutText(option.layout) }));
    return section("Speed of each option", "With tokens and a price, this would be cost against time.",
      barChart({ title: "Throughput (tokens or samples/s)", format: count }, bars.slice(0, 30)));
  }
  const clusters = [...new Set(priced.map((option) => option.cluster))];
  const ranged = (option, value) => option.step_range_s.map((end) => (value * end) / option.step_s);
  const dot = (option) => ({ x: option.days, y: option.cost_usd, xRange: ranged(option, option.days), yRange: ranged(option, option.cost_usd),
    text: option.on_frontier && `${option.gpus} GPUs`,
    tip: `${site(option)}\n${days(option.days)}, ${dollars(option.cost_usd)}\n${layoutText(option.layout)}` });
  const series = (cluster, index) => [true, false].map((isWithin) => ({ name: isWithin && cluster, colour: colourAt(index), radius: 5,
    hollow: !isWithin, points: priced.filter((option) => option.cluster === cluster && option.within_limits === isWithin).map(dot) }));
  const frontier = { name: "frontier", colour: "#1c2430", line: true, dashed: true, radius: 0, points: priced.filter((option) => option.on_frontier).map(dot) };
  const spread = most(priced.map((option) => option.days)) / least(priced.map((option) => option.days));
  return section("Cost against time",
    "Nothing is both faster and cheaper than an option on the frontier. Bars are 80% intervals." +
      (priced.every((option) => option.within_limits) ? "" : " Hollow dots miss the deadline or the budget."),
    xyChart({ title: "Time (days)", log: spread > 16 ? 2 : undefined }, { title: "Cost (USD)", format: count }, [frontier, ...clusters.flatMap(series)]));
}

function planPage({ result: { options, best, dropped, search } }) {
  return [
    best && keyFigures(...timeAndCostFigures(best), ["Model FLOPs utilisation", percent(best.mfu)]),
    best && mainAssumptions(best, { cluster: {}, training: best.scenario.training }),
    options.length > 0 && [frontierSection(options), section("The options, best first", null, table([
      ["Cluster", (option) => option.cluster], ["GPUs", (option) => option.gpus, true],
      ["Time", (option) => optional(option.days, days), true], ["Cost", (option) => optional(option.cost_usd, dollars), true],
      ["Budget", (option) => optional(option.budget?.days, days), true], ["On time", (option) => optional(option.on_time, (chance) => percent(Math.min(chance, 0.999))), true],
      ["Price, a GPU-hour", (option) => optional(option.usd_per_gpu_hour, (usd) => `USD ${usd.toFixed(2)}`), true],
      ["Step", (option) => seconds(option.step_s), true], ["MFU", (option) => percent(option.mfu), true],
      ["Layout", (option) => layoutText(option.layout)], ["Limits", (option) => (option.within_limits ? undefined : "missed")]], options))],
    dropped.length > 0 && section("Dropped", null,
      table([["Cluster", (site) => site.cluster], ["GPUs", (site) => site.gpus, true], ["Why", (site) => site.reason]], dropped)),
    best?.launch && folded(`Settings for ${best.launch.program} ${best.launch.version}`, html("pre", {}, [
      ...Object.entries(best.launch.env).map(([name, value]) => `${name}=${value}`), best.launch.command, ...best.launch.flags,
      ...(best.launch.config ? [JSON.stringify(best.launch.config, null, 2)] : []),
      ...best.launch.gaps.map((gap) => `# ${gap.key}: ${gap.reason}`)].join("\n"))),
    assumptionsSection({ scenario: options[0]?.scenario }, html("p", {},
      `Of ${number(search.candidates)} layouts, ${number(search.fitting)} fit and ${number(search.simulated)} were simulated. ` +
        (search.is_exhaustive ? "Bounds rule out the rest." : `Another could be at most ${percent(search.most_left)} faster, and is unlikely to be more than ${percent(search.likely_left)}.`))),
  ];
}

const METRIC_NAMES = {
  small: "Below 1 MiB", medium: "1 to 64 MiB", large: "From 64 MiB", at_scale: "Large, on 8 nodes or more", step: "Step time",
  kernel: "Kernel time", pair: "Ratio of a pair",
  memory: "Memory", false_oom: "Wrongly out of memory", missed_oom: "Missed out of memory", outside_range: "Outside the 80% interval",
  range_width: "Width of the interval",
};
const metricName = (metric) => METRIC_NAMES[metric] ?? spaced(metric);

function parityChart(points, unsized) {
  const groupOf = ({ bytes: size }) =>
    metricName(size === undefined ? unsized : size < 2 ** 20 ? "small" : size < 2 ** 26 ? "medium" : "large");
  const groups = [...new Set(points.toSorted((a, b) => a.bytes - b.bytes).map(groupOf))];
  const chart = (up, valueOf, exact) => {
    const dot = (point) => ({ x: point.measured_s, y: valueOf(point),
      tip: `${present([point.id, optional(point.bytes, bytes)]).join(", ")}\nmeasured ${seconds(point.measured_s)}, ` +
        `predicted ${seconds(point.predicted_s)} (${signedPercent(point.predicted_s / point.measured_s - 1)})` });
    const ends = [least, most].map((end) => end(points.map((point) => point.measured_s)));
    return xyChart({ title: "Measured time (s, ms or µs)", log: 10, format: seconds }, up, [
      ...groups.map((name) => ({ name, hollow: true, radius: 2.5, points: points.filter((point) => groupOf(point) === name).map(dot) })),
      { name: "no error", colour: "#1c2430", line: true, dashed: true, radius: 0, points: ends.map((x) => ({ x, y: exact(x) })) },
    ], up.height);
  };
  // Over many decades an error of a half hardly leaves the diagonal, so the ratio gets a chart of its own.
  return [
    chart({ title: "Predicted time (s, ms or µs)", log: 10, format: seconds, height: 380 }, (point) => point.predicted_s, (x) => x),
    chart({ title: "Predicted over measured (×)", log: 2, height: 260 }, (point) => point.predicted_s / point.measured_s, () => 1),
  ];
}

function scoresSection(kind, scores) {
  const metrics = Object.keys(scores.overall);
  const leftOut = scores.left_out ?? { overall: {}, sources: {} };
  const rows = Object.entries(scores.sources).map(([name, source]) => ({ name, ...source, without: leftOut.sources[name] ?? {} }));
  rows.push({ name: "Mean of sources", cases: scores.cases, errors: scores.overall, without: leftOut.overall });
  const errorColumn = (metric) => [metricName(metric) + " (%)", ({ errors, without }) =>
    optional(errors[metric], (error) => error.toFixed(1) + (optional(without[metric], (other) => ` (${other.toFixed(1)})`) ?? "")), true];
  const headline = (metric) => [metricName(metric), (leftOut.overall[metric] ?? scores.overall[metric]).toFixed(1) + "%",
    metric in leftOut.overall ? `left out; ${scores.overall[metric].toFixed(1)}% as shipped` : "as shipped"];
  const errorsText = (errors) => Object.entries(errors).map(([metric, error]) => `${spaced(metric)} ${error.toFixed(1)}%`).join(", ");
  return section(`Predicted against measured: ${kind}`,
    "The charts use the constants as shipped." + (scores.left_out ? " Brackets in the table give the error with that source left out of the fit." : ""),
    keyFigures(...metrics.map(headline)),
    scores.points.length > 0 && parityChart(scores.points, kind === "kernels" ? "kernel" : "step"),
    table([["Source", (row) => row.name], ["Cases", (row) => row.cases, true], ...metrics.map(errorColumn)], rows),
    scores.worst.length > 0 && table([["Worst cases", (one) => one.id], ["Errors", (one) => errorsText(one.errors)]], scores.worst),
    scores.failures.length > 0 && table([["Cases that failed", (one) => one.id], ["Why", (one) => one.error]], scores.failures));
}

const validatePage = ({ result }) => [
  result.broken_limits.map((limit) => html("p", { class: "warning" }, "Over the limit: " + limit)),
  Object.entries(result.kinds).map(([kind, scores]) => scoresSection(kind, scores)),
  section("Assumptions", "A case's error in a size band is the median over its sizes. Cases are averaged within a source, and then " +
    "sources with equal weight. The constants were fitted on the built-in cases of grade core, so on those the error as shipped flatters."),
];

// The rest of a verdict belongs with the headline, above the warnings.
const verdictLines = (result) => (result?.verdict ?? []).slice(1).map((sentence) => html("p", { class: "verdict" }, sentence));

function drawReport() {
  const data = JSON.parse(document.getElementById("data").textContent);
  const page = { run: runPage, compare: comparePage, diagnose: diagnosePage, plan: planPage, validate: validatePage }[data.page];
  const main = document.querySelector("main");
  document.querySelector("h1 + p").after(...verdictLines(data.result));
  fitCharts(main);
  filled(main, {}, page(data));
  if (isNarrow()) scrollWideTables(main);
  showTips();
}
