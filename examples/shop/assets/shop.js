import { read, write } from "./activity.js";
import { byId, element } from "./dom.js";
import { attempt, fill, isEdited, perform } from "./forms.js";
import { numberIn } from "./numbers.js";

const PAGE_SIZE = 20;
const PRICE = { name: "Price", min: 0, max: 100_000_000, decimals: 2, example: "12.50" };
const DISCOUNT = { name: "Discount", min: 0.01, max: 100, decimals: 2, example: "7.5", unit: "%" };
const STOCK = { name: "Stock", min: 0, max: 1_000_000_000, example: "40" };
const QUANTITY = { name: "Quantity", min: 1, max: 1_000_000, example: "2" };
const STARS = { name: "Stars", min: 1, max: 5, example: "4" };

// Set only as a panel is drawn, so that an action is always on what is in view.
// `pages` has the path of each page of the category, up to the one that is shown.
const shown = { category: undefined, pages: [], product: undefined };

const price = (cents) => (cents / 100).toFixed(2);
const number = (tag, text) => element(tag, { className: "number" }, text);

function button(text, properties, action) {
  return element("button", { ...properties, onclick: () => attempt(action) }, text);
}

// On a phone the panels are stacked, and the one that a click changes may be far away.
const reveal = (panel) => byId(panel).scrollIntoView({ block: "nearest" });

const productLink = (id, name) => button(name, { className: "link" }, () => chooseProduct(id).then(() => reveal("detail")));

// Reads a panel's data and draws it, unless a later read of that panel has begun.
const latest = new Map();
async function show(panel, paths, draw) {
  const reading = Promise.all(paths.map((path) => read(path)));
  latest.set(panel, reading);
  const answers = await reading;
  if (latest.get(panel) !== reading) return;
  byId(`${panel}-source`).replaceChildren(answers[0].source);
  draw(...answers);
  markShown();
  return answers[0].body;
}

const showProducts = (category, pages) =>
  show("products", [pages.at(-1), `/categories/${category.id}/count`], ({ body: products, next }, { body: { count } }) => {
    const row = ({ id, name, sku, price_cents, stock }) =>
      element(
        "tr",
        { productId: id },
        element("td", {}, productLink(id, name)),
        element("td", { className: "sku" }, sku),
        number("td", price(price_cents)),
        number("td", stock),
      );
    if (pages.at(-1) !== shown.pages.at(-1)) byId("shelf").querySelector(".scroll").scrollTop = 0;
    Object.assign(shown, { category, pages });
    byId("category-name").textContent = category.name;
    byId("products").replaceChildren(...products.map(row));
    byId("position").textContent = `Page ${pages.length} of ${Math.max(pages.length, Math.ceil(count / PAGE_SIZE))}`;
    const turnTo = (to) => () => attempt(() => showProducts(category, to));
    Object.assign(byId("previous"), { disabled: pages.length === 1, onclick: turnTo(pages.slice(0, -1)) });
    Object.assign(byId("next"), { disabled: !next, onclick: turnTo([...pages, next]) });
  });

const showProduct = (id) =>
  show("product", [`/products/${id}`], ({ body: product }) => {
    if (id !== shown.product) {
      for (const form of ["edit", "order", "review"]) byId(form).reset();
      // Until the new one is read, it would show another product.
      byId("page").style.visibility = "hidden";
    }
    shown.product = id;
    const fields = byId("edit").elements;
    fill(fields.name, product.name);
    fill(fields.price, price(product.price_cents));
    fill(fields.stock, String(product.stock));
    byId("product-name").textContent = product.name;
    byId("in-stock").textContent = `, of ${product.stock}`;
  });

const showPage = () =>
  show("page", [`/products/${shown.product}/page`], ({ body }) => {
    // A new frame, since one that is still loading can lose its next page.
    byId("page").replaceWith(Object.assign(byId("page").cloneNode(), { srcdoc: body, style: "" }));
  });

