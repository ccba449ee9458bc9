// @ts-check
// Bytes in and out: dropped files, compression and downloads.

const MOST_FILE_BYTES = 128 * 2 ** 20;
const TOO_LARGE = "it is larger than the page's limit of 128 MiB; use the gradwire program";

/** @param {string} text In either alphabet. */
function fromBase64(text) {
  const binary = atob(text.replaceAll("-", "+").replaceAll("_", "/"));
  const data = new Uint8Array(binary.length);
  for (let at = 0; at < data.length; at++) data[at] = binary.charCodeAt(at);
  return data;
}

/** In the alphabet for URLs. @param {Uint8Array} data */
const toBase64 = (data) =>
  btoa(Array.from(data, (byte) => String.fromCharCode(byte)).join("")).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

/** @param {Blob} blob @param {CompressionFormat} format */
async function decompressed(blob, format) {
  const reader = blob.stream().pipeThrough(new DecompressionStream(format)).getReader();
  const parts = [];
  for (let size = 0; size <= MOST_FILE_BYTES; ) {
    const { value } = await reader.read();
    if (!value) return new Blob(parts).arrayBuffer();
    parts.push(value);
    size += value.length;
  }
  throw new Error(TOO_LARGE);
}

/** @param {string} text */
const deflated = async (text) =>
  new Uint8Array(await new Response(new Blob([text]).stream().pipeThrough(new CompressionStream("deflate"))).arrayBuffer());

/** Like the program, it takes gzip and UTF-16. @param {File} file @returns {Promise<TextFile>} */
async function readFile(file) {
  /** @param {ArrayBuffer} data */
  const mark = (data) => (data.byteLength < 2 ? 0 : new DataView(data).getUint16(0));
  try {
    if (file.size > MOST_FILE_BYTES) throw new Error(TOO_LARGE);
    let data = await file.arrayBuffer();
    const isGzip = mark(data) === 0x1f8b;
    if (isGzip) data = await decompressed(file, "gzip");
    const encoding = mark(data) === 0xfffe ? "utf-16le" : mark(data) === 0xfeff ? "utf-16be" : "utf-8";
    return { name: plainFileName(isGzip ? file.name.replace(/\.gz$/, "") : file.name), text: new TextDecoder(encoding).decode(data) };
  } catch (error) {
    throw new Error(`cannot read ${file.name}: ${error instanceof Error ? error.message : error}`);
  }
}

/** @param {string} name @param {string} page */
function savePage(name, page) {
  const address = URL.createObjectURL(new Blob([page], { type: "text/html" }));
  html("a", { href: address, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
}
