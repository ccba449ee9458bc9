// Drawing. Text reaches the page only as text nodes and attribute values, so nothing of a user's becomes markup.
"use strict";

// Okabe and Ito's colours, which stay apart for colour-blind readers.
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b5b95", "#8a8f98"];

// Charts are drawn at the width that they are shown at, so that their text keeps its size on a phone.
let chartWidth = 960;
const fitCharts = (container) => (chartWidth = Math.max(280, Math.min(960, container.clientWidth || 960)));
const isNarrow = () => chartWidth < 600;

const colourAt = (index) => COLOURS[index % COLOURS.length];
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const shortened = (text, length) => (text.length > length ? text.slice(0, length - 1) + "…" : text);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(name === "tip" ? "data-tip" : name, value);
  }
  for (const child of present(children)) element.append(child);
  return element;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const label = (x, y, text, anchor = "start", attributes = {}) =>
  svg("text", { x, y, "text-anchor": anchor, "dominant-baseline": "central", ...attributes }, text);

function figure(name, height, marks, legend = []) {
  const key = ([text, colour]) => html("span", {}, html("i", { style: `background:${colour}` }), text);
  return html("figure", {},
    legend.length > 0 && html("div", { class: "legend" }, legend.map(key)),
    svg("svg", { viewBox: `0 0 ${chartWidth} ${height}`, role: "img", "aria-label": name }, marks));
}

// Numbers

// By significant digits, or 0 for whole numbers. Making a format takes far longer than using one.
const numberFormats = [new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 })];
const numberFormat = (digits) => (numberFormats[digits] ??= new Intl.NumberFormat("en-US", { maximumSignificantDigits: digits }));
const number = (value, digits = 3) => numberFormat(Math.abs(value) >= 10 ** digits ? 0 : digits).format(value);

