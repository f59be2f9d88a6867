// Fails if a module imports anything that Envoy does not provide. Such a module builds without
// complaint, and Envoy then refuses to load it.
import { readFileSync } from "node:fs";

const allowed =
  /^(env\.proxy_\w+|wasi_snapshot_preview1\.(random_get|clock_time_get|environ_get|environ_sizes_get))$/;

const path = process.argv[2];
const imports = WebAssembly.Module.imports(new WebAssembly.Module(readFileSync(path)));
const strangers = imports.map(({ module, name }) => `${module}.${name}`).filter((name) => !allowed.test(name));

if (strangers.length > 0) {
  console.error(`${path} imports what Envoy does not provide:\n  ${strangers.join("\n  ")}`);
  process.exit(1);
}
console.log(`${path}: all ${imports.length} imports are allowed`);
