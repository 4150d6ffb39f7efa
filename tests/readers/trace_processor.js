// Hosts Perfetto's trace processor, built for a browser's worker. Requests on stdin, replies on stdout.
const fs = require("fs");
const vm = require("vm");

const folder = process.argv[2];
const port = { postMessage: (reply) => process.stdout.write(Buffer.from(reply)) };
const worker = {
  WorkerGlobalScope: class {},
  location: { href: "" },
  console: new console.Console(process.stderr),
  // It asks only for its own .wasm file.
  XMLHttpRequest: class {
    open(_, name) {
      this.response = fs.readFileSync(`${folder}/${name}`);
    }
    send() {}
  },
  Uint8Array, TextDecoder, performance, setTimeout, crypto,
};
worker.self = worker;
vm.runInNewContext(fs.readFileSync(`${folder}/engine_bundle.js`, "utf8"), worker);
worker.onmessage({ data: port });

// It does not say when it is ready, but nothing else is left to do by then.
process.once("beforeExit", () => port.onmessage({ data: new Uint8Array(fs.readFileSync(0)) }));
