// @ts-check
// Runs one command at a time in a worker, and remembers the latest outcomes.

/** A newer input has taken this one's place. */
class Superseded extends Error {}

/** The program gave no answer. The message is its own. */
class Refusal extends Error {}

/** @typedef {{command: Command, resolve(outcome: Outcome): void, reject(error: Error): void}} Job */

class Engine {
  // A browser takes seconds to stop a busy worker, so a slider in motion must not start one at every step.
  static PATIENCE_MS = 120;
  static MOST_REMEMBERED = 32;

  /** @type {Promise<Worker>} */ #worker;
  /** @type {Job | undefined} */ #running;
  /** @type {Job | undefined} */ #waiting;
  #timer = 0;
  #isCold = true;
  #compiled;
  #source;
  #outcomes;
  #onAdvance;

  /** @param {Built} built @param {(advance: Advance) => void} onAdvance */
  constructor({ wasm, worker, outcomes }, onAdvance) {
    this.#compiled = decompressed(new Blob([fromBase64(wasm)]), "gzip").then((code) => WebAssembly.compile(code));
    this.#source = URL.createObjectURL(new Blob([worker], { type: "text/javascript" }));
    this.#outcomes = new Map(outcomes.map(([command, outcome]) => [JSON.stringify(command), outcome]));
    this.#onAdvance = onAdvance;
    this.#worker = this.#startWorker();
  }

  /** Cancels whatever ran before. @param {Command} command @returns {Promise<Outcome>} */
  async run(command) {
    this.cancel();
    /** @type {Outcome} */
    const outcome = this.recall(command) ?? await new Promise((resolve, reject) => {
      this.#isCold = false;
      this.#waiting = { command, resolve, reject };
      if (!this.#running) this.#next();
    });
    // The status cannot tell, since an unhealthy cluster is an answer that exits 1.
    if (outcome.out === "") throw new Refusal(outcome.err.trim().replace(/^gradwire: /, ""));
    return outcome;
  }

  /** The outcome, if it is at hand. @param {Command} command */
  recall(command) {
    return this.#outcomes.get(JSON.stringify(command));
  }

  /** A browser optimises only code that has run, so the first run is the slowest. @param {Command} command */
  warmUp(command) {
    if (this.#isCold) this.run(command).catch(() => {});
  }

  cancel() {
    this.#waiting?.reject(new Superseded());
    this.#waiting = undefined;
    if (!this.#running) return;
    this.#running.reject(new Superseded());
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#restart(), Engine.PATIENCE_MS);
  }

  async #startWorker() {
    const worker = new Worker(this.#source);
    worker.onerror = () => this.#crashed("its worker failed");
    worker.onmessage = (/** @type {MessageEvent<{advance?: Advance, outcome?: Outcome, crash?: string}>} */ { data }) => {
      if (data.advance) this.#onAdvance(data.advance);
      if (data.outcome) this.#finish(data.outcome);
      if (data.crash) this.#crashed(data.crash);
    };
    worker.postMessage(await this.#compiled);
    return worker;
  }

  #next() {
    clearTimeout(this.#timer);
    const job = (this.#running = this.#waiting);
    this.#waiting = undefined;
    if (job) this.#worker.then((worker) => worker.postMessage(job.command), (error) => this.#crashed(String(error)));
  }

  #restart() {
    this.#worker.then((worker) => {
      worker.onmessage = null;
      worker.terminate();
    }, () => {});
    this.#worker = this.#startWorker();
    this.#next();
  }

  /** @param {Outcome} outcome */
  #finish(outcome) {
    if (!this.#running) return;
    this.#outcomes.set(JSON.stringify(this.#running.command), outcome);
    for (const key of [...this.#outcomes.keys()].slice(0, -Engine.MOST_REMEMBERED)) this.#outcomes.delete(key);
    this.#running.resolve(outcome);
    this.#next();
  }

  /** @param {string} reason */
  #crashed(reason) {
    if (!this.#running) return;
    this.#running.reject(new Error(`This browser could not run the simulation (${reason}). The command line below can.`));
    this.#restart();
  }
}
