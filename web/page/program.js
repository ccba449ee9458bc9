// @ts-check
// Runs the program on files in memory: in the worker, and in the build.

/**
 * @param {WebAssembly.Module} compiled
 * @param {(advance: Advance) => void} onAdvance
 * @returns {Promise<(command: Command) => Outcome>}
 */
async function startProgram(compiled, onAdvance) {
  const engine = await createEngine({
    /** @param {WebAssembly.Imports} imports @param {(instance: WebAssembly.Instance) => void} receive */
    instantiateWasm: (imports, receive) => WebAssembly.instantiate(compiled, imports).then(receive),
    /** @param {string} activity @param {number} done @param {number} total */
    onProgress: (activity, done, total) => onAdvance({ activity, done, total }),
  });
  const { FS } = engine;
  FS.mkdir("/files");
  FS.chdir("/files");
  const names = () => FS.readdir(".").filter((name) => name !== "." && name !== "..");
  /** @param {string} path */
  const read = (path) => FS.readFile(path, { encoding: "utf8" });

  return ({ words, files }) => {
    for (const name of names()) FS.unlink(name);
    for (const { name, text } of files) FS.writeFile(name, text);
    FS.writeFile("/arguments", words.map((word) => word.replaceAll("\0", "") + "\0").join(""));
    const status = engine._run_gradwire();
    return { status, out: read("/out"), err: read("/err"), report: names().includes(REPORT_FILE) ? read(REPORT_FILE) : "" };
  };
}
