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

CREATE TRIGGER IF NOT EXISTS larder_products_6f48843c_insert_c67d5d85 AFTER INSERT ON `products` FOR EACH ROW BEGIN
    DO 'larder capture 1 F:category%3A%7B%7D%3Atotal F:products%3Abestsellers';
    SET @larder_products_6f48843c_rows = IF(@larder_products_6f48843c_of <=> CONCAT(DATABASE(), NOW(6)) AND MICROSECOND(NOW(6)) > 0, @larder_products_6f48843c_rows + 1, 0);
    SET @larder_products_6f48843c_of = CONCAT(DATABASE(), NOW(6));
    IF @larder_products_6f48843c_rows <= 1000 THEN
        INSERT INTO `larder_outbox` (format, table_schema, table_name, payload)
        VALUES (1, DATABASE(), 'products', IF(@larder_products_6f48843c_rows < 1000, JSON_OBJECT('new', JSON_OBJECT('id', CONVERT(NEW.`id` + 0 USING utf8mb4), 'sku', CONVERT(NEW.`sku` USING utf8mb4), 'category_id', CONVERT(NEW.`category_id` + 0 USING utf8mb4))), NULL));
        IF LENGTH(@larder_captured) <= 32768 THEN
            SET @larder_captured = CONCAT(@larder_captured, LAST_INSERT_ID(), ' ');
        ELSEIF LOCATE(CONCAT(' ', HEX(DATABASE()), '.70726f6475637473 '), @larder_captured) = 0 THEN
            SET @larder_captured = CONCAT(@larder_captured, CONCAT(' ', HEX(DATABASE()), '.70726f6475637473 '));
        END IF;
    END IF;
END;
CREATE TRIGGER IF NOT EXISTS larder_products_6f48843c_update_39602282 AFTER UPDATE ON `products` FOR EACH ROW BEGIN
    DO 'larder capture 1 F:category%3A%7B%7D%3Atotal F:products%3Abestsellers';
    SET @larder_products_6f48843c_rows = IF(@larder_products_6f48843c_of <=> CONCAT(DATABASE(), NOW(6)) AND MICROSECOND(NOW(6)) > 0, @larder_products_6f48843c_rows + 1, 0);
    SET @larder_products_6f48843c_of = CONCAT(DATABASE(), NOW(6));
    IF @larder_products_6f48843c_rows <= 1000 THEN
        INSERT INTO `larder_outbox` (format, table_schema, table_name, payload)
        VALUES (1, DATABASE(), 'products', IF(@larder_products_6f48843c_rows < 1000, JSON_OBJECT('old', JSON_OBJECT('id', CONVERT(OLD.`id` + 0 USING utf8mb4), 'sku', CONVERT(OLD.`sku` USING utf8mb4), 'category_id', CONVERT(OLD.`category_id` + 0 USING utf8mb4)), 'new', JSON_OBJECT('id', CONVERT(NEW.`id` + 0 USING utf8mb4), 'sku', CONVERT(NEW.`sku` USING utf8mb4), 'category_id', CONVERT(NEW.`category_id` + 0 USING utf8mb4))), NULL));
        IF LENGTH(@larder_captured) <= 32768 THEN
            SET @larder_captured = CONCAT(@larder_captured, LAST_INSERT_ID(), ' ');
        ELSEIF LOCATE(CONCAT(' ', HEX(DATABASE()), '.70726f6475637473 '), @larder_captured) = 0 THEN
            SET @larder_captured = CONCAT(@larder_captured, CONCAT(' ', HEX(DATABASE()), '.70726f6475637473 '));
        END IF;
    END IF;
END;
CREATE TRIGGER IF NOT EXISTS larder_products_6f48843c_delete_441a65ae AFTER DELETE ON `products` FOR EACH ROW BEGIN
    DO 'larder capture 1 F:category%3A%7B%7D%3Atotal F:products%3Abestsellers';
    SET @larder_products_6f48843c_rows = IF(@larder_products_6f48843c_of <=> CONCAT(DATABASE(), NOW(6)) AND MICROSECOND(NOW(6)) > 0, @larder_products_6f48843c_rows + 1, 0);
    SET @larder_products_6f48843c_of = CONCAT(DATABASE(), NOW(6));
    IF @larder_products_6f48843c_rows <= 1000 THEN
        INSERT INTO `larder_outbox` (format, table_schema, table_name, payload)
        VALUES (1, DATABASE(), 'products', IF(@larder_products_6f48843c_rows < 1000, JSON_OBJECT('old', JSON_OBJECT('id', CONVERT(OLD.`id` + 0 USING utf8mb4), 'sku', CONVERT(OLD.`sku` USING utf8mb4), 'category_id', CONVERT(OLD.`category_id` + 0 USING utf8mb4))), NULL));
        IF LENGTH(@larder_captured) <= 32768 THEN
            SET @larder_captured = CONCAT(@larder_captured, LAST_INSERT_ID(), ' ');
        ELSEIF LOCATE(CONCAT(' ', HEX(DATABASE()), '.70726f6475637473 '), @larder_captured) = 0 THEN
            SET @larder_captured = CONCAT(@larder_captured, CONCAT(' ', HEX(DATABASE()), '.70726f6475637473 '));
        END IF;
    END IF;
END;
