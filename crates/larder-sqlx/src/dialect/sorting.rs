//! The values that a page ends at, as text for its cursor.
//!
//! The database spells them and reads them back. A field's type may round a value or reformat it, and
//! the next page would then repeat rows or skip some.

use larder_core::Result;

use super::{Driver, Sql};
use crate::catalog::CatalogColumn;

/// How one database sorts.
pub trait Sorting: Driver {
    /// Whether NULL comes before every value in ascending order.
    const NULLS_FIRST: bool;

    /// Begins a SELECT that sorts by all of each value that a cursor may hold.
    const SELECT_SORTED: &'static str = "SELECT";

    /// SQL for a column's value as text, or NULL.
    fn sort_text(value: &str, column: &CatalogColumn) -> String;

    /// Appends what compares with the column as that value sorts. Fails to encode any other text.
    fn push_sort_value(sql: &mut Sql<Self>, text: &str, column: &CatalogColumn) -> Result<()>;
}

#[cfg(feature = "postgres")]
impl Sorting for sqlx::Postgres {
    const NULLS_FIRST: bool = false;

    fn sort_text(value: &str, _: &CatalogColumn) -> String {
        format!("{value}::text")
    }

    fn push_sort_value(sql: &mut Sql<Self>, text: &str, column: &CatalogColumn) -> Result<()> {
        sql.push("CAST(").bind_text(text)?.push(&format!(" AS {})", column.declared_type));
        Ok(())
    }
}

#[cfg(feature = "mysql")]
impl Sorting for sqlx::MySql {
    const NULLS_FIRST: bool = true;
    // By default a sort looks at 1,024 bytes. MariaDB and MySQL each read one of the comments.
    const SELECT_SORTED: &'static str = "/*M! SET STATEMENT max_sort_length = 8192 FOR */ SELECT /*+ SET_VAR(max_sort_length = 8192) */";

    fn sort_text(value: &str, column: &CatalogColumn) -> String {
        let (class, text) = match (column.kind, column.type_name.as_str()) {
            (larder_core::KeyKind::Integer, _) => ('i', format!("{value} + 0")),
            (larder_core::KeyKind::Bytes, _) => ('b', format!("HEX({value})")),
            // These sort by their number, and compare by it only with a number.
            (_, "enum" | "set" | "bit" | "year") => ('i', format!("CAST({value} AS UNSIGNED)")),
            (_, "float" | "double") => ('r', format!("{value} + 0e0")),
            _ => ('t', value.to_owned()),
        };
        format!("CONCAT('{class}', CONVERT({text} USING utf8mb4))")
    }

    fn push_sort_value(sql: &mut Sql<Self>, text: &str, column: &CatalogColumn) -> Result<()> {
        if let Some(Ok(unsigned)) = text.strip_prefix('i').map(str::parse::<u64>) {
            return sql.bind(|arguments| sqlx::Arguments::add(arguments, unsigned)).map(drop);
        } else if column.type_name != "decimal" {
            return push_classed(sql, text);
        }
        // With text it would be compared as a float.
        let decimal = column.declared_type.split(' ').next().unwrap_or_default();
        push_classed(sql.push("CAST("), text)?;
        sql.push(&format!(" AS {decimal})"));
        Ok(())
    }
}

#[cfg(feature = "sqlite")]
impl Sorting for sqlx::Sqlite {
    const NULLS_FIRST: bool = true;

    /// Any column can hold any class.
    fn sort_text(value: &str, _: &CatalogColumn) -> String {
        format!(
            "CASE typeof({value}) WHEN 'integer' THEN 'i' || {value} WHEN 'real' THEN 'r' || quote({value}) \
             WHEN 'text' THEN 't' || {value} WHEN 'blob' THEN 'b' || hex({value}) END"
        )
    }

    fn push_sort_value(sql: &mut Sql<Self>, text: &str, _: &CatalogColumn) -> Result<()> {
        push_classed(sql, text)
    }
}

/// The first letter says whether the rest is an integer, a real, bytes or text.
#[cfg(any(feature = "mysql", feature = "sqlite"))]
fn push_classed<DB: Driver>(sql: &mut Sql<DB>, text: &str) -> Result<()>
where
    f64: for<'q> sqlx::Encode<'q, DB> + sqlx::Type<DB>,
    Vec<u8>: for<'q> sqlx::Encode<'q, DB> + sqlx::Type<DB>,
{
    use sqlx::Arguments;

    let bound = sql.bind(|arguments| match text.split_at_checked(1) {
        Some(("i", digits)) => DB::add_integer(arguments, digits.parse()?),
        Some(("r", digits)) => arguments.add(digits.parse::<f64>()?),
        Some(("b", digits)) => arguments.add(hex::decode(digits)?),
        Some(("t", text)) => DB::add_text(arguments, text),
        _ => Err("it has no class".into()),
    });
    bound.map(drop)
}
