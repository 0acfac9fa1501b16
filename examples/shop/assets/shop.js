import { read, write } from "./activity.js";
import { byId, element } from "./dom.js";

const chosen = { category: 1, product: 1 };
let categories = [];
let shownProduct;

const price = (cents) => (cents / 100).toFixed(2);
const number = (tag, text) => element(tag, { className: "number" }, text);

function button(text, className, action) {
  return element("button", { className, onclick: () => attempt(action) }, text);
}

const productLink = (id, name) => button(name, "link", () => chooseProduct(id));

// Reads a panel's data and draws it, unless a later read of that panel has begun.
const latest = new Map();
async function show(panel, path, draw) {
  const reading = read(path);
  latest.set(panel, reading);
  const { body, source } = await reading;
  if (latest.get(panel) !== reading) return;
  byId(`${panel}-source`).replaceChildren(source);
  draw(body);
  markChosen();
  return body;
}

const showProducts = () =>
  show("products", `/categories/${chosen.category}/products`, (products) => {
    const row = ({ id, name, price_cents, stock }) =>
      element(
        "tr",
        { productId: id },
        element("td", {}, productLink(id, name)),
        number("td", price(price_cents)),
        number("td", stock),
      );
    byId("category-name").textContent = categories.find(({ id }) => id === chosen.category)?.name;
    byId("products").replaceChildren(...products.map(row));
  });

const showProduct = () =>
  show("product", `/products/${chosen.product}`, (product) => {
    const { name, price: priceField, stock } = byId("edit").elements;
    [name.value, priceField.value, stock.value] = [product.name, price(product.price_cents), product.stock];
    byId("product-name").textContent = product.name;
    shownProduct = product;
  });

const showPage = () => show("page", `/products/${chosen.product}/page`, (html) => (byId("page").srcdoc = html));

const showBestsellers = () =>
  show("bestsellers", "/bestsellers", (bestsellers) => {
    const line = ({ product_id, name, sold }) =>
      element("li", {}, productLink(product_id, name), number("span", `${sold} sold`));
    byId("bestsellers").replaceChildren(...bestsellers.map(line));
  });

function markChosen() {
  for (const row of byId("products").children) row.ariaCurrent = row.productId === chosen.product;
  categories.forEach(({ id }, index) => (byId("categories").children[index].ariaCurrent = id === chosen.category));
}

async function chooseProduct(id) {
  chosen.product = id;
  await showProduct();
  await showPage();
}

async function chooseCategory(id) {
  chosen.category = id;
  const [first] = (await showProducts()) ?? [];
  if (first) await chooseProduct(first.id);
}

let noticeTimer;
function notify(text, className = "") {
  Object.assign(byId("notice"), { textContent: text, className });
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (byId("notice").textContent = ""), 4000);
}

const attempt = (action) => action().catch((error) => notify(error.message, "error"));

// After a write every panel is read again, which shows what the commit spared and what it did not.
function onSubmit(id, action) {
  byId(id).onsubmit = (event) => {
    event.preventDefault();
    attempt(async () => {
      notify(await action(event.target.elements));
      for (const panel of [showProduct, showPage, showProducts, showBestsellers]) await panel();
    });
  };
}

onSubmit("edit", async ({ name, price, stock }) => {
  const typed = { name: name.value, price_cents: Math.round(price.valueAsNumber * 100), stock: stock.valueAsNumber };
  // Sending an untouched stock would undo the orders placed since it was read.
  const changes = Object.entries(typed).filter(([field, value]) => value !== shownProduct[field]);
  if (!changes.length) return "Nothing to save";
  await write("PATCH", `/products/${shownProduct.id}`, Object.fromEntries(changes));
  return "Saved";
});

onSubmit("order", async ({ quantity }) => {
  const items = [{ product_id: shownProduct.id, quantity: quantity.valueAsNumber }];
  const order = await write("POST", "/orders", { items });
  return `Order ${order.id} placed for ${price(order.total_cents)}`;
});

byId("view").onclick = () =>
  attempt(async () => {
    const path = `/products/${shownProduct.id}`;
    await write("POST", `${path}/views`);
    const counted = (await read(`${path}/views`)).body;
    const { views } = (await read(path)).body;
    notify(`Views: ${counted} counted, ${views} flushed to the database`);
  });

onSubmit("review", async ({ body, rating }) => {
  await write("POST", `/products/${shownProduct.id}/reviews`, { body: body.value, rating: rating.valueAsNumber });
  body.value = "";
  return "Review posted";
});

onSubmit("discount", async ({ percent }) => {
  const { products } = await write("POST", `/categories/${chosen.category}/discount`, { percent: percent.valueAsNumber });
  return `${products} prices lowered`;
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
  categories = (await read("/categories")).body;
  byId("categories").append(...categories.map(({ id, name }) => button(name, "", () => chooseCategory(id))));
  await showBestsellers();
  await chooseCategory(chosen.category);
  visit();
});
