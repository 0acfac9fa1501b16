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
