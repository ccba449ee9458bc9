// @ts-check
// Joins the form, the address, the engine and the answer.

/** @template {Element} T @param {string} selector @param {new () => T} type @returns {T} */
function part(selector, type) {
  const element = document.querySelector(selector);
  if (element instanceof type) return element;
  throw new Error(`the page has no ${selector}`);
}

const VIEWS = [PRICE_VIEW, COMPARE_VIEW, CHECK_VIEW];
const formPart = part("form", HTMLFormElement);
const mainPart = part("main", HTMLElement);
const answerPart = part("#answer", HTMLElement);
const failurePart = part("#failure", HTMLElement);
const summaryPart = part("#summary", HTMLElement);
const savePart = part("#save-report", HTMLButtonElement);
const progressPart = part("progress", HTMLProgressElement);

/** Each view keeps its own. @type {Record<View["name"], State>} */
const states = {
  price: { values: DEFAULTS.price, files: [] },
  compare: { values: DEFAULTS.compare, files: [] },
  check: { values: DEFAULTS.check, files: [] },
};
let currentView = VIEWS[0];
/** @type {Control[]} */
let currentControls = [];
/** @type {Answer | undefined} */
let currentAnswer;
/** The field that was changed last. */
let suspect = "";
/** Counts the inputs, so that work for an earlier one can tell that it is late. */
let turn = 0;
let work = { activity: "", startedAt: 0 };

const engine = new Engine(BUILT, ({ activity, done, total }) => {
  work.activity = total > 1 ? `${activity}, ${done} of ${total}` : activity;
  if (total > 1) progressPart.value = done / total;
  else progressPart.removeAttribute("value");
  showStatus();
});

function showStatus() {
  const elapsed = Math.floor((performance.now() - work.startedAt) / 1000);
  const parts = [currentAnswer?.provisional, work.activity, elapsed > 0 && `${elapsed} s`];
  part("#status span", HTMLElement).textContent = mainPart.ariaBusy === "true" ? present(parts).join(" · ") : "";
}

/** @param {boolean} isBusy */
function setBusy(isBusy) {
  mainPart.setAttribute("aria-busy", String(isBusy));
  work = { activity: "simulating", startedAt: performance.now() };
  progressPart.removeAttribute("value");
  showStatus();
}

function showForm() {
  for (const input of formPart.querySelectorAll("input")) input.placeholder = currentAnswer?.assumed?.[input.id] ?? "";
  for (const control of currentControls) control.show(states[currentView.name]);
}

function drawAnswer() {
  const wereOpen = [...answerPart.querySelectorAll("details[open] > summary")].map((title) => title.textContent);
  fitCharts(part("#toolbar", HTMLElement));
  answerPart.replaceChildren(...present(currentAnswer?.draw() ?? []));
  for (const details of answerPart.querySelectorAll("details")) details.open = wereOpen.includes(details.firstChild?.textContent ?? "");
  scrollWideTables(answerPart);
}

/** @param {Command[]} commands */
function showCommands(commands) {
  const names = commands[0]?.files.map((file) => file.name) ?? [];
  part("#sharing", HTMLElement).hidden = commands.length === 0;
  // A line must not break at a flag's dashes.
  const pieces = commands.map(commandLine).join("\n").split(/((?<= )--[\w-]+)/);
  part("#command", HTMLElement).replaceChildren(...pieces.map((piece, index) => (index % 2 ? make("span", {}, piece) : piece)));
  part("#needs", HTMLElement).textContent = "The gradwire program gives the same answer" + (names.length > 0 ? `, in a folder with ${names.join(", ")}:` : ":");
}

/** @param {Answer} answer */
function showAnswer(answer) {
  currentAnswer = answer;
  answerPart.className = "";
  summaryPart.textContent = shortened(answer.summary, 90) + (answer.provisional ? " (searching…)" : "");
  drawAnswer();
  showCommands(answer.commands);
  savePart.disabled = answer.commands.length === 0;
  showForm();
  showStatus();
}

function clearErrors() {
  for (const line of document.querySelectorAll(".error")) line.setAttribute("hidden", "");
  for (const field of formPart.querySelectorAll("[aria-invalid]")) field.removeAttribute("aria-invalid");
}

/** Puts a message beside the field whose flag or key it names first, or else the one changed last. @param {string} message */
function blameField(message) {
  const words = message.split(/[\s:;,()=]+/);
  const named = words.flatMap((word) => Object.keys(SETTINGS).filter((name) => word === (SETTINGS[name].flag ?? SETTINGS[name].key)));
  const fields = [...named, suspect].map((name) => document.getElementById(name));
  const field = fields.find((one) => one && !one.closest("[hidden]"));
  if (!field) return;
  field.setAttribute("aria-invalid", "true");
  field.closest("details")?.setAttribute("open", "");
  Object.assign(part(`#${field.id}-error`, HTMLElement), { textContent: message, hidden: false });
}

