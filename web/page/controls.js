// @ts-check
// The kinds of control that a form is made of. Each field has a place for the program's objection.

/** @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Record<string, string | number | undefined>} attributes @param {...unknown} children
 * @returns {HTMLElementTagNameMap[Tag]} */
const make = (tag, attributes, ...children) => html(tag, attributes, ...children);

/** @param {string} text @param {() => void} onClick @param {Record<string, string>} attributes */
function button(text, onClick, attributes = {}) {
  const element = make("button", { type: "button", ...attributes }, text);
  element.onclick = onClick;
  return element;
}

/** @param {string} name */
const errorLine = (name) => make("p", { class: "error", id: `${name}-error`, hidden: "" });
/** @param {string} name */
const identity = (name) => ({ id: name, "aria-describedby": `${name}-error` });
/** @param {string} name @param {string} title @param {string} [unit] */
const titled = (name, title, unit) => make("label", { for: name }, title, unit && [" ", make("small", {}, unit)]);

/** @param {Change} change @param {string} name @param {string} title @param {string} [unit] @returns {Control & {input: HTMLInputElement}} */
function textField(change, name, title, unit) {
  const input = make("input", { type: "text", ...identity(name), spellcheck: "false", autocapitalize: "off" });
  // Half a number is often a mistake, so typing counts after a pause, or on leaving the field.
  let timer = 0;
  const commit = () => {
    clearTimeout(timer);
    timer = 0;
    if (input.isConnected) change(name, { [name]: input.value });
  };
  input.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(commit, 300);
  };
  input.onchange = () => timer && commit();
  return {
    input,
    element: make("div", { class: "field beside" }, titled(name, title, unit), input, errorLine(name)),
    show({ values }) {
      if (!timer && input.value !== (values[name] ?? "")) input.value = values[name] ?? "";
    },
  };
}

/** Only for placing a slider's thumb; the program reads the text itself. @param {string} text */
function roughValue(text) {
  const [, digits, suffix] = /^([\d.e]*)([kmbt]?)/.exec(text.toLowerCase().replace(/[, ]/g, "")) ?? [];
  return Number(digits) * 1000 ** (suffix ? "kmbt".indexOf(suffix) + 1 : 0);
}

/**
 * A text field that takes any value, above a slider that steps through the usual ones.
 * @param {Change} change @param {string} name @param {string} title @param {string} unit @param {(string | number)[]} usual
 * @returns {Control}
 */
function sliderField(change, name, title, unit, usual) {
  const stops = usual.map(String);
  const text = textField(change, name, title, unit);
  const slider = make("input", { type: "range", id: `${name}-slider`, min: 0, max: stops.length - 1, "aria-label": title });
  slider.oninput = () => change(name, { [name]: stops[slider.valueAsNumber] });
  text.input.after(slider);
  return {
    element: text.element,
    show(state) {
      text.show(state);
      const shown = text.input.value || text.input.placeholder;
      const distances = stops.map((stop) => Math.abs(Math.log(roughValue(stop) / roughValue(shown))) || 0);
      slider.valueAsNumber = distances.indexOf(Math.min(...distances));
      slider.setAttribute("aria-valuetext", `${shown} ${unit}`);
    },
  };
}

/**
 * @param {Change} change @param {string} name @param {string} title
 * @param {string[]} choices An empty one leaves it to the program, and reads as `blank`.
 * @param {{blank?: string, isBeside?: boolean, hint?: (value: string) => string}} look
 * @returns {Control}
 */
function selectField(change, name, title, choices, { blank = "default", isBeside = false, hint } = {}) {
  const select = make("select", identity(name));
  const note = make("p", { class: "hint", hidden: "" });
  select.onchange = () => change(name, { [name]: select.value });
  return {
    element: make("div", { class: isBeside ? "field beside" : "field" }, titled(name, title), select, note, errorLine(name)),
    show({ values }) {
      const value = values[name] ?? "";
      // A link or a file can name what the list lacks.
      const all = choices.includes(value) ? choices : [value, ...choices];
      if ([...select.options].map((option) => option.value).join("\n") !== all.join("\n"))
        select.replaceChildren(...all.map((choice) => new Option(choice || blank, choice)));
      select.value = value;
      note.textContent = hint?.(value) ?? "";
      note.hidden = note.textContent === "";
    },
  };
}

/**
 * Radio buttons, or boxes whose values are joined with commas.
 * @param {Change} change @param {string} name @param {string} title @param {"radio" | "checkbox"} type
 * @param {[value: string, text: string, note?: string][]} choices
 * @returns {Control}
 */
function choiceField(change, name, title, type, choices) {
  const inputs = choices.map(([value]) => make("input", { type, name, value }));
  const rows = choices.map(([, text, note], index) =>
    make("label", { class: "choice" }, inputs[index], make("span", {}, text, note && [" ", make("small", {}, note)])));
  const element = make("fieldset", { class: "field", ...identity(name) }, title && make("legend", {}, title), rows, errorLine(name));
  element.onchange = () => change(name, { [name]: inputs.filter((input) => input.checked).map((input) => input.value).join(",") });
  return {
    element,
    show({ values }) {
      for (const input of inputs) input.checked = (values[name] ?? "").split(",").includes(input.value);
    },
  };
}

/**
 * Takes files from a dialogue. main.js also hands it those dropped anywhere on the page.
 * @param {string} text @param {boolean} takesSeveral @param {(files: TextFile[]) => void} onFiles @returns {Control}
 */
function fileField(text, takesSeveral, onFiles) {
  const input = make("input", { type: "file", hidden: "", multiple: takesSeveral ? "" : undefined });
  const error = errorLine("files");
  input.onchange = async () => {
    const reading = Promise.all([...(input.files ?? [])].map(readFile));
    input.value = "";
    const files = await reading.catch((/** @type {Error} */ failure) => failure);
    if (files instanceof Error) Object.assign(error, { textContent: files.message, hidden: false });
    else if (files.length > 0) onFiles(files);
  };
  const opener = button(text, () => input.click(), { class: takesSeveral ? "drop tall" : "drop", ...identity("files") });
  return { element: make("div", { class: "buttons" }, opener, input, error), show() {} };
}

/** @param {HTMLElement} element @param {Control[]} controls @returns {Control} */
function grouped(element, controls) {
  element.append(...controls.map((control) => control.element));
  return { element, show: (state) => controls.forEach((control) => control.show(state)) };
}

/** It starts open if one of its fields is filled. @param {string} title @param {Control[]} controls @returns {Control} */
function foldedControls(title, controls) {
  const details = make("details", {}, make("summary", {}, title));
  const group = grouped(details, controls);
  let isNew = true;
  return {
    element: details,
    show(state) {
      group.show(state);
      if (isNew) details.open = [...details.querySelectorAll("input, select")].some((field) => state.values[field.id]);
      isNew = false;
    },
  };
}

/** @param {(state: State) => boolean} applies @param {Control[]} controls @returns {Control} */
function shownIf(applies, controls) {
  const { element, show } = grouped(make("div", {}), controls);
  return {
    element,
    show(state) {
      element.hidden = !applies(state);
      show(state);
    },
  };
}
