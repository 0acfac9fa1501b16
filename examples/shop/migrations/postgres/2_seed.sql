INSERT INTO categories (name) VALUES
    ('Tea'), ('Coffee'), ('Honey'), ('Jam'), ('Olive oil'), ('Vinegar'), ('Mustard'), ('Pasta'),
    ('Rice'), ('Flour'), ('Lentils'), ('Pickles'), ('Salt'), ('Pepper'), ('Chocolate'),
    ('Biscuits'), ('Almonds'), ('Cheese'), ('Cider'), ('Syrup');

WITH RECURSIVE
    numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 10000),
    styles (position, word) AS (VALUES
        (0, 'Smoked'), (1, 'Golden'), (2, 'Wild'), (3, 'Spiced'), (4, 'Aged'), (5, 'Mellow'), (6, 'Dark')),
    origins (position, word) AS (VALUES
        (0, 'highland'), (1, 'coastal'), (2, 'orchard'), (3, 'valley'), (4, 'island'),
        (5, 'farmhouse'), (6, 'alpine'), (7, 'meadow'), (8, 'forest'))
INSERT INTO products (sku, name, category_id, price_cents, stock)
SELECT 'SKU-' || (100000 + n), styles.word || ' ' || origins.word || ' ' || lower(categories.name),
       categories.id, 249 + n * 37 % 46 * 50, 20 + n * 13 % 181
FROM numbers
JOIN categories ON categories.id = (n - 1) % 20 + 1
JOIN styles ON styles.position = n % 7
JOIN origins ON origins.position = n % 9
ORDER BY n;

WITH opinions (rating, body) AS (VALUES
    (5, 'The best I have tried. Ordering again.'),
    (4, 'Very good, and it came well packed.'),
    (3, 'Fine, though milder than I hoped.'))
INSERT INTO reviews (product_id, rating, body)
SELECT products.id, rating, body FROM products, opinions
WHERE products.id <= 200 AND (products.id + rating) % 3 > 0
ORDER BY products.id, rating;

-- Each of the first 60 products has been ordered once.
INSERT INTO orders (total_cents)
SELECT price_cents * (1 + id * 7 % 23) FROM products WHERE id <= 60 ORDER BY id;

INSERT INTO order_lines (order_id, product_id, quantity, price_cents)
SELECT id, id, 1 + id * 7 % 23, price_cents FROM products WHERE id <= 60 ORDER BY id;