/** @param {string} message */
const showFailure = (message) => Object.assign(failurePart, { textContent: message, hidden: false });

async function answerState() {
  const ownTurn = ++turn;
  /** @type {Run} */
  const run = (command) => (ownTurn === turn ? engine.run(command) : Promise.reject(new Superseded()));
  engine.cancel();
  answerPart.classList.add("stale");
  savePart.disabled = true;
  clearErrors();
  setBusy(true);
  try {
    for await (const answer of currentView.answers(states[currentView.name], run)) {
      if (ownTurn !== turn) return;
      showAnswer(answer);
    }
  } catch (error) {
    if (ownTurn !== turn || error instanceof Superseded) return;
    const message = error instanceof Error ? error.message : String(error);
    // Figures for other inputs must not stand beside these.
    answerPart.className = "void";
    summaryPart.textContent = "No answer: " + shortened(message, 80);
    showCommands(error instanceof Refusal ? [] : [currentView.command(states[currentView.name])]);
    savePart.disabled = true;
    showFailure(message);
    if (error instanceof Refusal) blameField(message);
  }
  if (ownTurn !== turn) return;
  setBusy(false);
  engine.warmUp(BUILT.warmUp);
}

// Browsers limit how often the address may change.
let addressTimer = 0;

async function writeAddress() {
  const ownTurn = turn;
  const link = await fragmentOf(currentView, states[currentView.name]);
  if (ownTurn === turn) history.replaceState(null, "", link.fragment);
  return link;
}

/** @type {Change} */
function changeState(name, values, files) {
  const state = states[currentView.name];
  states[currentView.name] = { values: { ...state.values, ...values }, files: files ?? state.files };
  suspect = name;
  showForm();
  answerState();
  clearTimeout(addressTimer);
  addressTimer = setTimeout(writeAddress, 100);
}

async function openAddress() {
  clearTimeout(addressTimer);
  const address = location.hash;
  const { viewName, state, isDamaged } = await readFragment(address);
  if (address !== location.hash) return;
  currentView = VIEWS.find((view) => view.name === viewName) ?? VIEWS[0];
  // Going back to a view must not lose the files that its address leaves out.
  const isOwn = (await fragmentOf(currentView, states[currentView.name])).fragment === address;
  if (state && !isOwn) states[currentView.name] = state;
  currentAnswer = undefined;
  suspect = "";
  currentControls = currentView.controls(changeState);
  formPart.replaceChildren(...currentControls.map((control) => control.element));
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.textContent === currentView.title ? "page" : null;
  document.title = `${currentView.title} · gradwire`;
  showAnswer({ summary: "", commands: [], draw: () => [] });
  answerState();
  if (isDamaged) showFailure("The files in this link are damaged, perhaps because it was cut short. Ask for it again, or drop the files here.");
  else if (viewName && !state) await writeAddress();
}

function takeDroppedFiles() {
  /** @param {DragEvent} event */
  const track = (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", event.type === "dragover");
    if (event.type !== "drop") return;
    const input = part("input[type=file]", HTMLInputElement);
    input.files = event.dataTransfer.files;
    input.dispatchEvent(new Event("change"));
  };
  for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) document.addEventListener(type, track);
}

part("nav", HTMLElement).append(...VIEWS.map((view) => make("a", { href: `#view=${view.name}` }, view.title)));
formPart.addEventListener("submit", (event) => event.preventDefault());
summaryPart.onclick = () => {
  mainPart.focus({ preventScroll: true });
  mainPart.scrollIntoView();
};
part("#copy-link", HTMLElement).onclick = async () => {
  const { hasFiles } = await writeAddress();
  const lacksFiles = !hasFiles && currentView.command(states[currentView.name]).files.length > 0;
  await copy(location.href, lacksFiles ? "Copied, without the files." : "Copied.");
};
part("#copy-command", HTMLElement).onclick = () => copy(part("#command", HTMLElement).textContent ?? "", "Copied.");
savePart.onclick = () => currentAnswer && saveReport(currentAnswer);
addEventListener("hashchange", openAddress);
let drawnWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth !== drawnWidth) drawAnswer();
  drawnWidth = innerWidth;
});
setInterval(showStatus, 500);
takeDroppedFiles();
showTips();
openAddress();