const showBestsellers = () =>
  show("bestsellers", ["/bestsellers"], ({ body: bestsellers }) => {
    const line = ({ product_id, name, sold }) =>
      element("li", {}, productLink(product_id, name), number("span", `${sold} sold`));
    byId("bestsellers").replaceChildren(...bestsellers.map(line));
  });

function markShown() {
  for (const row of byId("products").children) row.ariaCurrent = row.productId === shown.product;
  for (const link of byId("categories").children) link.ariaCurrent = link.categoryId === shown.category?.id;
}

async function chooseProduct(id) {
  if (await showProduct(id)) await showPage();
}

async function chooseCategory(category) {
  const [first] = (await showProducts(category, [`/categories/${category.id}/products?limit=${PAGE_SIZE}`])) ?? [];
  if (first) await chooseProduct(first.id);
}

// After a write every panel is read again, which shows what the commit spared and what it did not.
async function refresh() {
  // A choice that is still on its way must not be overtaken by what it replaces.
  const settled = (panel) => latest.get(panel)?.catch(() => {});
  await settled("product");
  await chooseProduct(shown.product);
  await settled("products");
  await showProducts(shown.category, shown.pages);
  await showBestsellers();
}

function onSubmit(id, action) {
  byId(id).onsubmit = (event) => {
    event.preventDefault();
    perform(event.target.querySelector("button"), () => action(event.target.elements), refresh);
  };
}

onSubmit("edit", async ({ name, price, stock }) => {
  // Sending an untouched stock would undo the orders placed since it was read.
  const changes = {
    ...(isEdited(name) && { name: name.value }),
    ...(isEdited(price) && { price_cents: Math.round(numberIn(price, PRICE) * 100) }),
    ...(isEdited(stock) && { stock: numberIn(stock, STOCK) }),
  };
  if (!Object.keys(changes).length) return "Nothing to save.";
  const [id, sent] = [shown.product, [name, price, stock].map((field) => [field, field.value])];
  await write("PATCH", `/products/${id}`, changes);
  if (id === shown.product) for (const [field, text] of sent) field.defaultValue = text;
  return "Saved.";
});

onSubmit("order", async ({ quantity }) => {
  const items = [{ product_id: shown.product, quantity: numberIn(quantity, QUANTITY) }];
  const order = await write("POST", "/orders", { items });
  return `Order ${order.id} placed for ${price(order.total_cents)}.`;
});

byId("view").onclick = () => {
  const path = `/products/${shown.product}`;
  let done;
  const count = () => write("POST", `${path}/views`).then(() => (done = "View counted."));
  perform(byId("view"), count, async () => {
    if (!done) return;
    const counted = (await read(`${path}/views`)).body;
    const { views } = (await read(path)).body;
    byId("notice").append(` That makes ${counted}, with ${views} flushed to the database.`);
  });
};

onSubmit("review", async ({ body, rating }) => {
  const review = { body: body.value, rating: numberIn(rating, STARS) };
  await write("POST", `/products/${shown.product}/reviews`, review);
  if (body.value === review.body) body.value = "";
  return "Review posted.";
});

onSubmit("discount", async (fields) => {
  const [{ id, name }, percent] = [shown.category, numberIn(fields.percent, DISCOUNT)];
  const { products } = await write("POST", `/categories/${id}/discount`, { percent });
  return `${products} prices in ${name} lowered by ${percent}%.`;
});

// Visitors favour a few popular products, as real ones do.
async function visit() {
  const id = 1 + Math.floor(Math.random() ** 5 * 60);
  if (byId("traffic").checked) await attempt(() => read(`/products/${id}`, { quiet: true }));
  setTimeout(visit, 50);
}

attempt(async () => {
  const { database, store, freshness } = await (await fetch("/health")).json();
  byId("setup").append(...[database, store, freshness].filter(Boolean).map((text) => element("li", {}, text)));
  const categories = (await read("/categories")).body;
  const link = (category) => button(category.name, { categoryId: category.id }, () => chooseCategory(category).then(() => reveal("shelf")));
  byId("categories").append(...categories.map(link));
  await showBestsellers();
  await chooseCategory(categories[0]);
  visit();
});
