//! Reads a table from Postgres's catalogue.

use larder_core::{KeyKind, Result};
use sqlx::postgres::types::Oid;
use sqlx::{PgConnection, Postgres};

use super::inspect::routine;
use crate::catalog::{
    Action, Catalog, CatalogColumn, DefaultLookup, ForeignKey, TableName, Unique, may_skip_row,
};
use crate::dialect::Syntax;

/// Not `to_regclass`, which fails for a schema that the user may not enter. A foreign key or a
/// trigger can lead there.
const TABLE: &str = "
SELECT c.oid, n.nspname::text, c.relname::text, c.relkind::text, c.relpersistence = 't'
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relname = $1::name AND coalesce(n.nspname = $2::name, pg_table_is_visible(c.oid))";

const PARENTS: &str = "
SELECT n.nspname::text, c.relname::text
FROM pg_inherits JOIN pg_class c ON c.oid = inhparent JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE inhrelid = $1";

/// The fifth column is whether the type may hold a float. The last two are the sequence that fills it, and
/// the labels of an enum.
const COLUMNS: &str = "
SELECT a.attname::text, base.typname::text, base.typnamespace::regnamespace::text,
       base.typnamespace = 'pg_catalog'::regnamespace AND coalesce(co.collisdeterministic, true),
       base.typname IN ('float4', 'float8') OR base.typcategory IN ('C', 'G')
           OR base.typcategory = 'A' AND (item.typname IN ('float4', 'float8') OR item.typcategory = 'G')
           OR base.typnamespace <> 'pg_catalog'::regnamespace AND base.typcategory NOT IN ('E', 'S'),
       format_type(a.atttypid, a.atttypmod), a.attgenerated::text, pg_get_expr(d.adbin, d.adrelid),
       (SELECT min(objid::int8) FROM pg_depend JOIN pg_sequence ON seqrelid = objid
        WHERE classid = 'pg_class'::regclass AND refclassid = classid
          AND refobjid = a.attrelid AND refobjsubid = a.attnum),
       (SELECT array_agg(enumlabel::text) FROM pg_enum WHERE enumtypid = a.atttypid)
FROM pg_attribute a
JOIN pg_type declared ON declared.oid = a.atttypid
JOIN pg_type base ON base.oid = coalesce(nullif(declared.typbasetype, 0), declared.oid)
LEFT JOIN pg_type item ON item.oid = base.typelem
LEFT JOIN pg_collation co ON co.oid = a.attcollation
LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attnum";

/// Other kinds of index may be on long texts, which no image should hold.
const INDEXED: &str = "
SELECT attname::text FROM pg_attribute WHERE attrelid = $1 AND attnum IN (
    SELECT indkey[0] FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am am ON am.oid = c.relam
    WHERE indrelid = $1 AND amname IN ('btree', 'hash')
    UNION SELECT unnest(conkey) FROM pg_constraint WHERE conrelid = $1 AND contype = 'f')";

const HIDDEN: &str = "
SELECT attname::text FROM pg_attribute
WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped AND NOT has_column_privilege(attrelid, attnum, 'SELECT')
  AND has_any_column_privilege(attrelid, 'SELECT')";

const COLUMN_NAMES: &str = "
SELECT attname::text FROM pg_attribute
WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped";

/// An index on expressions counts for the columns that they use.
const UNIQUES: &str = "
SELECT ARRAY(
           SELECT a.attname::text FROM pg_attribute a
           WHERE a.attrelid = i.indrelid AND (
               a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
               OR i.indexprs IS NOT NULL AND a.attnum IN (
                   SELECT refobjsubid FROM pg_depend
                   WHERE classid = 'pg_class'::regclass AND objid = i.indexrelid AND refobjid = i.indrelid))),
       pg_get_expr(i.indpred, i.indrelid)
FROM pg_index i WHERE i.indrelid = $1 AND i.indisunique AND i.indisvalid";

