// Browses, edits and orders in a freshly seeded shop. Run it with scripts/check-page.
import assert from "node:assert/strict";
import { chromium } from "playwright-core";

const [shop, screenshot] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM });
const page = await browser.newPage({ viewport: { width: 1360, height: 900 } });
const problems = [];
page.on("pageerror", (error) => problems.push(error.message));
page.on("request", (request) => request.url().startsWith(shop) || problems.push(`fetched ${request.url()}`));

const shows = (selector, text) => page.locator(selector, { hasText: text }).first().waitFor();
const field = (form, name) => page.locator(`#${form} [name=${name}]`);
const rendered = (text) => page.frameLocator("#page").getByText(text).first().waitFor();

// The bestsellers are the last panel to be read again after a write.
async function submit(form) {
  const redrawn = page.waitForResponse(`${shop}/bestsellers`);
  await page.locator(`#${form} button`).first().click();
  await redrawn;
}

try {
  await page.goto(shop);
  await shows("#page-source", /database · [\d.]+ ms/);
  await page.locator("#products button").first().click();
  await shows("#page-source", /memory · [\d.]+ ms/);

  const name = await field("edit", "name").inputValue();
  const markup = "<img src=x onerror=alert(1)>";
  await field("edit", "name").fill(markup);
  await submit("edit");
  await shows("#products", markup);
  await rendered(markup);

  await field("edit", "name").fill(name);
  await field("edit", "price").fill("9.90");
  await submit("edit");
  await shows("#products tr", "9.90");
  await shows("#log .commit", /invalidated what depends on:[^]*products with id \d+/);

  const stock = Number(await field("edit", "stock").inputValue());
  await field("order", "quantity").fill(String(stock + 1));
  await page.locator("#order button").first().click();
  await shows("#notice.error", /stock/);
  await field("order", "quantity").fill("2");
  await submit("order");
  await shows("#notice", /Order \d+ placed for 19.80/);
  assert.equal(Number(await field("edit", "stock").inputValue()), stock - 2);
  await shows("#bestsellers-source", "database");

  await page.locator("#traffic").check();
  await shows("#hit-rate-basis", "last 100 reads");
  assert.ok(parseInt(await page.locator("#hit-rate").textContent()) > 30);
  assert.deepEqual(problems, []);
  if (screenshot) await page.screenshot({ path: screenshot });
  console.log("the page works");
} finally {
  await browser.close();
}
