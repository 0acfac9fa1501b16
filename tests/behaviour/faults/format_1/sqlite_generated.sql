DROP TRIGGER IF EXISTS "main".larder_keyed_users_6389f8d1_after_insert;
CREATE TRIGGER "main".larder_keyed_users_6389f8d1_after_insert AFTER INSERT ON "keyed_users" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'keyed_users', json_object('new', json_object('id', CASE typeof(NEW."id") WHEN 'blob' THEN lower(hex(NEW."id")) WHEN 'real' THEN quote(NEW."id") ELSE NEW."id" || '' END, 'handle', CASE typeof(NEW."handle") WHEN 'blob' THEN lower(hex(NEW."handle")) WHEN 'real' THEN quote(NEW."handle") ELSE NEW."handle" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_keyed_users_6389f8d1_after_update;
CREATE TRIGGER "main".larder_keyed_users_6389f8d1_after_update AFTER UPDATE ON "keyed_users" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'keyed_users', json_object('old', json_object('id', CASE typeof(OLD."id") WHEN 'blob' THEN lower(hex(OLD."id")) WHEN 'real' THEN quote(OLD."id") ELSE OLD."id" || '' END, 'handle', CASE typeof(OLD."handle") WHEN 'blob' THEN lower(hex(OLD."handle")) WHEN 'real' THEN quote(OLD."handle") ELSE OLD."handle" || '' END), 'new', json_object('id', CASE typeof(NEW."id") WHEN 'blob' THEN lower(hex(NEW."id")) WHEN 'real' THEN quote(NEW."id") ELSE NEW."id" || '' END, 'handle', CASE typeof(NEW."handle") WHEN 'blob' THEN lower(hex(NEW."handle")) WHEN 'real' THEN quote(NEW."handle") ELSE NEW."handle" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_keyed_users_6389f8d1_after_delete;
CREATE TRIGGER "main".larder_keyed_users_6389f8d1_after_delete AFTER DELETE ON "keyed_users" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'keyed_users', json_object('old', json_object('id', CASE typeof(OLD."id") WHEN 'blob' THEN lower(hex(OLD."id")) WHEN 'real' THEN quote(OLD."id") ELSE OLD."id" || '' END, 'handle', CASE typeof(OLD."handle") WHEN 'blob' THEN lower(hex(OLD."handle")) WHEN 'real' THEN quote(OLD."handle") ELSE OLD."handle" || '' END));
END;
DROP TRIGGER IF EXISTS "main".larder_keyed_users_6389f8d1_before_insert;
CREATE TRIGGER "main".larder_keyed_users_6389f8d1_before_insert BEFORE INSERT ON "keyed_users" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'keyed_users', json_object('old', json_object('id', CASE typeof(existing."id") WHEN 'blob' THEN lower(hex(existing."id")) WHEN 'real' THEN quote(existing."id") ELSE existing."id" || '' END, 'handle', CASE typeof(existing."handle") WHEN 'blob' THEN lower(hex(existing."handle")) WHEN 'real' THEN quote(existing."handle") ELSE existing."handle" || '' END))
    FROM (SELECT * FROM "keyed_users" AS existing WHERE existing."id" = NEW."id" COLLATE "BINARY" UNION ALL SELECT * FROM "keyed_users" AS existing WHERE existing."handle" = NEW."handle" COLLATE "BINARY") AS existing;
END;
DROP TRIGGER IF EXISTS "main".larder_keyed_users_6389f8d1_before_update;
CREATE TRIGGER "main".larder_keyed_users_6389f8d1_before_update BEFORE UPDATE ON "keyed_users" BEGIN
    -- larder capture 1
    INSERT INTO larder_outbox (format, table_schema, table_name, payload)
    SELECT 1, 'main', 'keyed_users', json_object('old', json_object('id', CASE typeof(existing."id") WHEN 'blob' THEN lower(hex(existing."id")) WHEN 'real' THEN quote(existing."id") ELSE existing."id" || '' END, 'handle', CASE typeof(existing."handle") WHEN 'blob' THEN lower(hex(existing."handle")) WHEN 'real' THEN quote(existing."handle") ELSE existing."handle" || '' END))
    FROM (SELECT * FROM "keyed_users" AS existing WHERE existing."id" = NEW."id" COLLATE "BINARY" UNION ALL SELECT * FROM "keyed_users" AS existing WHERE existing."handle" = NEW."handle" COLLATE "BINARY") AS existing WHERE NOT (existing."id" IS OLD."id" COLLATE BINARY AND existing."handle" IS OLD."handle" COLLATE BINARY);
END;
