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

-- Which cache this database serves.
CREATE TABLE IF NOT EXISTS larder_meta (
    name VARCHAR(191) PRIMARY KEY,
    value TEXT NOT NULL
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

INSERT IGNORE INTO larder_meta (name, value) VALUES ('cache', '');
