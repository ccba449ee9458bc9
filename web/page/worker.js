// @ts-check
// The first message is the compiled program, and each later one a command.

self.onmessage = (/** @type {MessageEvent<WebAssembly.Module>} */ first) => {
  const started = startProgram(first.data, (advance) => postMessage({ advance }));
  self.onmessage = async (/** @type {MessageEvent<Command>} */ { data: command }) => {
    try {
      postMessage({ outcome: (await started)(command) });
    } catch (error) {
      postMessage({ crash: String(error) });
    }
  };
};
