-- Printed by `shop --print-capture`.

CREATE OR REPLACE FUNCTION "public".larder_categories_50c99ea1() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $larder$
-- larder capture 1
DECLARE
    captured text;
    change text;
    outbox_id bigint;
BEGIN
    IF current_setting('larder.larder_categories_50c99ea1_3b6cbb82', true) = 'whole' THEN
        RETURN NULL;
    END IF;
    captured := coalesce(current_setting('larder.captured', true), '');
    IF TG_OP = 'TRUNCATE' OR octet_length(captured) > 65536 THEN
        PERFORM set_config('larder.larder_categories_50c99ea1_3b6cbb82', 'whole', true);
    ELSE
        change := json_build_object(
            'old', CASE WHEN TG_OP <> 'INSERT' THEN json_build_object('id', OLD."id"::text) END,
            'new', CASE WHEN TG_OP <> 'DELETE' THEN json_build_object('id', NEW."id"::text) END);
    END IF;
    INSERT INTO "public"."larder_outbox" (format, table_schema, table_name, payload)
        VALUES (1, 'public', 'categories', change) RETURNING id INTO outbox_id;
    PERFORM set_config('larder.captured',
        captured || json_build_array(outbox_id, 1, 'public', 'categories', change) || chr(10), true);
    RETURN NULL;
END
$larder$;
REVOKE EXECUTE ON FUNCTION "public".larder_categories_50c99ea1() FROM PUBLIC;
DROP TRIGGER IF EXISTS larder_capture ON "public"."categories";
CREATE TRIGGER larder_capture AFTER INSERT OR UPDATE OR DELETE ON "public"."categories"
    FOR EACH ROW EXECUTE FUNCTION "public".larder_categories_50c99ea1();
DROP TRIGGER IF EXISTS larder_capture_truncate ON "public"."categories";
CREATE TRIGGER larder_capture_truncate AFTER TRUNCATE ON "public"."categories"
    FOR EACH STATEMENT EXECUTE FUNCTION "public".larder_categories_50c99ea1();

CREATE OR REPLACE FUNCTION "public".larder_products_6f48843c() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $larder$
-- larder capture 1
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
REVOKE EXECUTE ON FUNCTION "public".larder_products_6f48843c() FROM PUBLIC;
DROP TRIGGER IF EXISTS larder_capture ON "public"."products";
CREATE TRIGGER larder_capture AFTER INSERT OR UPDATE OR DELETE ON "public"."products"
    FOR EACH ROW EXECUTE FUNCTION "public".larder_products_6f48843c();
DROP TRIGGER IF EXISTS larder_capture_truncate ON "public"."products";
CREATE TRIGGER larder_capture_truncate AFTER TRUNCATE ON "public"."products"
    FOR EACH STATEMENT EXECUTE FUNCTION "public".larder_products_6f48843c();

CREATE OR REPLACE FUNCTION "public".larder_reviews_ecb0d660() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $larder$
-- larder capture 1
DECLARE
    captured text;
    change text;
    outbox_id bigint;
BEGIN
    IF current_setting('larder.larder_reviews_ecb0d660_3b6cbb82', true) = 'whole' THEN
        RETURN NULL;
    END IF;
    captured := coalesce(current_setting('larder.captured', true), '');
    IF TG_OP = 'TRUNCATE' OR octet_length(captured) > 65536 THEN
        PERFORM set_config('larder.larder_reviews_ecb0d660_3b6cbb82', 'whole', true);
    ELSE
        change := json_build_object(
            'old', CASE WHEN TG_OP <> 'INSERT' THEN json_build_object('id', OLD."id"::text, 'product_id', OLD."product_id"::text) END,
            'new', CASE WHEN TG_OP <> 'DELETE' THEN json_build_object('id', NEW."id"::text, 'product_id', NEW."product_id"::text) END);
    END IF;
    INSERT INTO "public"."larder_outbox" (format, table_schema, table_name, payload)
        VALUES (1, 'public', 'reviews', change) RETURNING id INTO outbox_id;
    PERFORM set_config('larder.captured',
        captured || json_build_array(outbox_id, 1, 'public', 'reviews', change) || chr(10), true);
    RETURN NULL;
END
$larder$;
REVOKE EXECUTE ON FUNCTION "public".larder_reviews_ecb0d660() FROM PUBLIC;
DROP TRIGGER IF EXISTS larder_capture ON "public"."reviews";
CREATE TRIGGER larder_capture AFTER INSERT OR UPDATE OR DELETE ON "public"."reviews"
    FOR EACH ROW EXECUTE FUNCTION "public".larder_reviews_ecb0d660();
