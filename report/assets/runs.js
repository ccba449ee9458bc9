// The sections that show one simulation.
"use strict";

const section = (title, note, ...parts) => html("section", {}, html("h2", {}, title), note && html("p", {}, note), parts);
const folded = (title, ...parts) => html("details", {}, html("summary", {}, title), parts);
const optional = (value, format) => (value === undefined || value === null ? undefined : format(value));
const keyFigures = (...figures) =>
  html("div", { class: "figures" }, figures.filter(Boolean).map(([name, value, note]) =>
    html("div", {}, html("span", {}, name), html("b", {}, value), html("span", {}, note))));

const PART_COLOURS = {
  compute: COLOURS[0], forward: COLOURS[5], backward: COLOURS[0], "weight gradients": "#00466e", optimizer: COLOURS[6],
  tensor_parallel: COLOURS[4], data_parallel: COLOURS[1], pipeline_parallel: COLOURS[2], expert_parallel: COLOURS[3],
  context_parallel: "#a6761d", offload: "#7f3b08",
};
const partColour = (part) => PART_COLOURS[part] ?? COLOURS[7];

const chance = (share) => (share > 0.995 ? "over 99%" : Math.floor(100 * share) + "%");

function timeAndCostFigures(run) {
  const interval = (value, format) => {
    const [low, high] = run.step_range_s.map((end) => format((value * end) / run.step_s));
    return `80%: ${low.split(" ")[1] === high.split(" ")[1] ? low.split(" ")[0] : low} to ${high}`;
  };
  return [
    run.days && ["Time", days(run.days), interval(run.days, days)],
    run.cost_usd && ["Cost", dollars(run.cost_usd), interval(run.cost_usd, count)],
    run.budget && ["Budget", days(run.budget.days),
      present([`80%: ${run.budget.days_range.map((end) => number(end)).join(" to ")} days`, optional(run.budget.cost_usd, dollars)]).join("; ")],
    run.on_time !== undefined && ["Chance of the deadline", chance(run.on_time)],
    ["Step", seconds(run.step_s), interval(run.step_s, seconds)],
  ];
}

// The few assumptions that move the answer most. `run` is a training result, or an option of a plan.
function mainAssumptions(run, { cluster, training }) {
  const { budget, nearest_measured: nearest } = run;
  return section("What this rests on", null, html("ul", {}, present([
    optional(run.usd_per_gpu_hour, (price) => `A GPU costs USD ${price.toFixed(2)} an hour` +
      (cluster.price_source && (run.pricing?.basis ?? "on-demand") === "on-demand" ? ` (${cluster.price_source})` : "") +
      `, so a billion tokens cost ${dollars(run.usd_per_billion_tokens)}.`),
    budget && `Time and cost are for steady running${training.failures ? " with the failures given" : ""}. The budget has a node failing every ` +
      `${number(budget.node_mtbf_days)} days (${percent(1 / budget.goodput - 1)} more time), ${budget.spare_nodes} spare nodes` +
      (budget.step_s > run.step_s ? `, and untuned software (${percent(budget.step_s / run.step_s - 1)} more).` : "."),
    "Ranges hold four of five measured runs of this kind that were left out of gradwire's fit." +
      (nearest ? ` The nearest, ${nearest.id}, is predicted ${signedPercent(nearest.error)} off.` : ""),
  ]).map((text) => html("li", {}, text))));
}

function trainingFigures(training) {
  return keyFigures(...timeAndCostFigures(training),
    ["Model FLOPs utilisation", percent(training.mfu), `${number(training.tflops_per_gpu)} of ${number(training.peak_tflops_per_gpu)} TFLOP/s`]);
}

// `totals` has step_s and breakdown_s, and may have days, cost_usd and communication.
function breakdownSection(totals, title = totals.cost_usd ? "Where the time and money go" : "Where the time goes") {
  const bars = Object.entries(totals.breakdown_s).filter(([, time]) => time >= totals.step_s / 2000).map(([part, time]) => {
    const share = time / totals.step_s;
    const figures = [percent(share), optional(totals.days, (all) => days(all * share)), optional(totals.cost_usd, (all) => dollars(all * share))];
    const text = present(figures).join(" · ");
    return { name: spaced(part), value: time, text, tip: `${spaced(part)}: ${seconds(time)} a step\n${text}`, colour: partColour(part) };
  });
  const saved = totals.communication;
  const savings = saved && present([percent(saved.step_s / totals.step_s), optional(saved.days, days), optional(saved.cost_usd, dollars)]);
  return section(title,
    "A transfer counts only where nothing hides it." + (saved ? ` An infinitely fast network would save ${savings.join(", ")}.` : ""),
    barChart({ title: "Time in a step (s)" }, bars));
}

