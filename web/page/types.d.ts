// The types that the page's scripts share. Of the program's JSON, only what they read is here.

interface TextFile { name: string; text: string }

/** A command line, without the program's name, and the files that it reads. */
interface Command { words: string[]; files: TextFile[] }

/** `report` is the file that --report wrote, if any. */
interface Outcome { status: number; out: string; err: string; report: string }

interface Advance { activity: string; done: number; total: number }

/** What a view's form holds. A value is as it was typed, and an empty one is left to the program. */
interface State { values: Record<string, string>; files: TextFile[] }

/** How a value reaches the program: by its flag, or else by --set and its key. A plain number gets the unit. */
interface Setting { flag?: string; key?: string; unit?: string }

/** One control, or a few that belong together. `show` brings it in line with the state. */
interface Control { element: HTMLElement; show(state: State): void }

/** Changes the state of the view on show. `name` is the field that is blamed if the program then objects. */
type Change = (name: string, values: State["values"], files?: TextFile[]) => void;

/** What a view puts on show. `draw` is called again when the width changes. */
interface Answer {
  summary: string;
  commands: Command[];
  draw(): unknown[];
  /** Writes the program's report. Where the program has none, what is on show is saved. */
  report?: Command;
  /** What the program took for the fields that are empty. */
  assumed?: Record<string, string>;
  /** Says why a better answer is still to come. */
  provisional?: string;
}

/** Rejects with a Refusal if the program gives no answer. */
type Run = (command: Command) => Promise<Outcome>;

interface View {
  name: keyof typeof DEFAULTS;
  title: string;
  controls(change: Change): Control[];
  command(state: State): Command;
  /** Yields better and better answers. */
  answers(state: State, run: Run): AsyncGenerator<Answer>;
}

interface Catalog {
  clusters: Record<string, { description?: string; node: { gpu: string; gpus: number; nics: number; nic_rate: string }; transport: string }>;
  models: Record<string, unknown>;
}

/** What web/assemble.mjs puts in the page. */
interface Built {
  catalog: Catalog;
  examples: Record<string, TextFile[]>;
  outcomes: [Command, Outcome][];
  /** A short and typical run. */
  warmUp: Command;
  worker: string;
  /** Gzipped, in base 64. */
  wasm: string;
}

interface Scenario {
  cluster: { nodes: number; price_per_node_hour?: number; node: { gpus: number; nic_rate: string }; fabric: { oversubscription?: number } };
  training?: Record<string, unknown>;
}

interface Training {
  model?: string;
  parameters: number;
  step_s: number;
  step_range_s: number[];
  days?: number;
  cost_usd?: number;
  budget?: { days: number; days_range: number[]; cost_usd?: number };
  mfu: number;
  tflops_per_gpu: number;
  fits: boolean;
  peak_memory_bytes: number;
  gpu_memory_bytes: number;
  bottleneck: string;
  layout: { dp: number };
  search?: { candidates: number; fitting: number; simulated: number; is_exhaustive: boolean };
}

interface TrainResult { scenario: Scenario & { training: Record<string, unknown> }; training: Training; warnings: string[] }
interface PlanResult { options: { on_time?: number }[]; warnings: string[] }

interface Speedup { speedup: number; speedup_range: number[]; differs: boolean; fits?: boolean }
interface Variant extends Speedup { name: string; scenario: Scenario; own_layout?: Speedup }

interface JobCause { cause: string; would_be: { text: string }[]; test: string; by?: string }

interface JobChange {
  summary: string;
  settings: string[];
  step_range_s: number[];
  memory_bytes: number;
  saved_share: number;
  saved_usd_per_billion_tokens?: number;
  saved_usd?: number;
}

interface Explanation {
  framework: string;
  scenario: TrainResult["scenario"];
  measured: { step_s?: number; mfu?: number };
  predicted: Training;
  verdict: "unmeasured" | "faster" | "as-predicted" | "slower-within-error" | "slower";
  causes: JobCause[];
  ruled_out: JobCause[];
  changes: JobChange[];
  next_test?: string;
  forecast?: { gpus: number; global_batch: number; step_s: number; step_range_s: number[]; fits: boolean };
  warnings: string[];
}

type Column<Row> = [heading: string, cell: (row: Row) => unknown, isNumber?: boolean];

/** What Emscripten makes of web/engine/. */
interface EngineModule {
  FS: {
    mkdir(path: string): void;
    chdir(path: string): void;
    readdir(path: string): string[];
    unlink(path: string): void;
    writeFile(path: string, text: string): void;
    readFile(path: string, options: { encoding: "utf8" }): string;
  };
  _run_gradwire(): number;
}
declare function createEngine(options: object): Promise<EngineModule>;
