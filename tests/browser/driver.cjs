// Drives headless Chromium for tests/e2e/page.rs.
//
// Usage: node driver.cjs CHROMIUM. Each line of input is a JSON array of an action and its
// arguments. Each gets a line of output, with `{"value": ...}` or `{"error": ...}`.

const { createInterface } = require("node:readline");
const { pathToFileURL } = require("node:url");
const { chromium } = require("playwright-core");

const QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"];

/**
 * @param {import("playwright-core").Page} page
 * @returns {Record<string, (...args: any[]) => unknown>}
 */
function actionsOn(page) {
  /** @type {string[]} What a page must never do. */
  const faults = [];
  let address = "";
  page.on("pageerror", (error) => faults.push(`exception: ${error.stack}`));
  page.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on("console", (message) => faults.push(`${message.type()}: ${message.text()}`));
  page.on("request", (request) => {
    const url = request.url();
    if (url !== address && !url.startsWith("data:")) faults.push(`request: ${url}`);
  });

  /**
   * @param {string} selector
   * @param {number} share Of its width.
   * @param {number} down Pixels from its top.
   */
  async function point(selector, share, down) {
    await page.locator(selector).scrollIntoViewIfNeeded();
    const box = await page.locator(selector).boundingBox();
    if (!box) throw new Error(`${selector} is not shown`);
    await page.mouse.move(box.x + share * box.width, box.y + down, { steps: 3 });
  }

  return {
    async open(path) {
      address = pathToFileURL(path).href;
      await page.goto(address);
      await page.waitForSelector("main[aria-busy=false]");
    },
    point,
    mouseDown: () => page.mouse.down(),
    mouseUp: () => page.mouse.up(),
    click: (selector) => page.locator(selector).first().click(),
    fill: (selector, text) => page.fill(selector, text),
    select: (selector, label) => page.selectOption(selector, { label }),
    focus: (selector) => page.focus(selector),
    press: (key) => page.keyboard.press(key),
    texts: (selector) => page.locator(selector).allInnerTexts(),
    attribute: (selector, name) => page.getAttribute(selector, name),
    async preferScheme(colorScheme) {
      await page.emulateMedia({ colorScheme });
      await page.waitForSelector(`#theme[aria-pressed=${colorScheme === "dark"}]`);
    },
    resize: (width, height) => page.setViewportSize({ width, height }),
    /** Once whatever is due has been drawn. */
    async evaluate(expression) {
      await page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))");
      return page.evaluate(expression);
    },
    faults: () => faults.splice(0),
  };
}

async function main() {
  const browser = await chromium.launch({ executablePath: process.argv[2], args: QUIET });
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, offline: true });
  const actions = actionsOn(page);
  for await (const line of createInterface({ input: process.stdin })) {
    const [name, ...args] = JSON.parse(line);
    try {
      console.log(JSON.stringify({ value: await actions[name](...args) }));
    } catch (error) {
      console.log(JSON.stringify({ error: String(error) }));
    }
  }
  await browser.close();
}

main();
