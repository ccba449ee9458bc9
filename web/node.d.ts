// The little of Node.js that assemble.mjs uses, so that the check needs no package from npm.

interface Buffer extends Uint8Array<ArrayBuffer> { toString(encoding?: "base64"): string }
interface ImportMeta { dirname: string }
declare const process: { argv: string[] };

declare module "node:crypto" {
  function createHash(name: "sha256"): { update(text: string): { digest(encoding: "base64"): string } };
}
declare module "node:fs" {
  function readdirSync(path: string): string[];
  function readFileSync(path: string): Buffer;
  function readFileSync(path: string, encoding: "utf8"): string;
  function writeFileSync(path: string, text: string): void;
}
declare module "node:module" {
  function createRequire(url: string): (path: string) => unknown;
}
declare module "node:path" {
  function basename(path: string): string;
  function join(...paths: string[]): string;
  function resolve(...paths: string[]): string;
}
declare module "node:vm" {
  function runInThisContext(script: string): unknown;
}
declare module "node:zlib" {
  function gzipSync(data: Buffer, options: { level: number }): Buffer;
}