/// Keys that are declared on a partition, or point at one, count for the partitioned table. The last
/// column is the partition keys, if a row that they move counts as deleted: for a foreign key that
/// points at one partition, and before Postgres 15 for any.
const REFERRERS: &str = "
WITH RECURSIVE tree(oid) AS (
    SELECT $1::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
SELECT DISTINCT n.nspname::text, c.relname::text, k.confdeltype::text, k.confupdtype::text,
       ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = k.confrelid AND attnum = ANY (k.confkey)),
       ARRAY(
           SELECT DISTINCT a.attname::text
           FROM pg_partitioned_table p JOIN tree ON tree.oid = p.partrelid
           JOIN pg_attribute a ON a.attrelid = p.partrelid AND a.attnum > 0 AND NOT a.attisdropped
           WHERE (a.attnum = ANY (p.partattrs::int2[]) OR p.partexprs IS NOT NULL)
             AND k.confrelid <> $1
             AND (k.conparentid = 0 OR current_setting('server_version_num')::int < 150000))
FROM pg_constraint k
JOIN pg_class c ON c.oid = coalesce(pg_partition_root(k.conrelid), k.conrelid)
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE k.contype = 'f' AND k.confrelid IN (SELECT oid FROM tree)";

/// The table and everything below it, with their triggers. The eighth column is whether one runs before
/// each row is inserted, and the last whether it is switched off.
const TRIGGERS: &str = "
WITH RECURSIVE tree(oid) AS (
    SELECT $1::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
SELECT c.oid = $1, c.relispartition, n.nspname::text, c.relname::text, t.tgname::text, p.prosrc,
       t.tgdeferrable IS TRUE, (t.tgtype & 7 = 7) IS TRUE, l.lanname::text, p.proconfig, t.tgenabled IN ('D', 'R')
FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_trigger t ON t.tgrelid = c.oid AND (NOT t.tgisinternal OR t.tgname = 'larder_capture')
LEFT JOIN pg_proc p ON p.oid = t.tgfoid
LEFT JOIN pg_language l ON l.oid = p.prolang
ORDER BY 3, 4";

/// What else runs when the table or a part of it is written, and who may see its rows.
const BEHAVIOUR: &str = "
WITH RECURSIVE tree(oid) AS (
    SELECT $1::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
SELECT EXISTS (SELECT FROM pg_rewrite JOIN tree ON ev_class = tree.oid WHERE ev_type <> '1'),
       ARRAY(SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = $1
             UNION SELECT pg_get_expr(conbin, conrelid) FROM pg_constraint WHERE conrelid = $1 AND conbin IS NOT NULL
             UNION SELECT concat(pg_get_expr(polqual, polrelid), ' ', pg_get_expr(polwithcheck, polrelid), ' true')
                   FROM pg_policy WHERE polrelid = $1),
       CASE relkind WHEN 'v' THEN pg_get_viewdef(c.oid) END, relrowsecurity, row_security_active(c.oid),
       EXISTS (SELECT FROM pg_policy p JOIN pg_depend ON classid = 'pg_policy'::regclass AND objid = p.oid
               WHERE polrelid = $1 AND refobjid <> $1 AND refclassid IN ('pg_class'::regclass, 'pg_proc'::regclass)),
       EXISTS (SELECT FROM pg_foreign_table JOIN tree ON ftrelid = tree.oid),
       ARRAY(SELECT pg_get_expr(polqual, polrelid) FROM pg_policy
             WHERE polrelid = $1 AND polcmd IN ('r', '*') AND polqual IS NOT NULL ORDER BY oid)
FROM pg_class c WHERE c.oid = $1";

const BOUND_TABLES: &str = "
SELECT DISTINCT n.nspname::text, c.relname::text
FROM (SELECT tableoid, oid FROM pg_policy WHERE polrelid = $1
      UNION ALL SELECT tableoid, oid FROM pg_rewrite WHERE ev_class = $1) AS part (catalogue, id)
JOIN pg_depend ON classid = catalogue AND objid = id AND refclassid = 'pg_class'::regclass
JOIN pg_class c ON c.oid = refobjid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE deptype = 'n'";

type BehaviourRow = (bool, Vec<String>, Option<String>, bool, bool, bool, bool, Vec<String>);
type ForeignKeyRow = (String, String, String, String, Vec<String>, Vec<String>);
type TriggerRow = (
    bool,
    bool,
    String,
    String,
    Option<String>,
    Option<String>,
    bool,
    bool,
    Option<String>,
    Option<Vec<String>>,
    Option<bool>,
);
type ColumnRow = (
    String,
    String,
    String,
    bool,
    bool,
    String,
    String,
    Option<String>,
    Option<i64>,
    Option<Vec<String>>,
);

pub(super) async fn describe(
    connection: &mut PgConnection,
    table: &TableName,
) -> Result<Option<Catalog>> {
    let found: Option<(Oid, String, String, String, bool)> = sqlx::query_as(TABLE)
        .bind(&table.name)
        .bind(&table.schema)
        .fetch_optional(&mut *connection)
        .await?;
    let Some((oid, schema, name, kind, is_temporary)) = found else { return Ok(None) };
    let mut catalog = Catalog::new(schema, name, Postgres::FOLDS_CASE);
    (catalog.is_view, catalog.is_materialized) = (kind != "r" && kind != "p", kind == "m");

    let parents: Vec<(String, String)> =
        sqlx::query_as(PARENTS).bind(oid).fetch_all(&mut *connection).await?;
    catalog.parents.extend(parents.iter().map(|(schema, name)| TableName::new(Some(schema), name)));

    let columns: Vec<ColumnRow> =
        sqlx::query_as(COLUMNS).bind(oid).fetch_all(&mut *connection).await?;
    catalog.columns.extend(columns.into_iter().enumerate().map(column));

    let hidden: Vec<String> =
        sqlx::query_scalar(HIDDEN).bind(oid).fetch_all(&mut *connection).await?;
    catalog.columns.iter_mut().for_each(|column| column.is_hidden = hidden.contains(&column.name));
    catalog.indexed = sqlx::query_scalar(INDEXED).bind(oid).fetch_all(&mut *connection).await?;

    let uniques: Vec<(Vec<String>, Option<String>)> =
        sqlx::query_as(UNIQUES).bind(oid).fetch_all(&mut *connection).await?;
    catalog
        .uniques
        .extend(uniques.into_iter().map(|(columns, predicate)| Unique { columns, predicate }));

    let foreign_keys: Vec<ForeignKeyRow> =
        sqlx::query_as(REFERRERS).bind(oid).fetch_all(&mut *connection).await?;
    for (schema, name, on_delete, on_update, referenced, moved_by) in foreign_keys {
        let table = TableName::new(Some(&schema), &name);
        if !moved_by.is_empty() {
            catalog.foreign_keys.push(ForeignKey {
                table: table.clone(),
                referenced: moved_by,
                on_delete: action(&on_delete),
                on_update: Action::AsDelete,
            });
        }
        catalog.foreign_keys.push(ForeignKey {
            table,
            referenced,
            on_delete: action(&on_delete),
            on_update: action(&on_update),
        });
    }

    for row in sqlx::query_as(TRIGGERS).bind(oid).fetch_all(&mut *connection).await? {
        add_trigger(&mut catalog, row);
    }
    let has_foreign_part;
    (
        catalog.has_rules,
        catalog.expressions,
        catalog.view_definition,
        catalog.has_row_security,
        catalog.row_security_applies,
        catalog.policies_read_tables,
        has_foreign_part,
        catalog.policies,
    ) = sqlx::query_as::<_, BehaviourRow>(BEHAVIOUR).bind(oid).fetch_one(&mut *connection).await?;
    if catalog.view_definition.is_some() || !catalog.policies.is_empty() {
        let bound: Vec<(String, String)> =
            sqlx::query_as(BOUND_TABLES).bind(oid).fetch_all(connection).await?;
        catalog
            .bound_tables
            .extend(bound.iter().map(|(schema, name)| TableName::new(Some(schema), name)));
    }
    let is_system = catalog.schema.starts_with("pg_") || catalog.schema == "information_schema";
    catalog.written_elsewhere = is_temporary
        .then_some("a temporary table")
        .or(is_system.then_some("a system table"))
        .or(has_foreign_part.then_some("a foreign table or the parent of one"));
    Ok(Some(catalog))
}

fn add_trigger(catalog: &mut Catalog, row: TriggerRow) {
    let (
        is_root,
        is_partition,
        schema,
        name,
        trigger,
        source,
        is_deferrable,
        on_insert,
        language,
        settings,
        is_off,
    ) = row;
    let (table, source) = (TableName::new(Some(&schema), &name), source.unwrap_or_default());
    match (trigger, is_off == Some(true)) {
        (Some(trigger), true) => catalog.has_disabled_capture |= trigger.starts_with("larder_"),
        (Some(trigger), false) if trigger.starts_with("larder_") => {
            let on = trigger_on(&trigger, &table.quoted::<Postgres>());
            catalog.capture_source.extend([on].into_iter().chain(is_root.then_some(source)));
        }
        (Some(trigger), false) => {
            catalog.diverts_inserts |= on_insert && may_skip_row(&source);
            catalog.has_deferred_triggers |= is_deferrable;
            // Each partition has a copy.
            if !catalog
                .triggers
                .iter()
                .any(|known| is_partition && known.name == trigger && known.body == source)
            {
                catalog.triggers.push(routine(
                    trigger,
                    source,
                    &language.unwrap_or_default(),
                    settings,
                ));
            }
        }
        (None, _) => {}
    }
    // The rows of one table come together.
    if !is_root && catalog.children.last().is_none_or(|(known, _)| *known != table) {
        catalog.children.push((table, is_partition));
    }
}

pub(super) async fn column_names(
    connection: &mut PgConnection,
    catalog: &Catalog,
) -> Result<Vec<String>> {
    let table = catalog.table_name().quoted::<Postgres>();
    Ok(sqlx::query_scalar(COLUMN_NAMES).bind(table).fetch_all(connection).await?)
}

fn column((position, row): (usize, ColumnRow)) -> CatalogColumn {
    let (
        name,
        type_name,
        type_schema,
        is_plain,
        may_round,
        declared_type,
        generated,
        default,
        sequence,
        labels,
    ) = row;
    let kind = if is_plain { kind_of(&type_name) } else { KeyKind::Opaque };
    // sqlx binds a string as `text`, whose equality would win over theirs and skip their index.
    let cast = match type_name.as_str() {
        "citext" | "bpchar" => format!("::{type_schema}.{type_name}"),
        _ => String::new(),
    };
    let default_lookup = match (&default, sequence) {
        _ if !generated.is_empty() => None,
        // An identity. A default may name another sequence than the one that the column owns.
        (None, Some(sequence)) => {
            Some(DefaultLookup { insert: None, select: format!("currval({sequence}::oid)") })
        }
        (Some(default), _) => {
            let setting = format!("'larder.inserted_{position}'");
            let remember = format!("set_config({setting}, ({default})::text, true)");
            Some(DefaultLookup {
                insert: Some(format!("CAST({remember} AS {declared_type})")),
                select: format!("CAST(current_setting({setting}) AS {declared_type})"),
            })
        }
        (None, _) => None,
    };
    let virtual_expression = default.filter(|_| generated == "v");
    let column = CatalogColumn::new(name, type_name, kind);
    let labels = labels.map(|all| all.into_iter().map(|label| (label.clone(), label)).collect());
    CatalogColumn {
        cast,
        declared_type,
        labels,
        may_round,
        virtual_expression,
        default_lookup,
        ..column
    }
}

fn kind_of(type_name: &str) -> KeyKind {
    match type_name {
        "int2" | "int4" | "int8" | "bool" => KeyKind::Integer,
        "text" | "varchar" => KeyKind::Text,
        "uuid" | "bytea" => KeyKind::Bytes,
        _ => KeyKind::Opaque,
    }
}

fn action(code: &str) -> Action {
    match code {
        "a" | "r" => Action::Nothing,
        "c" => Action::Cascade,
        _ => Action::Overwrite,
    }
}

/// How [`Catalog::capture_source`] lists an enabled trigger of Larder's.
pub(crate) fn trigger_on(trigger: &str, table: &str) -> String {
    format!("{trigger} ON {table};")
}
