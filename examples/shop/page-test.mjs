// Uses a freshly seeded shop as a visitor would. Run it with scripts/check-page.
import assert from "node:assert/strict";
import { chromium } from "playwright-core";

const [shop, screenshot] = process.argv.slice(2);
const args = ["--disable-quic", "--disable-background-networking"];
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args });
const DESKTOP = { width: 1360, height: 900 };
let page, problems, writes;

const shows = (selector, text) => page.locator(selector, { hasText: text }).first().waitFor();
const field = (form, name) => page.locator(`#${form} [name=${name}]`);
const rendered = (text) => page.frameLocator("#page").getByText(text).first().waitFor();
const action = (form) => page.locator(`#${form} button`).first();
const idle = () => page.waitForFunction(() => !document.querySelector("[aria-disabled]"));
const submit = (form) => action(form).click().then(idle);
const get = async (path) => (await fetch(shop + path)).json();
const cents = async (id) => (await get(`/products/${id}`)).price_cents;

// The rendered page is the last panel to be read.
async function opening(id, click) {
  const read = page.waitForResponse(`${shop}/products/${id}/page`);
  await click();
  await read;
  await rendered(`SKU-${100000 + id}`);
}

// The seed deals products to the categories in turn, so the first of each has the category's id.
const openCategory = (id) => opening(id, () => page.locator("#categories button").nth(id - 1).click());
const openProduct = (id) => opening(id, () => page.locator("#products tr", { hasText: `SKU-${100000 + id}` }).getByRole("button").click());

async function check(name, steps, viewport = DESKTOP) {
  [page, problems, writes] = [await browser.newPage({ viewport }), [], []];
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("request", (request) => {
    if (!request.url().startsWith(shop)) problems.push(`fetched ${request.url()}`);
    if (request.method() !== "GET") writes.push(request.url().slice(shop.length));
  });
  try {
    await opening(1, () => page.goto(shop));
    await steps();
    assert.deepEqual(problems, []);
    console.log(`ok: ${name}`);
  } catch (error) {
    console.error(`failed: ${name}`, error, problems);
    process.exitCode = 1;
  }
  await page.close();
}

await check("reads, edits and orders show what the cache did", async () => {
  await shows("#page-source", /database · [\d.]+ ms/);
  await openProduct(1);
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
  await shows("#log .commit", /invalidated what depends on:[^]*products with id 1/);
  await field("order", "quantity").fill("2");
  await submit("order");
  await shows("#notice", /Order \d+ placed for 19.80/);
  await shows("#bestsellers-source", "database");

  await page.locator("#traffic").check();
  await shows("#hit-rate-basis", "last 100 reads");
  assert.ok(parseInt(await page.locator("#hit-rate").textContent()) > 30);
  if (screenshot) await page.screenshot({ path: screenshot });
});

await check("numbers are read as people type them", async () => {
  await openCategory(2);
  const prices = { "12,50": 1250, " 12.5 ": 1250, "1 234,56": 123456, "1,234.56": 123456, "1.234,56": 123456, "１９.９９": 1999, ",5": 50, 100: 10000 };
  for (const [typed, expected] of Object.entries(prices)) {
    await field("edit", "price").fill(typed);
    await submit("edit");
    assert.equal(await cents(2), expected, typed);
  }
  const before = await cents(2);
  await field("discount", "percent").fill("7,5 %");
  await submit("discount");
  assert.equal(await cents(2), Math.floor((before * 925) / 1000));
});

await check("what is no number gets advice, and is not sent", async () => {
  const mistakes = [
    ["edit", "price", "1,250", /Price: “1,250” could be 1250 or 1.25/],
    ...["cheap", "", "-1", "1e3", "1.2345", "1,2,3"].map((typed) => ["edit", "price", typed, /Price: type a number .* such as 12.50/]),
    ["edit", "stock", "2,5", /Stock: type a whole number/],
    ["order", "quantity", "two", /Quantity: type a whole number/],
    ["review", "rating", "6", /Stars: type a whole number, from 1 to 5/],
    ["discount", "percent", "half", /Discount: type a number/],
  ];
  await field("review", "body").fill("Fine");
  for (const [form, name, typed, advice] of mistakes) {
    const before = await field(form, name).inputValue();
    await page.locator("#notice").evaluate((notice) => notice.replaceChildren());
    await field(form, name).fill(typed);
    await submit(form);
    await shows("#notice.error", advice);
    await field(form, name).fill(before);
  }
  assert.deepEqual(writes, []);
});

