# shellcheck shell=bash
# Compiled JavaScript, garbage collection, exceptions, WebAssembly and a worker.
measure "$(command -v node)"
node - <<'END'
const { Worker } = require("worker_threads");
let kept = [], caught = 0;
for (let i = 0; i < 300000; i++) {
  kept[i % 5000] = { name: `n${i}`.replace(/1+/g, "x"), list: [i, i / 2] };
  try { if (i % 1000 === 0) JSON.parse("{"); } catch { caught++; }
}
const packed = require("zlib").gzipSync(JSON.stringify(kept.sort((a, b) => a.name.localeCompare(b.name))));
console.log(caught, require("crypto").createHash("sha256").update(packed).digest("hex"));
const answer = Buffer.from("0061736d010000000105016000017f03020100070501016600000a06010400412a0b", "hex");
console.log(new WebAssembly.Instance(new WebAssembly.Module(answer)).exports.f());
new Worker("require('worker_threads').parentPort.postMessage(2n ** 200n)", { eval: true }).on("message", console.log);
END