function withUnit(value, units) {
  const [size, unit] = units.findLast(([size]) => Math.abs(value) >= size * 0.9995) ?? units[0];
  return number(value / size) + unit;
}
const count = (value) => withUnit(value, [[1, ""], [1e3, "K"], [1e6, "M"], [1e9, "B"], [1e12, "T"]]);
const dollars = (value) => "USD " + count(value);
const bytes = (value) => withUnit(value, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"].map((unit, i) => [1024 ** i, unit]));
const seconds = (value) => (value === 0 ? "0 s" : withUnit(value, [[1e-6, " µs"], [1e-3, " ms"], [1, " s"]]));
const days = (value) => withUnit(value, [[1 / 86400, " s"], [1 / 1440, " min"], [1 / 24, " hours"], [1, " days"]]);
const percent = (share) => (100 * share).toFixed(1) + "%";
const signedPercent = (share) => (Math.abs(share) < 0.0005 ? "0.0%" : (share > 0 ? "+" : "") + percent(share));
const times = (ratio) => ratio.toFixed(2) + "×";
const spaced = (name) => name.replaceAll("_", " ");

// Scales. An axis is {title, format, log}: `log` is its base. Any other starts at zero.

function linearTicks(low, high) {
  const rough = (high - low || Math.abs(high) || 1) / (isNarrow() ? 4 : 7);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
  const first = Math.floor(low / step + 1e-9);
  const last = Math.max(first + 1, Math.ceil(high / step - 1e-9));
  return Array.from({ length: last - first + 1 }, (_, i) => (first + i) * step);
}

function logTicks(low, high, base) {
  const exponent = (value) => Math.log(value) / Math.log(base);
  const first = Math.floor(exponent(low) + 1e-9);
  const last = Math.max(first + 1, Math.ceil(exponent(high) - 1e-9));
  const stride = Math.ceil((last - first) / (isNarrow() ? 4 : 11));
  return Array.from({ length: Math.ceil((last - first) / stride) + 1 }, (_, i) => base ** (first + i * stride));
}

function scale(axis, values, from, to) {
  const [low, high] = values.length > 0 ? [least(values), most(values)] : [1, 1];
  const ticks = axis.log ? logTicks(low, high, axis.log) : linearTicks(Math.min(0, low), high);
  const warp = axis.log ? Math.log : (value) => value;
  const at = (value) => from + ((to - from) * (warp(value) - warp(ticks[0]))) / (warp(ticks.at(-1)) - warp(ticks[0]));
  return { format: number, ...axis, ticks, at, from, to };
}

const xAxis = (x, top, bottom) => [
  x.ticks.map((tick) => [
    svg("line", { class: "grid", x1: x.at(tick), x2: x.at(tick), y1: top, y2: bottom }),
    label(x.at(tick), bottom + 12, x.format(tick), "middle", { class: "soft" }),
  ]),
  label((x.from + x.to) / 2, bottom + 32, x.title, "middle", { class: "axis" }),
];

const yAxis = (y, left, right) => [
  y.ticks.map((tick) => [
    svg("line", { class: "grid", x1: left, x2: right, y1: y.at(tick), y2: y.at(tick) }),
    label(left - 6, y.at(tick), y.format(tick), "end", { class: "soft" }),
  ]),
  label(0, 0, y.title, "middle", { class: "axis", transform: `translate(10 ${(y.from + y.to) / 2}) rotate(-90)` }),
];

// Charts

// A series is {name, points: [{x, y, tip, text, xRange, yRange}], line, hollow, dashed, radius, colour}.
function xyChart(across, up, allSeries, height = 360) {
  const isShown = (point) => (!across.log || point.x > 0) && (!up.log || point.y > 0);
  const points = allSeries.flatMap((series) => series.points).filter(isShown);
  const x = scale(across, points.flatMap((point) => [point.x, ...(point.xRange ?? [])]), 76, chartWidth - 36);
  const y = scale(up, points.flatMap((point) => [point.y, ...(point.yRange ?? [])]), height - 44, 12);
  const draw = (series, index) => {
    const { colour = colourAt(index), radius = 3.5 } = series;
    const shown = series.points.filter(isShown);
    const path = shown.toSorted((a, b) => a.x - b.x).map((point) => `${x.at(point.x)},${y.at(point.y)}`);
    const look = { stroke: colour, fill: series.hollow ? "white" : colour, "fill-opacity": series.hollow ? 0.3 : 1 };
    return [
      series.line &&
        svg("polyline", { points: path.join(" "), fill: "none", stroke: colour, "stroke-width": series.dashed ? 1 : 2,
                          "stroke-dasharray": series.dashed ? "5 4" : undefined }),
      radius > 0 && shown.map((point) => [
        point.xRange && svg("path", { d: `M${x.at(point.xRange[0])} ${y.at(point.y)}H${x.at(point.xRange[1])}`, stroke: colour }),
        point.yRange && svg("path", { d: `M${x.at(point.x)} ${y.at(point.yRange[0])}V${y.at(point.yRange[1])}`, stroke: colour }),
        svg("circle", { cx: x.at(point.x), cy: y.at(point.y), r: radius, ...look, tip: point.tip }),
        point.text && label(x.at(point.x) + 7, y.at(point.y) - 11, point.text),
      ]),
    ];
  };
  const legend = allSeries.map((series, index) => [series.name, series.colour ?? colourAt(index)]).filter(([name]) => name);
  return figure(`${up.title} against ${across.title}`, height,
    [xAxis(x, y.to, y.from), yAxis(y, x.from, x.to), allSeries.map(draw)], legend.length > 1 ? legend : []);
}

function barMarks(x, bar, middle, height) {
  const [low, high] = (bar.range ?? [bar.value, bar.value]).map(x.at);
  return [
    svg("rect", { x: x.from, y: middle - height / 2, width: Math.max(1, x.at(bar.value) - x.from), height, rx: 2,
                  fill: bar.colour ?? COLOURS[0], tip: bar.tip ?? `${bar.name}\n${bar.text}` }),
    high > low && svg("path", { d: `M${low} ${middle - 4}v8m0 -4H${high}m0 -4v8`, stroke: "#1c2430", fill: "none" }),
  ];
}

// With no room beside a bar, its words go above it.
function narrowBarChart(axis, bars) {
  const pitch = 40;
  const bottom = bars.length * pitch + 2;
  const x = scale(axis, bars.flatMap((bar) => [bar.value, ...(bar.range ?? [])]), 8, chartWidth - 20);
  const draw = (bar, index) => [
    label(x.from, index * pitch + 10, shortened(bar.name, Math.max(8, Math.floor(chartWidth / 6) - bar.text.length - 4))),
    label(chartWidth, index * pitch + 10, bar.text, "end", { class: "soft" }),
    barMarks(x, bar, index * pitch + 26, 12),
  ];
  return figure(axis.title, bottom + 42, [xAxis(x, bottom - 4, bottom), bars.map(draw)]);
}

// A bar is {name, value, text, tip, range: [low, high], colour}.
function barChart(axis, bars) {
  if (isNarrow()) return narrowBarChart(axis, bars);
  const pitch = 26;
  const bottom = bars.length * pitch + 4;
  const names = bars.map((bar) => shortened(bar.name, 44));
  const left = Math.max(124, 12 + 6.6 * most(names.map((name) => name.length)));
  const right = chartWidth - Math.max(36, 12 + 6.4 * most(bars.map((bar) => bar.text.length)));
  const x = scale(axis, bars.flatMap((bar) => [bar.value, ...(bar.range ?? [])]), left, right);
  const draw = (bar, index) => {
    const middle = (index + 0.5) * pitch + 2;
    return [
      label(left - 8, middle, names[index], "end"),
      barMarks(x, bar, middle, 18),
      label(x.at(most([bar.value, ...(bar.range ?? [])])) + 6, middle, bar.text),
    ];
  };
  return figure(axis.title, bottom + 42, [xAxis(x, 0, bottom), bars.map(draw)]);
}

// A lane is {name, height, gap, boxes: [{from, to, colour, tip}]}.
function lanesAt(x, lanes, top) {
  const marks = lanes.map((lane) => {
    const y = top + lane.gap;
    top = y + lane.height;
    const box = ({ from, to, colour, tip }) => {
      const width = x.at(to) - x.at(from);
      return svg("rect", { x: x.at(from), y, width: width > 3 ? width - 0.7 : Math.max(0.4, width), height: lane.height, fill: colour, tip });
    };
    return [lane.name && label(x.from - 8, y + lane.height / 2, lane.name, "end"), lane.boxes.map(box)];
  });
  return { marks, bottom: top + 6 };
}

// Columns are [heading, cell of a record, whether it is a number]. One that no record has a cell for is left out.
function table(columns, records) {
  const cells = records.map((record) => columns.map(([, cell]) => cell(record)));
  const row = (tag, texts) =>
    html("tr", {}, columns.map(([, , isNumber], i) =>
      cells.some((line) => line[i] !== undefined) && html(tag, { class: isNumber ? "number" : undefined }, texts[i])));
  return html("table", {}, html("thead", {}, row("th", columns.map(([heading]) => heading))),
    html("tbody", {}, cells.map((line) => row("td", line))));
}

// A table that is wider than a phone scrolls by itself, also from the keyboard.
function scrollWideTables(container) {
  for (const wide of container.querySelectorAll("table")) {
    const frame = html("div", { class: "scrolls" });
    wide.replaceWith(frame);
    frame.append(wide);
    if (frame.scrollWidth > frame.clientWidth) frame.tabIndex = 0;
  }
}

function showTips() {
  const tip = html("div", { id: "tip", hidden: "" });
  document.body.append(tip);
  document.addEventListener("pointermove", (event) => {
    const text = event.target.closest?.("[data-tip]")?.getAttribute("data-tip");
    tip.hidden = !text;
    tip.textContent = text;
    tip.style.left = Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)) + "px";
    tip.style.top = Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4) + "px";
  });
}
