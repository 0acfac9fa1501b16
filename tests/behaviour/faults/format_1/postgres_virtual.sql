CREATE OR REPLACE FUNCTION "public".larder_keyed_members_613f1aeb() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $larder$
-- larder capture 1
DECLARE
    captured text;
    change text;
    outbox_id bigint;
BEGIN
    IF current_setting('larder.larder_keyed_members_613f1aeb_3b6cbb82', true) = 'whole' THEN
        RETURN NULL;
    END IF;
    captured := coalesce(current_setting('larder.captured', true), '');
    IF TG_OP = 'TRUNCATE' OR octet_length(captured) > 65536 THEN
        PERFORM set_config('larder.larder_keyed_members_613f1aeb_3b6cbb82', 'whole', true);
    ELSE
        change := json_build_object(
            'old', CASE WHEN TG_OP <> 'INSERT' THEN json_build_object('id', OLD."id"::text, 'handle', OLD."handle"::text) END,
            'new', CASE WHEN TG_OP <> 'DELETE' THEN json_build_object('id', NEW."id"::text, 'handle', NEW."handle"::text) END);
    END IF;
    INSERT INTO "public"."larder_outbox" (format, table_schema, table_name, payload)
        VALUES (1, 'public', 'keyed_members', change) RETURNING id INTO outbox_id;
    PERFORM set_config('larder.captured',
        captured || json_build_array(outbox_id, 1, 'public', 'keyed_members', change) || chr(10), true);
    RETURN NULL;
END
$larder$;
REVOKE EXECUTE ON FUNCTION "public".larder_keyed_members_613f1aeb() FROM PUBLIC;
DROP TRIGGER IF EXISTS larder_capture ON "public"."keyed_members";
CREATE TRIGGER larder_capture AFTER INSERT OR UPDATE OR DELETE ON "public"."keyed_members"
    FOR EACH ROW EXECUTE FUNCTION "public".larder_keyed_members_613f1aeb();
DROP TRIGGER IF EXISTS larder_capture_truncate ON "public"."keyed_members";
CREATE TRIGGER larder_capture_truncate AFTER TRUNCATE ON "public"."keyed_members"
    FOR EACH STATEMENT EXECUTE FUNCTION "public".larder_keyed_members_613f1aeb();
