-- Printed by `shop --print-capture`.

DROP TRIGGER IF EXISTS "main".larder_categories_50c99ea1_after_insert;
CREATE TRIGGER "main".larder_categories_50c99ea1_after_insert AFTER INSERT ON "categories" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'categories', json_object('new', json_object('id', CASE typeof(NEW."id") WHEN 'blob' THEN lower(hex(NEW."id")) WHEN 'real' THEN quote(NEW."id") ELSE NEW."id" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_categories_50c99ea1_after_update;
CREATE TRIGGER "main".larder_categories_50c99ea1_after_update AFTER UPDATE ON "categories" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'categories', json_object('old', json_object('id', CASE typeof(OLD."id") WHEN 'blob' THEN lower(hex(OLD."id")) WHEN 'real' THEN quote(OLD."id") ELSE OLD."id" || '' END), 'new', json_object('id', CASE typeof(NEW."id") WHEN 'blob' THEN lower(hex(NEW."id")) WHEN 'real' THEN quote(NEW."id") ELSE NEW."id" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_categories_50c99ea1_after_delete;
CREATE TRIGGER "main".larder_categories_50c99ea1_after_delete AFTER DELETE ON "categories" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'categories', json_object('old', json_object('id', CASE typeof(OLD."id") WHEN 'blob' THEN lower(hex(OLD."id")) WHEN 'real' THEN quote(OLD."id") ELSE OLD."id" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_categories_50c99ea1_before_insert;
CREATE TRIGGER "main".larder_categories_50c99ea1_before_insert BEFORE INSERT ON "categories" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'categories', json_object('old', json_object('id', CASE typeof(existing."id") WHEN 'blob' THEN lower(hex(existing."id")) WHEN 'real' THEN quote(existing."id") ELSE existing."id" || '' END))
    FROM (SELECT * FROM "categories" AS existing WHERE existing."id" = NEW."id" COLLATE "BINARY") AS existing;
END;
DROP TRIGGER IF EXISTS "main".larder_categories_50c99ea1_before_update;
CREATE TRIGGER "main".larder_categories_50c99ea1_before_update BEFORE UPDATE ON "categories" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'categories', json_object('old', json_object('id', CASE typeof(existing."id") WHEN 'blob' THEN lower(hex(existing."id")) WHEN 'real' THEN quote(existing."id") ELSE existing."id" || '' END))
    FROM (SELECT * FROM "categories" AS existing WHERE existing."id" = NEW."id" COLLATE "BINARY") AS existing WHERE NOT (existing."id" IS OLD."id" COLLATE BINARY);
END;

DROP TRIGGER IF EXISTS "main".larder_products_6f48843c_after_insert;
CREATE TRIGGER "main".larder_products_6f48843c_after_insert AFTER INSERT ON "products" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'products', json_object('new', json_object('id', CASE typeof(NEW."id") WHEN 'blob' THEN lower(hex(NEW."id")) WHEN 'real' THEN quote(NEW."id") ELSE NEW."id" || '' END, 'sku', CASE typeof(NEW."sku") WHEN 'blob' THEN lower(hex(NEW."sku")) WHEN 'real' THEN quote(NEW."sku") ELSE NEW."sku" || '' END, 'category_id', CASE typeof(NEW."category_id") WHEN 'blob' THEN lower(hex(NEW."category_id")) WHEN 'real' THEN quote(NEW."category_id") ELSE NEW."category_id" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_products_6f48843c_after_update;
CREATE TRIGGER "main".larder_products_6f48843c_after_update AFTER UPDATE ON "products" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'products', json_object('old', json_object('id', CASE typeof(OLD."id") WHEN 'blob' THEN lower(hex(OLD."id")) WHEN 'real' THEN quote(OLD."id") ELSE OLD."id" || '' END, 'sku', CASE typeof(OLD."sku") WHEN 'blob' THEN lower(hex(OLD."sku")) WHEN 'real' THEN quote(OLD."sku") ELSE OLD."sku" || '' END, 'category_id', CASE typeof(OLD."category_id") WHEN 'blob' THEN lower(hex(OLD."category_id")) WHEN 'real' THEN quote(OLD."category_id") ELSE OLD."category_id" || '' END), 'new', json_object('id', CASE typeof(NEW."id") WHEN 'blob' THEN lower(hex(NEW."id")) WHEN 'real' THEN quote(NEW."id") ELSE NEW."id" || '' END, 'sku', CASE typeof(NEW."sku") WHEN 'blob' THEN lower(hex(NEW."sku")) WHEN 'real' THEN quote(NEW."sku") ELSE NEW."sku" || '' END, 'category_id', CASE typeof(NEW."category_id") WHEN 'blob' THEN lower(hex(NEW."category_id")) WHEN 'real' THEN quote(NEW."category_id") ELSE NEW."category_id" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_products_6f48843c_after_delete;
CREATE TRIGGER "main".larder_products_6f48843c_after_delete AFTER DELETE ON "products" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'products', json_object('old', json_object('id', CASE typeof(OLD."id") WHEN 'blob' THEN lower(hex(OLD."id")) WHEN 'real' THEN quote(OLD."id") ELSE OLD."id" || '' END, 'sku', CASE typeof(OLD."sku") WHEN 'blob' THEN lower(hex(OLD."sku")) WHEN 'real' THEN quote(OLD."sku") ELSE OLD."sku" || '' END, 'category_id', CASE typeof(OLD."category_id") WHEN 'blob' THEN lower(hex(OLD."category_id")) WHEN 'real' THEN quote(OLD."category_id") ELSE OLD."category_id" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_products_6f48843c_before_insert;
CREATE TRIGGER "main".larder_products_6f48843c_before_insert BEFORE INSERT ON "products" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'products', json_object('old', json_object('id', CASE typeof(existing."id") WHEN 'blob' THEN lower(hex(existing."id")) WHEN 'real' THEN quote(existing."id") ELSE existing."id" || '' END, 'sku', CASE typeof(existing."sku") WHEN 'blob' THEN lower(hex(existing."sku")) WHEN 'real' THEN quote(existing."sku") ELSE existing."sku" || '' END, 'category_id', CASE typeof(existing."category_id") WHEN 'blob' THEN lower(hex(existing."category_id")) WHEN 'real' THEN quote(existing."category_id") ELSE existing."category_id" || '' END))
    FROM (SELECT * FROM "products" AS existing WHERE existing."sku" = NEW."sku" COLLATE "BINARY" UNION ALL SELECT * FROM "products" AS existing WHERE existing."id" = NEW."id" COLLATE "BINARY") AS existing;
END;
DROP TRIGGER IF EXISTS "main".larder_products_6f48843c_before_update;
CREATE TRIGGER "main".larder_products_6f48843c_before_update BEFORE UPDATE ON "products" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'products', json_object('old', json_object('id', CASE typeof(existing."id") WHEN 'blob' THEN lower(hex(existing."id")) WHEN 'real' THEN quote(existing."id") ELSE existing."id" || '' END, 'sku', CASE typeof(existing."sku") WHEN 'blob' THEN lower(hex(existing."sku")) WHEN 'real' THEN quote(existing."sku") ELSE existing."sku" || '' END, 'category_id', CASE typeof(existing."category_id") WHEN 'blob' THEN lower(hex(existing."category_id")) WHEN 'real' THEN quote(existing."category_id") ELSE existing."category_id" || '' END))
    FROM (SELECT * FROM "products" AS existing WHERE existing."sku" = NEW."sku" COLLATE "BINARY" UNION ALL SELECT * FROM "products" AS existing WHERE existing."id" = NEW."id" COLLATE "BINARY") AS existing WHERE NOT (existing."sku" IS OLD."sku" COLLATE BINARY AND existing."id" IS OLD."id" COLLATE BINARY);
END;

DROP TRIGGER IF EXISTS "main".larder_reviews_ecb0d660_after_insert;
CREATE TRIGGER "main".larder_reviews_ecb0d660_after_insert AFTER INSERT ON "reviews" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'reviews', json_object('new', json_object('id', CASE typeof(NEW."id") WHEN 'blob' THEN lower(hex(NEW."id")) WHEN 'real' THEN quote(NEW."id") ELSE NEW."id" || '' END, 'product_id', CASE typeof(NEW."product_id") WHEN 'blob' THEN lower(hex(NEW."product_id")) WHEN 'real' THEN quote(NEW."product_id") ELSE NEW."product_id" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_reviews_ecb0d660_after_update;
CREATE TRIGGER "main".larder_reviews_ecb0d660_after_update AFTER UPDATE ON "reviews" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'reviews', json_object('old', json_object('id', CASE typeof(OLD."id") WHEN 'blob' THEN lower(hex(OLD."id")) WHEN 'real' THEN quote(OLD."id") ELSE OLD."id" || '' END, 'product_id', CASE typeof(OLD."product_id") WHEN 'blob' THEN lower(hex(OLD."product_id")) WHEN 'real' THEN quote(OLD."product_id") ELSE OLD."product_id" || '' END), 'new', json_object('id', CASE typeof(NEW."id") WHEN 'blob' THEN lower(hex(NEW."id")) WHEN 'real' THEN quote(NEW."id") ELSE NEW."id" || '' END, 'product_id', CASE typeof(NEW."product_id") WHEN 'blob' THEN lower(hex(NEW."product_id")) WHEN 'real' THEN quote(NEW."product_id") ELSE NEW."product_id" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_reviews_ecb0d660_after_delete;
CREATE TRIGGER "main".larder_reviews_ecb0d660_after_delete AFTER DELETE ON "reviews" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'reviews', json_object('old', json_object('id', CASE typeof(OLD."id") WHEN 'blob' THEN lower(hex(OLD."id")) WHEN 'real' THEN quote(OLD."id") ELSE OLD."id" || '' END, 'product_id', CASE typeof(OLD."product_id") WHEN 'blob' THEN lower(hex(OLD."product_id")) WHEN 'real' THEN quote(OLD."product_id") ELSE OLD."product_id" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_reviews_ecb0d660_before_insert;
CREATE TRIGGER "main".larder_reviews_ecb0d660_before_insert BEFORE INSERT ON "reviews" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'reviews', json_object('old', json_object('id', CASE typeof(existing."id") WHEN 'blob' THEN lower(hex(existing."id")) WHEN 'real' THEN quote(existing."id") ELSE existing."id" || '' END, 'product_id', CASE typeof(existing."product_id") WHEN 'blob' THEN lower(hex(existing."product_id")) WHEN 'real' THEN quote(existing."product_id") ELSE existing."product_id" || '' END))
    FROM (SELECT * FROM "reviews" AS existing WHERE existing."id" = NEW."id" COLLATE "BINARY") AS existing;
END;
DROP TRIGGER IF EXISTS "main".larder_reviews_ecb0d660_before_update;
CREATE TRIGGER "main".larder_reviews_ecb0d660_before_update BEFORE UPDATE ON "reviews" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'reviews', json_object('old', json_object('id', CASE typeof(existing."id") WHEN 'blob' THEN lower(hex(existing."id")) WHEN 'real' THEN quote(existing."id") ELSE existing."id" || '' END, 'product_id', CASE typeof(existing."product_id") WHEN 'blob' THEN lower(hex(existing."product_id")) WHEN 'real' THEN quote(existing."product_id") ELSE existing."product_id" || '' END))
    FROM (SELECT * FROM "reviews" AS existing WHERE existing."id" = NEW."id" COLLATE "BINARY") AS existing WHERE NOT (existing."id" IS OLD."id" COLLATE BINARY);
END;

DROP TRIGGER IF EXISTS "main".larder_orders_fa4974fb_after_insert;
CREATE TRIGGER "main".larder_orders_fa4974fb_after_insert AFTER INSERT ON "orders" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'orders', json_object('new', json_object('id', CASE typeof(NEW."id") WHEN 'blob' THEN lower(hex(NEW."id")) WHEN 'real' THEN quote(NEW."id") ELSE NEW."id" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_orders_fa4974fb_after_update;
CREATE TRIGGER "main".larder_orders_fa4974fb_after_update AFTER UPDATE ON "orders" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'orders', json_object('old', json_object('id', CASE typeof(OLD."id") WHEN 'blob' THEN lower(hex(OLD."id")) WHEN 'real' THEN quote(OLD."id") ELSE OLD."id" || '' END), 'new', json_object('id', CASE typeof(NEW."id") WHEN 'blob' THEN lower(hex(NEW."id")) WHEN 'real' THEN quote(NEW."id") ELSE NEW."id" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_orders_fa4974fb_after_delete;
CREATE TRIGGER "main".larder_orders_fa4974fb_after_delete AFTER DELETE ON "orders" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'orders', json_object('old', json_object('id', CASE typeof(OLD."id") WHEN 'blob' THEN lower(hex(OLD."id")) WHEN 'real' THEN quote(OLD."id") ELSE OLD."id" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_orders_fa4974fb_before_insert;
CREATE TRIGGER "main".larder_orders_fa4974fb_before_insert BEFORE INSERT ON "orders" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'orders', json_object('old', json_object('id', CASE typeof(existing."id") WHEN 'blob' THEN lower(hex(existing."id")) WHEN 'real' THEN quote(existing."id") ELSE existing."id" || '' END))
    FROM (SELECT * FROM "orders" AS existing WHERE existing."id" = NEW."id" COLLATE "BINARY") AS existing;
END;
DROP TRIGGER IF EXISTS "main".larder_orders_fa4974fb_before_update;
CREATE TRIGGER "main".larder_orders_fa4974fb_before_update BEFORE UPDATE ON "orders" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'orders', json_object('old', json_object('id', CASE typeof(existing."id") WHEN 'blob' THEN lower(hex(existing."id")) WHEN 'real' THEN quote(existing."id") ELSE existing."id" || '' END))
    FROM (SELECT * FROM "orders" AS existing WHERE existing."id" = NEW."id" COLLATE "BINARY") AS existing WHERE NOT (existing."id" IS OLD."id" COLLATE BINARY);
END;

DROP TRIGGER IF EXISTS "main".larder_order_lines_a5ba6579_after_insert;
CREATE TRIGGER "main".larder_order_lines_a5ba6579_after_insert AFTER INSERT ON "order_lines" BEGIN
    -- larder capture 1 F:bestsellers
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'order_lines', json_object('new', json_object('id', CASE typeof(NEW."id") WHEN 'blob' THEN lower(hex(NEW."id")) WHEN 'real' THEN quote(NEW."id") ELSE NEW."id" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_order_lines_a5ba6579_after_update;
CREATE TRIGGER "main".larder_order_lines_a5ba6579_after_update AFTER UPDATE ON "order_lines" BEGIN
    -- larder capture 1 F:bestsellers
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'order_lines', json_object('old', json_object('id', CASE typeof(OLD."id") WHEN 'blob' THEN lower(hex(OLD."id")) WHEN 'real' THEN quote(OLD."id") ELSE OLD."id" || '' END), 'new', json_object('id', CASE typeof(NEW."id") WHEN 'blob' THEN lower(hex(NEW."id")) WHEN 'real' THEN quote(NEW."id") ELSE NEW."id" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_order_lines_a5ba6579_after_delete;
CREATE TRIGGER "main".larder_order_lines_a5ba6579_after_delete AFTER DELETE ON "order_lines" BEGIN
    -- larder capture 1 F:bestsellers
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'order_lines', json_object('old', json_object('id', CASE typeof(OLD."id") WHEN 'blob' THEN lower(hex(OLD."id")) WHEN 'real' THEN quote(OLD."id") ELSE OLD."id" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_order_lines_a5ba6579_before_insert;
CREATE TRIGGER "main".larder_order_lines_a5ba6579_before_insert BEFORE INSERT ON "order_lines" BEGIN
    -- larder capture 1 F:bestsellers
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'order_lines', json_object('old', json_object('id', CASE typeof(existing."id") WHEN 'blob' THEN lower(hex(existing."id")) WHEN 'real' THEN quote(existing."id") ELSE existing."id" || '' END))
    FROM (SELECT * FROM "order_lines" AS existing WHERE existing."id" = NEW."id" COLLATE "BINARY") AS existing;
END;
DROP TRIGGER IF EXISTS "main".larder_order_lines_a5ba6579_before_update;
CREATE TRIGGER "main".larder_order_lines_a5ba6579_before_update BEFORE UPDATE ON "order_lines" BEGIN
    -- larder capture 1 F:bestsellers
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'order_lines', json_object('old', json_object('id', CASE typeof(existing."id") WHEN 'blob' THEN lower(hex(existing."id")) WHEN 'real' THEN quote(existing."id") ELSE existing."id" || '' END))
    FROM (SELECT * FROM "order_lines" AS existing WHERE existing."id" = NEW."id" COLLATE "BINARY") AS existing WHERE NOT (existing."id" IS OLD."id" COLLATE BINARY);
END;
