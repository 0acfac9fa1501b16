-- Larder's own tables. Running this twice does no harm.

-- What has been committed and perhaps not yet invalidated. Rows live for a fraction of a second.
CREATE TABLE IF NOT EXISTS larder_outbox (
    -- Rows are removed by id, so an id must never be used again.
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    format INTEGER NOT NULL,
    table_schema TEXT,
    table_name TEXT,
    payload TEXT,
    created_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
);

-- Which cache this database serves.
CREATE TABLE IF NOT EXISTS larder_meta (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

INSERT OR IGNORE INTO larder_meta (name, value) VALUES ('cache', '');

DROP TRIGGER IF EXISTS "main".larder_products_6f48843c_after_insert;
CREATE TRIGGER "main".larder_products_6f48843c_after_insert AFTER INSERT ON "products" BEGIN
    -- larder capture 1 F:category%3A%7B%7D%3Atotal F:products%3Abestsellers
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'products', json_object('new', json_object('id', CASE typeof(NEW."id") WHEN 'blob' THEN lower(hex(NEW."id")) WHEN 'real' THEN quote(NEW."id") ELSE NEW."id" || '' END, 'sku', CASE typeof(NEW."sku") WHEN 'blob' THEN lower(hex(NEW."sku")) WHEN 'real' THEN quote(NEW."sku") ELSE NEW."sku" || '' END, 'category_id', CASE typeof(NEW."category_id") WHEN 'blob' THEN lower(hex(NEW."category_id")) WHEN 'real' THEN quote(NEW."category_id") ELSE NEW."category_id" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_products_6f48843c_after_update;
CREATE TRIGGER "main".larder_products_6f48843c_after_update AFTER UPDATE ON "products" BEGIN
    -- larder capture 1 F:category%3A%7B%7D%3Atotal F:products%3Abestsellers
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'products', json_object('old', json_object('id', CASE typeof(OLD."id") WHEN 'blob' THEN lower(hex(OLD."id")) WHEN 'real' THEN quote(OLD."id") ELSE OLD."id" || '' END, 'sku', CASE typeof(OLD."sku") WHEN 'blob' THEN lower(hex(OLD."sku")) WHEN 'real' THEN quote(OLD."sku") ELSE OLD."sku" || '' END, 'category_id', CASE typeof(OLD."category_id") WHEN 'blob' THEN lower(hex(OLD."category_id")) WHEN 'real' THEN quote(OLD."category_id") ELSE OLD."category_id" || '' END), 'new', json_object('id', CASE typeof(NEW."id") WHEN 'blob' THEN lower(hex(NEW."id")) WHEN 'real' THEN quote(NEW."id") ELSE NEW."id" || '' END, 'sku', CASE typeof(NEW."sku") WHEN 'blob' THEN lower(hex(NEW."sku")) WHEN 'real' THEN quote(NEW."sku") ELSE NEW."sku" || '' END, 'category_id', CASE typeof(NEW."category_id") WHEN 'blob' THEN lower(hex(NEW."category_id")) WHEN 'real' THEN quote(NEW."category_id") ELSE NEW."category_id" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_products_6f48843c_after_delete;
CREATE TRIGGER "main".larder_products_6f48843c_after_delete AFTER DELETE ON "products" BEGIN
    -- larder capture 1 F:category%3A%7B%7D%3Atotal F:products%3Abestsellers
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'products', json_object('old', json_object('id', CASE typeof(OLD."id") WHEN 'blob' THEN lower(hex(OLD."id")) WHEN 'real' THEN quote(OLD."id") ELSE OLD."id" || '' END, 'sku', CASE typeof(OLD."sku") WHEN 'blob' THEN lower(hex(OLD."sku")) WHEN 'real' THEN quote(OLD."sku") ELSE OLD."sku" || '' END, 'category_id', CASE typeof(OLD."category_id") WHEN 'blob' THEN lower(hex(OLD."category_id")) WHEN 'real' THEN quote(OLD."category_id") ELSE OLD."category_id" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_products_6f48843c_before_insert;
CREATE TRIGGER "main".larder_products_6f48843c_before_insert BEFORE INSERT ON "products" BEGIN
    -- larder capture 1 F:category%3A%7B%7D%3Atotal F:products%3Abestsellers
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'products', json_object('old', json_object('id', CASE typeof(existing."id") WHEN 'blob' THEN lower(hex(existing."id")) WHEN 'real' THEN quote(existing."id") ELSE existing."id" || '' END, 'sku', CASE typeof(existing."sku") WHEN 'blob' THEN lower(hex(existing."sku")) WHEN 'real' THEN quote(existing."sku") ELSE existing."sku" || '' END, 'category_id', CASE typeof(existing."category_id") WHEN 'blob' THEN lower(hex(existing."category_id")) WHEN 'real' THEN quote(existing."category_id") ELSE existing."category_id" || '' END))
    FROM (SELECT * FROM "products" AS existing WHERE existing."sku" = NEW."sku" COLLATE "BINARY" UNION ALL SELECT * FROM "products" AS existing WHERE existing."id" = NEW."id" COLLATE "BINARY") AS existing;
END;
DROP TRIGGER IF EXISTS "main".larder_products_6f48843c_before_update;
CREATE TRIGGER "main".larder_products_6f48843c_before_update BEFORE UPDATE ON "products" BEGIN
    -- larder capture 1 F:category%3A%7B%7D%3Atotal F:products%3Abestsellers
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'products', json_object('old', json_object('id', CASE typeof(existing."id") WHEN 'blob' THEN lower(hex(existing."id")) WHEN 'real' THEN quote(existing."id") ELSE existing."id" || '' END, 'sku', CASE typeof(existing."sku") WHEN 'blob' THEN lower(hex(existing."sku")) WHEN 'real' THEN quote(existing."sku") ELSE existing."sku" || '' END, 'category_id', CASE typeof(existing."category_id") WHEN 'blob' THEN lower(hex(existing."category_id")) WHEN 'real' THEN quote(existing."category_id") ELSE existing."category_id" || '' END))
    FROM (SELECT * FROM "products" AS existing WHERE existing."sku" = NEW."sku" COLLATE "BINARY" UNION ALL SELECT * FROM "products" AS existing WHERE existing."id" = NEW."id" COLLATE "BINARY") AS existing WHERE NOT (existing."sku" IS OLD."sku" COLLATE BINARY AND existing."id" IS OLD."id" COLLATE BINARY);
END;
