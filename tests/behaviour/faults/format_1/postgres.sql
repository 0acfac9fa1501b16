-- Larder's own tables. Running this twice does no harm.

-- What has been committed and perhaps not yet invalidated. Rows live for a fraction of a second.
CREATE TABLE IF NOT EXISTS larder_outbox (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    format SMALLINT NOT NULL,
    table_schema TEXT,
    table_name TEXT,
    payload TEXT,
    created_at TIMESTAMPTZ NOT NULL DEFAULT now()
) WITH (
    -- Nearly every row is dead, and truncating the file would block commits.
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 10000,
    vacuum_truncate = false
);

-- Which cache this database serves.
CREATE TABLE IF NOT EXISTS larder_meta (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

INSERT INTO larder_meta (name, value) VALUES ('cache', '') ON CONFLICT DO NOTHING;

CREATE OR REPLACE FUNCTION "public".larder_products_6f48843c() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $larder$
-- larder capture 1 F:category%3A%7B%7D%3Atotal F:products%3Abestsellers
DECLARE
    captured text;
    change text;
    outbox_id bigint;
BEGIN
    IF current_setting('larder.larder_products_6f48843c_3b6cbb82', true) = 'whole' THEN
        RETURN NULL;
    END IF;
    captured := coalesce(current_setting('larder.captured', true), '');
    IF TG_OP = 'TRUNCATE' OR octet_length(captured) > 65536 THEN
        PERFORM set_config('larder.larder_products_6f48843c_3b6cbb82', 'whole', true);
    ELSE
        change := json_build_object(
            'old', CASE WHEN TG_OP <> 'INSERT' THEN json_build_object('id', OLD."id"::text, 'sku', OLD."sku"::text, 'category_id', OLD."category_id"::text) END,
            'new', CASE WHEN TG_OP <> 'DELETE' THEN json_build_object('id', NEW."id"::text, 'sku', NEW."sku"::text, 'category_id', NEW."category_id"::text) END);
    END IF;
    INSERT INTO "public"."larder_outbox" (format, table_schema, table_name, payload)
        VALUES (1, 'public', 'products', change) RETURNING id INTO outbox_id;
    PERFORM set_config('larder.captured',
        captured || json_build_array(outbox_id, 1, 'public', 'products', change) || chr(10), true);
    RETURN NULL;
END
$larder$;
DROP TRIGGER IF EXISTS larder_capture ON "public"."products";
CREATE TRIGGER larder_capture AFTER INSERT OR UPDATE OR DELETE ON "public"."products"
    FOR EACH ROW EXECUTE FUNCTION "public".larder_products_6f48843c();
DROP TRIGGER IF EXISTS larder_capture_truncate ON "public"."products";
CREATE TRIGGER larder_capture_truncate AFTER TRUNCATE ON "public"."products"
    FOR EACH STATEMENT EXECUTE FUNCTION "public".larder_products_6f48843c();