function memorySection(training) {
  const bars = Object.entries(training.memory_bytes).map(([name, size]) => ({ name, value: size / 2 ** 30, text: bytes(size) }));
  return section("Memory of the fullest GPU", `It needs ${bytes(training.peak_memory_bytes)}, and has ${bytes(training.gpu_memory_bytes)}.`, barChart({ title: "Memory (GiB)" }, bars));
}

function timelineSection({ ranks, end_s: end }) {
  const [unit, size] = end >= 2 ? ["s", 1] : ["ms", 1e-3];
  const x = scale({ title: `Time from the start of the step (${unit})` }, [end / size], 124, chartWidth - 16);
  const kinds = new Set();
  const boxes = (rank, tracks) => tracks.flatMap(({ kind, spans }) => {
    kinds.add(kind);
    return spans.map(([from, to, name]) => ({ from: from / size, to: to / size, colour: partColour(kind),
      tip: `${rank.name}, rank ${rank.rank}: ${spaced(kind)}\n${name}\n${seconds(to - from)}, from ${seconds(from)}` }));
  });
  const isCrowded = ranks.length > 8;
  const lanes = ranks.flatMap((rank) => {
    const main = { name: rank.name, height: isCrowded ? 12 : 17, gap: 5, boxes: boxes(rank, rank.tracks.filter((track) => track.is_main)) };
    const beside = rank.tracks.filter((track) => !track.is_main);
    if (ranks.length > 1) return [main, { height: 4, gap: 1, boxes: boxes(rank, beside) }];
    return [main, ...beside.map((track) => ({ name: spaced(track.kind), height: 17, gap: 5, boxes: boxes(rank, [track]) }))];
  });
  const { marks, bottom } = lanesAt(x, lanes, 0);
  return section(ranks.length > 1 ? "The pipeline, over one step" : "One step",
    (ranks.length > 1 ? "One GPU of each stage, with the transfers that overlap its work in the thin lane beneath. " : "One GPU, and the transfers that overlap its work. ") +
      "White is waiting. Work too short to see is joined to its neighbours.",
    figure("Timeline", bottom + 42, [xAxis(x, 0, bottom), marks], [...kinds].map((kind) => [spaced(kind), partColour(kind)])));
}

// From pale yellow to dark red. It also darkens steadily, so that it survives a grey printer.
function loadColour(share) {
  const stops = [[255, 247, 200], [254, 204, 92], [250, 130, 55], [215, 40, 35], [110, 0, 38]];
  const place = Math.min(0.9999, share) * (stops.length - 1);
  const [low, high] = stops.slice(Math.floor(place));
  return `rgb(${low.map((value, i) => Math.round(value + (high[i] - value) * (place % 1)))})`;
}

function fabricSection({ nodes, tiers, busiest }, period) {
  if (!busiest) return null;
  const idle = "#e6eaef";
  const full = Math.min(1, Math.ceil(busiest.utilisation * 5) / 5);
  const x = scale({ title: "Node (number)" }, [nodes], 164, chartWidth - 16);
  x.ticks = linearTicks(0, nodes).filter((tick) => Number.isInteger(tick) && tick < nodes);
  x.at = (node) => x.from + ((x.to - x.from) * node) / nodes;
  const middles = { ...x, at: (node) => x.at(node + 0.5) };
  let top = 0;
  const marks = tiers.map((tier) => {
    const lanes = tier.rows.map((cells, row) => ({
      height: tier.rows.length > 2 ? Math.max(3, Math.min(8, 96 / tier.rows.length)) : 16,
      gap: row === 0 ? 9 : 1,
      boxes: cells.map(([from, to, load, mean, links, name]) => ({ from, to, colour: load > 0 ? loadColour(load / full) : idle,
        tip: `${name}: ${percent(load)} busy` + (links > 1 ? `\nthe busiest of ${links} links, which average ${percent(mean)}` : "") })),
    }));
    const drawn = lanesAt(x, lanes, top);
    const name = label(x.from - 8, (top + drawn.bottom + 3) / 2, tier.name, "end");
    top = drawn.bottom - 6;
    return [name, drawn.marks];
  });
  const legend = [["idle", idle], ...[0.05, 0.25, 0.5, 0.75, 1].map((share) => [number(100 * share * full) + "%", loadColour(share)])];
  return section("The fabric, coloured by load",
    `The share of each link's capacity that is used ${period}; the darkest colour is ${number(100 * full)}%. Switches stand above the nodes that they serve, ` +
      `and a cell that holds several links shows the busiest. Busiest of all: ` +
      `${busiest.link} (${percent(busiest.utilisation)}).`,
    figure("Load on the fabric", top + 46, [xAxis(middles, top, top + 4), marks], legend));
}

