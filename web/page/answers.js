// @ts-check
// The parts that several views' answers have.

/** @param {string} text */
const headline = (text) => make("h2", { class: "headline" }, text);

/** @param {string[]} warnings */
const warningLines = (warnings) => [...new Set(warnings)].map((text) => make("p", { class: "warning" }, "Warning: " + text));

/**
 * Shows a study as its report does.
 * @param {Command} command @param {Outcome} outcome Of the command with --report.
 * @param {(data: any) => unknown} sections From report/assets/.
 * @param {() => unknown} [figures] These go above the warnings.
 * @returns {Answer}
 */
function studyAnswer(command, outcome, sections, figures) {
  const report = new DOMParser().parseFromString(outcome.report, "text/html");
  /** @param {string} selector */
  const textAt = (selector) => report.querySelector(selector)?.textContent ?? "";
  /** @type {{verdict?: string[], warnings?: string[]}} */
  const result = JSON.parse(outcome.out);
  return {
    summary: textAt("h1"),
    commands: [command],
    report: asReport(command),
    draw: () => [
      headline(textAt("h1")),
      make("p", {}, textAt("h1 + p")),
      verdictLines(result),
      figures?.(),
      warningLines(result.warnings ?? []),
      sections({ result }),
      folded("As the terminal shows it", make("pre", { class: "terminal", tabindex: 0 }, textAt("details pre"))),
    ],
  };
}
