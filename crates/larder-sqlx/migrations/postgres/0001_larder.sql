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

-- Compressing the guards of a bulk write takes longer than storing them. An outbox that is in use is
-- left alone, since this would wait for its writers.
DO $$ BEGIN
    IF (SELECT age(xmin) = 0 FROM pg_class WHERE oid = 'larder_outbox'::regclass) THEN
        ALTER TABLE larder_outbox ALTER payload SET STORAGE EXTERNAL;
    END IF;
END $$;

-- How far each write-behind buffer has been applied. One row for each such column.
CREATE TABLE IF NOT EXISTS larder_flushes (
    buffer TEXT PRIMARY KEY,
    format BIGINT NOT NULL,
    applied TEXT NOT NULL
);

-- Write-behind columns that were set without Redis, which may hold an older value. Flushes prune it.
CREATE TABLE IF NOT EXISTS larder_direct_writes (
    buffer TEXT NOT NULL,
    row_key TEXT NOT NULL,
    written_at BIGINT NOT NULL,
    PRIMARY KEY (buffer, row_key),
    UNIQUE (buffer, written_at, row_key)
);

-- Which cache this database serves.
CREATE TABLE IF NOT EXISTS larder_meta (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

INSERT INTO larder_meta (name, value) VALUES ('cache', '') ON CONFLICT DO NOTHING;