const SIZE_AXIS = { title: "Message size (bytes)", log: 2, format: bytes };
const BANDWIDTH_AXIS = { title: "Bus bandwidth (GB/s)" };
const bandwidthPoint = (name, size, rate, time, note) =>
  ({ x: size, y: rate, tip: present([`${name}, ${bytes(size)}`, `${number(rate)} GB/s in ${seconds(time)}`, note]).join("\n") });
const simulatedSeries = (name, points) => ({ name, line: true, points: points.map((point) =>
  bandwidthPoint(name, point.bytes, point.busbw_GBps, point.time_us / 1e6, point.algorithm && `${point.algorithm} ${point.protocol}, limited by ${point.bottleneck}`)) });

function collectiveSections({ points }, published) {
  const measured = published.map(({ name, points: runs }) => ({ name: "measured: " + name, hollow: true, radius: 4.5,
    points: runs.map(([size, time, rate]) => bandwidthPoint(name, size, rate, time)) }));
  const note = measured.length > 0
    ? "Hollow dots are published runs on the same kind and number of nodes. Their NCCL version and settings may differ, and they may have been used in fitting gradwire's constants."
    : "gradwire carries no published run on this kind and number of nodes. `gradwire diagnose --report` draws your own logs on top.";
  return [
    section("Bandwidth against size", note, xyChart(SIZE_AXIS, BANDWIDTH_AXIS, [simulatedSeries("simulated", points), ...measured])),
    section("Each size", null, table([
      ["Size", (point) => bytes(point.bytes), true], ["Time", (point) => seconds(point.time_us / 1e6), true],
      ["Bus bandwidth (GB/s)", (point) => number(point.busbw_GBps), true], ["Method", (point) => `${point.algorithm} ${point.protocol}`],
      ["Channels", (point) => point.channels, true], ["Limited by", (point) => point.bottleneck]], points)),
  ];
}

function jobsSection(jobs) {
  const bars = jobs.map((job) => ({ name: job.name, value: job.slowdown,
    text: `${times(job.slowdown)} · ${seconds(job.shared_s)}, alone ${seconds(job.alone_s)}` }));
  return section("What sharing the fabric costs each job", null, barChart({ title: "Time with the others, over time alone (×)" }, bars));
}

function flattened(value, path = "") {
  const isLeaf = value === null || typeof value !== "object" || (Array.isArray(value) && value.every((item) => typeof item !== "object"));
  if (isLeaf) return [[path, Array.isArray(value) ? shortened(value.join(", "), 200) || "none" : String(value)]];
  return Object.entries(value).flatMap(([key, item]) => flattened(item, path ? `${path}.${key}` : key));
}

const settingsList = (pairs) =>
  html("div", { class: "settings" }, pairs.map(([key, value]) => html("div", {}, html("span", {}, key), html("span", {}, value))));

function assumptionsSection({ scenario, constants = {} }, ...more) {
  const read = Object.entries(constants).map(([name, { value, unit, status }]) => [name, `${number(value, 4)} ${unit} (${status})`]);
  return section("Assumptions", "This is a simulation, not a measurement.",
    more,
    scenario && folded("Every key of the scenario", settingsList(flattened(scenario))),
    read.length > 0 && folded("The constants that it used", settingsList(read)));
}

function runPage({ result, timeline, fabric, published }) {
  const { training, trace, collective, jobs } = result;
  const [bandwidth, sizes] = collective ? collectiveSections(collective, published) : [];
  const period = collective ? `at the last size, ${bytes(collective.points.at(-1).bytes)}` : "over one step";
  return [
    training && [trainingFigures(training), mainAssumptions(training, result.scenario), breakdownSection(training)],
    trace && breakdownSection(trace),
    bandwidth,
    jobs && jobsSection(jobs),
    timeline && timelineSection(timeline),
    fabric && fabricSection(fabric, period),
    training && memorySection(training),
    sizes,
    assumptionsSection(result),
  ];
}