await check("a double click writes once", async () => {
  await openCategory(3);
  await field("review", "body").fill("Twice as good");
  await field("edit", "price").fill("3");
  for (const button of [...["edit", "order", "review", "discount"].map(action), page.locator("#view")]) {
    await button.dblclick({ delay: 40 });
    await idle();
  }
  assert.deepEqual(writes, ["/products/3", "/orders", "/products/3/reviews", "/categories/3/discount", "/products/3/views"]);
});

await check("an edit outlasts a read, and the other fields follow it", async () => {
  await openCategory(4);
  const stock = Number(await field("edit", "stock").inputValue());
  await field("edit", "name").fill("Half typed");
  await submit("order");
  await openProduct(4);
  assert.equal(await field("edit", "name").inputValue(), "Half typed");
  assert.equal(await field("edit", "stock").inputValue(), String(stock - 1));
});

await check("a discount is on the category that is shown", async () => {
  await openCategory(5);
  await page.route("**/*", (route) => route.abort());
  await page.locator("#categories button").nth(5).click();
  await shows("#notice.error", "did not answer");
  await page.unrouteAll();
  await submit("discount");
  assert.deepEqual(writes, ["/categories/5/discount"]);
  await shows("#category-name", "Olive oil");
  await shows("#categories [aria-current=true]", "Olive oil");
});

await check("a write whose refresh fails says both", async () => {
  await openCategory(7);
  await page.route("**/*", (route) => (route.request().method() === "GET" ? route.abort() : route.continue()));
  await field("edit", "price").fill("7.77");
  await submit("edit");
  await shows("#notice", /^Saved. The page was not refreshed/);
  assert.equal(await cents(7), 777);
});

await check("a discount names its rows, and spares other categories", async () => {
  await openCategory(9);
  await openCategory(8);
  await submit("discount");
  await shows("#log .commit", /products with id \d+, \d+, \d+ and 497 more/);
  assert.doesNotMatch(await page.locator("#log .commit p").textContent(), /^(all |every)/m);
  for (const panel of ["product", "page", "products"]) await shows(`#${panel}-source`, "database");
  await openCategory(9);
  for (const panel of ["product", "page", "products"]) await shows(`#${panel}-source`, "memory");
});

await check("drafts stay with their product", async () => {
  await field("review", "body").fill("About the first");
  await field("review", "rating").fill("2");
  await field("edit", "name").fill("The first");
  await openProduct(21);
  const values = await Promise.all([field("review", "body"), field("review", "rating"), field("edit", "name")].map((it) => it.inputValue()));
  assert.deepEqual(values, ["", "5", (await get("/products/21")).name]);
});

await check("a refused order shows the current stock", async () => {
  await openCategory(10);
  const stock = Number(await field("edit", "stock").inputValue());
  const body = JSON.stringify({ items: [{ product_id: 10, quantity: stock - 1 }] });
  await fetch(`${shop}/orders`, { method: "POST", headers: { "Content-Type": "application/json" }, body });
  await field("order", "quantity").fill("2");
  await submit("order");
  await shows("#notice.error", "only 1 in stock");
  assert.equal(await field("edit", "stock").inputValue(), "1");
  assert.equal(await page.locator("#products [aria-current=true] td").last().textContent(), "1");
  await rendered("· 1 in stock");
});

await check("a category comes in pages, with the SKU", async () => {
  await shows("#position", "Page 1 of 25");
  assert.equal(await page.locator("#products tr").count(), 20);
  await page.locator("#next").click();
  await shows("#products tr:first-child", "SKU-100401");
  await submit("discount");
  await shows("#position", "Page 2 of 25");
  await page.locator("#previous").click();
  await shows("#products tr:first-child", "SKU-100001");
  assert.ok(await page.locator("#previous").isDisabled());
});

await check("on a phone, the result of an action is in view", async () => {
  const inView = (selector) =>
    page.waitForFunction((selector) => {
      const { top, left, bottom, right, height } = document.querySelector(selector).getBoundingClientRect();
      return height > 0 && top >= 0 && left >= 0 && bottom <= innerHeight && right <= innerWidth;
    }, selector);
  await openCategory(11);
  await inView("#category-name");
  await openProduct(31);
  await inView("#product-name");
  await submit("order");
  await inView("#notice");
  await field("edit", "price").fill("1,250");
  await submit("edit");
  await inView("#notice.error");
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
}, { width: 360, height: 640 });

await check("the dashboard needs nothing but itself", async () => {
  await page.getByRole("link", { name: "Dashboard" }).click();
  await shows("tr", /product_page.*%/);
  if (process.env.DASHBOARD_SCREENSHOT) await page.screenshot({ path: process.env.DASHBOARD_SCREENSHOT, fullPage: true });
});

await browser.close();
