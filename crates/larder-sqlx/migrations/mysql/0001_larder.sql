-- Larder's own tables. Running this twice does no harm.

-- What has been committed and perhaps not yet invalidated. Rows live for a fraction of a second.
CREATE TABLE IF NOT EXISTS larder_outbox (
    id BIGINT AUTO_INCREMENT PRIMARY KEY,
    format SMALLINT NOT NULL,
    table_schema VARCHAR(64),
    table_name VARCHAR(64),
    payload LONGTEXT,
    created_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

-- How far each write-behind buffer has been applied. One row for each such column.
CREATE TABLE IF NOT EXISTS larder_flushes (
    buffer VARCHAR(191) PRIMARY KEY,
    format BIGINT NOT NULL,
    applied LONGTEXT NOT NULL
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

-- Write-behind columns that were set without Redis, which may hold an older value. Flushes prune it.
CREATE TABLE IF NOT EXISTS larder_direct_writes (
    buffer VARCHAR(191) NOT NULL,
    row_key CHAR(32) NOT NULL,
    written_at BIGINT NOT NULL,
    PRIMARY KEY (buffer, row_key),
    UNIQUE (buffer, written_at, row_key)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

-- Which cache this database serves.
CREATE TABLE IF NOT EXISTS larder_meta (
    name VARCHAR(191) PRIMARY KEY,
    value TEXT NOT NULL
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

INSERT IGNORE INTO larder_meta (name, value) VALUES ('cache', '');
