// @ts-check
// The state as the address's fragment, which a browser sends to no server.

// Chromium drops an address of 2 MiB.
const MOST_LINK_CHARACTERS = 1_000_000;
const LINKED_VALUES = [...Object.keys(SETTINGS), "workload", "kind", "share"];

/**
 * Every value is written, and not only those changed, so that a link outlives a change of the defaults. A job's files
 * can hold secrets, so they go in only if asked.
 * @param {View} view @param {State} state
 */
async function fragmentOf(view, state) {
  const fields = new URLSearchParams([["view", view.name], ...Object.entries(state.values).filter(([, value]) => value !== "")]);
  const files = state.values.share ? state.files : modelFiles(state);
  const packed = files.length > 0 ? toBase64(await deflated(JSON.stringify(files))) : "";
  const hasFiles = packed !== "" && packed.length <= MOST_LINK_CHARACTERS;
  if (hasFiles) fields.set("files", packed);
  return { fragment: "#" + fields, hasFiles };
}

/** @param {string} packed @returns {Promise<TextFile[]>} */
async function unpackedFiles(packed) {
  /** @type {Record<string, unknown>[]} */
  const files = JSON.parse(new TextDecoder().decode(await decompressed(new Blob([fromBase64(packed)]), "deflate")));
  return files.map(({ name, text }) => ({ name: plainFileName(String(name)), text: String(text) }));
}

/**
 * There is no state if the fragment names only a view. `isDamaged` tells of files that were cut short.
 * @param {string} fragment @returns {Promise<{viewName: string | null, state?: State, isDamaged?: boolean}>}
 */
async function readFragment(fragment) {
  const fields = new URLSearchParams(fragment.slice(1));
  const viewName = fields.get("view");
  const given = [...fields].filter(([name]) => LINKED_VALUES.includes(name));
  if (given.length === 0) return { viewName };
  const values = Object.fromEntries(given.map(([name, value]) => [name, value.replace(/\p{Cc}/gu, " ")]));
  const packed = fields.get("files");
  const files = packed ? await unpackedFiles(packed).catch(() => undefined) : [];
  return { viewName, state: { values, files: files ?? [] }, isDamaged: !files };
}
