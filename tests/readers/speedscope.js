// Prints the unit and the total that speedscope's own importer finds in a file.
const fs = require("fs");
const vm = require("vm");

const [folder, path] = process.argv.slice(2);
const release = `${folder}/node_modules/speedscope/dist/release`;
const script = fs.readdirSync(release).find((name) => /^speedscope-.*\.js$/.test(name));
const bundle = fs.readFileSync(`${release}/${script}`, "utf8");

// The bundle exports nothing, so it is made to hand over its importer instead of drawing its page.
const [, importer] = bundle.match(/function (\w+)\(\w+,\w+\)\{[^}]*\.importProfileGroupFromBase64/);
const page = bundle.lastIndexOf("console.log(`speedscope v");
const anything = new Proxy(function () {}, {
  get: (_, key) => (key === Symbol.toPrimitive ? () => "" : key === "then" ? undefined : anything),
  apply: () => anything,
});
const browser = {
  document: anything, navigator: anything, location: anything, localStorage: anything,
  matchMedia: anything, addEventListener: anything, process: anything,
  console: new console.Console(process.stderr),
  TextDecoder, TextEncoder, setTimeout, clearTimeout,
};
browser.window = browser.self = browser;
const load = vm.runInNewContext(`${bundle.slice(0, page)}return ${importer}})()`, browser);

load(path, fs.readFileSync(path).toString("base64")).then(({ profiles: [profile] }) => {
  console.log(`${profile.getWeightUnit()}\t${profile.getTotalWeight()}`);
});
