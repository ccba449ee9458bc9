// The sections that show many simulations, and the page itself.
"use strict";

const layoutText = (layout) => present([
  ["tp", "cp", "pp", "vpp", "ep"].filter((key) => layout[key] > 1).map((key) => `${key} ${layout[key]}`),
  optional(layout.dp, (dp) => `dp ${dp}`), optional(layout.micro_batch, (size) => `micro-batch ${size}`),
  layout.sharding !== "none" && layout.sharding, layout.recompute !== "none" && optional(layout.recompute, (how) => `${how} recompute`),
]).join(", ");

function frontierSection(options) {
  const site = (option) => `${option.gpus} GPUs of ${option.cluster}`;
  const priced = options.filter((option) => option.cost_usd > 0);
  if (priced.length === 0) {
    const bars = options.map((option) => ({ name: site(option), value: option.tokens_per_s, text: layoutText(option.layout) }));
    return section("Speed of each option", "With tokens and a price, this would be cost against time.",
      barChart({ title: "Throughput (tokens or samples/s)", format: count }, bars.slice(0, 30)));
  }
  const clusters = [...new Set(priced.map((option) => option.cluster))];
  const dot = (option) => ({ x: option.days, y: option.cost_usd, text: option === options[0] ? "first choice" : undefined,
    tip: `${site(option)}\n${days(option.days)}, ${dollars(option.cost_usd)}\n${layoutText(option.layout)}` });
  const series = (cluster, index) => [true, false].map((isWithin) => ({ name: isWithin && cluster, colour: colourAt(index), radius: 5,
    hollow: !isWithin, points: priced.filter((option) => option.cluster === cluster && option.within_limits === isWithin).map(dot) }));
  const frontier = { name: "frontier", colour: "#1c2430", line: true, dashed: true, radius: 0, points: priced.filter((option) => option.on_frontier).map(dot) };
  const spread = most(priced.map((option) => option.days)) / least(priced.map((option) => option.days));
  return section("Cost against time",
    "Nothing is both faster and cheaper than an option on the frontier." +
      (priced.every((option) => option.within_limits) ? "" : " Hollow dots miss the deadline or the budget."),
    xyChart({ title: "Time (days)", log: spread > 16 ? 2 : undefined }, { title: "Cost (USD)", format: count, tight: true }, [frontier, ...clusters.flatMap(series)]));
}

function planPage({ result: { options, best, dropped, search } }) {
  return [
    best && keyFigures(...timeAndCostFigures(best), ["Model FLOPs utilisation", percent(best.mfu)]),
    options.length > 0 && [frontierSection(options), section("The options, best first", null, table([
      ["Cluster", (option) => option.cluster], ["GPUs", (option) => option.gpus, true],
      ["Time", (option) => optional(option.days, days), true], ["Cost", (option) => optional(option.cost_usd, dollars), true],
      ["Step", (option) => seconds(option.step_s), true], ["MFU", (option) => percent(option.mfu), true],
      ["Layout", (option) => layoutText(option.layout)], ["Limits", (option) => (option.within_limits ? undefined : "missed")]], options))],
    dropped.length > 0 && section("Dropped", null,
      table([["Cluster", (site) => site.cluster], ["GPUs", (site) => site.gpus, true], ["Why", (site) => site.reason]], dropped)),
    best?.launch && section(`Settings for ${best.launch.program}`, null, html("pre", {}, best.launch.flags.join(" "))),
    assumptionsSection({ scenario: options[0]?.scenario }, html("p", {},
      `Of ${number(search.candidates)} layouts, ${number(search.fitting)} fit and ${number(search.simulated)} were simulated. ` +
        (search.is_exhaustive ? "Bounds rule out the rest." : "The rest looked less promising, but one of them may be better."))),
  ];
}

const METRIC_NAMES = {
  small: "Below 1 MiB", medium: "1 to 64 MiB", large: "From 64 MiB", at_scale: "Large, on 8 nodes or more", step: "Step time",
  memory: "Memory", false_oom: "Wrongly out of memory", missed_oom: "Missed out of memory", outside_range: "Outside the 80% interval",
  range_width: "Width of the interval",
};
const metricName = (metric) => METRIC_NAMES[metric] ?? spaced(metric);
const signedPercent = (share) => (share >= 0 ? "+" : "") + percent(share);

function parityChart(points) {
  const groupOf = ({ bytes: size }) =>
    metricName(size === undefined ? "step" : size < 2 ** 20 ? "small" : size < 2 ** 26 ? "medium" : "large");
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
    scores.points.length > 0 && parityChart(scores.points),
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

function drawReport() {
  const data = JSON.parse(document.getElementById("data").textContent);
  const page = { run: runPage, plan: planPage, validate: validatePage }[data.page];
  filled(document.querySelector("main"), {}, page(data));
  showTips();
}