DROP TRIGGER IF EXISTS larder_capture_truncate ON "public"."reviews";
CREATE TRIGGER larder_capture_truncate AFTER TRUNCATE ON "public"."reviews"
    FOR EACH STATEMENT EXECUTE FUNCTION "public".larder_reviews_ecb0d660();

CREATE OR REPLACE FUNCTION "public".larder_orders_fa4974fb() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $larder$
-- larder capture 1
DECLARE
    captured text;
    change text;
    outbox_id bigint;
BEGIN
    IF current_setting('larder.larder_orders_fa4974fb_3b6cbb82', true) = 'whole' THEN
        RETURN NULL;
    END IF;
    captured := coalesce(current_setting('larder.captured', true), '');
    IF TG_OP = 'TRUNCATE' OR octet_length(captured) > 65536 THEN
        PERFORM set_config('larder.larder_orders_fa4974fb_3b6cbb82', 'whole', true);
    ELSE
        change := json_build_object(
            'old', CASE WHEN TG_OP <> 'INSERT' THEN json_build_object('id', OLD."id"::text) END,
            'new', CASE WHEN TG_OP <> 'DELETE' THEN json_build_object('id', NEW."id"::text) END);
    END IF;
    INSERT INTO "public"."larder_outbox" (format, table_schema, table_name, payload)
        VALUES (1, 'public', 'orders', change) RETURNING id INTO outbox_id;
    PERFORM set_config('larder.captured',
        captured || json_build_array(outbox_id, 1, 'public', 'orders', change) || chr(10), true);
    RETURN NULL;
END
$larder$;
REVOKE EXECUTE ON FUNCTION "public".larder_orders_fa4974fb() FROM PUBLIC;
DROP TRIGGER IF EXISTS larder_capture ON "public"."orders";
CREATE TRIGGER larder_capture AFTER INSERT OR UPDATE OR DELETE ON "public"."orders"
    FOR EACH ROW EXECUTE FUNCTION "public".larder_orders_fa4974fb();
DROP TRIGGER IF EXISTS larder_capture_truncate ON "public"."orders";
CREATE TRIGGER larder_capture_truncate AFTER TRUNCATE ON "public"."orders"
    FOR EACH STATEMENT EXECUTE FUNCTION "public".larder_orders_fa4974fb();

CREATE OR REPLACE FUNCTION "public".larder_order_lines_a5ba6579() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $larder$
-- larder capture 1 F:bestsellers
DECLARE
    captured text;
    change text;
    outbox_id bigint;
BEGIN
    IF current_setting('larder.larder_order_lines_a5ba6579_3b6cbb82', true) = 'whole' THEN
        RETURN NULL;
    END IF;
    captured := coalesce(current_setting('larder.captured', true), '');
    IF TG_OP = 'TRUNCATE' OR octet_length(captured) > 65536 THEN
        PERFORM set_config('larder.larder_order_lines_a5ba6579_3b6cbb82', 'whole', true);
    ELSE
        change := json_build_object(
            'old', CASE WHEN TG_OP <> 'INSERT' THEN json_build_object('id', OLD."id"::text) END,
            'new', CASE WHEN TG_OP <> 'DELETE' THEN json_build_object('id', NEW."id"::text) END);
    END IF;
    INSERT INTO "public"."larder_outbox" (format, table_schema, table_name, payload)
        VALUES (1, 'public', 'order_lines', change) RETURNING id INTO outbox_id;
    PERFORM set_config('larder.captured',
        captured || json_build_array(outbox_id, 1, 'public', 'order_lines', change) || chr(10), true);
    RETURN NULL;
END
$larder$;
REVOKE EXECUTE ON FUNCTION "public".larder_order_lines_a5ba6579() FROM PUBLIC;
DROP TRIGGER IF EXISTS larder_capture ON "public"."order_lines";
CREATE TRIGGER larder_capture AFTER INSERT OR UPDATE OR DELETE ON "public"."order_lines"
    FOR EACH ROW EXECUTE FUNCTION "public".larder_order_lines_a5ba6579();
DROP TRIGGER IF EXISTS larder_capture_truncate ON "public"."order_lines";
CREATE TRIGGER larder_capture_truncate AFTER TRUNCATE ON "public"."order_lines"
    FOR EACH STATEMENT EXECUTE FUNCTION "public".larder_order_lines_a5ba6579();
