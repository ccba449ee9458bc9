// @ts-check
// Copying and saving.

let noticeTimer = 0;

/** @param {string} text @param {boolean} [stays] */
function notify(text, stays = false) {
  const notice = part("#notice", HTMLElement);
  notice.textContent = text;
  clearTimeout(noticeTimer);
  if (!stays) noticeTimer = setTimeout(() => (notice.textContent = ""), 5000);
}

/** @param {string} text @param {string} done */
async function copy(text, done) {
  try {
    await navigator.clipboard.writeText(text);
    notify(done);
  } catch {
    notify("This browser does not let the page copy; select the command or the address instead.");
  }
}

/** A page of the answer alone, with no script. @param {Answer} answer */
function stillPage(answer) {
  const page = document.implementation.createHTMLDocument(answer.summary);
  page.head.prepend(make("meta", { charset: "utf-8" }), make("meta", { name: "viewport", content: "width=device-width" }),
    make("style", {}, part("#report-style", HTMLElement).textContent));
  page.body.append(...present(answer.draw()), make("footer", {}, `Made by ${commandLine(answer.commands[0])}`));
  return "<!DOCTYPE html>\n" + page.documentElement.outerHTML;
}

/** A second engine, so that saving cancels no answer. @type {Engine | undefined} */
let reporter;

/** @param {Answer} answer */
async function saveReport(answer) {
  const { report } = answer;
  notify("Making the report…", true);
  try {
    const outcome = report && (engine.recall(report) ?? await (reporter ??= new Engine(BUILT, () => {})).run(report));
    savePage(REPORT_FILE, outcome?.report ?? stillPage(answer));
    notify(`Saved as ${REPORT_FILE}.`);
  } catch (error) {
    if (error instanceof Error && !(error instanceof Superseded)) notify(error.message);
  }
}
