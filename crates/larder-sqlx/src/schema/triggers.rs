//! Which tables the application's triggers write, as far as their text tells.
//!
//! This is no parser. A word that only looks like a table is not found in the catalogue, and one
//! table too many only invalidates more.

use super::catalog::{Catalog, TableName};
use crate::dialect::Syntax;

/// What may stand between a statement's verb and its table.
const MODIFIERS: [&str; 10] = [
    "abort",
    "fail",
    "from",
    "ignore",
    "low_priority",
    "only",
    "or",
    "replace",
    "rollback",
    "table",
];

/// Leaves out an UPDATE of the very row that fired the trigger, which a typed write reads back.
pub(super) fn written_tables<DB: Syntax>(catalog: &Catalog) -> Vec<TableName> {
    let mut tables = Vec::new();
    for source in &catalog.other_trigger_source {
        for statement in tokens(source).split(|&token| token == ";") {
            for (verb, table) in targets::<DB>(statement) {
                let is_own_row = is(verb, "update")
                    && !catalog.has_deferred_triggers
                    && table.name.eq_ignore_ascii_case(&catalog.name)
                    && table.schema.as_ref().is_none_or(|schema| *schema == catalog.schema)
                    && ends_with_own_key::<DB>(statement, catalog);
                if is_own_row {
                    continue;
                }
                if table.schema.is_none() {
                    tables.push(TableName::new(Some(&catalog.schema), &table.name));
                }
                tables.push(table);
            }
        }
    }
    tables
}

fn targets<'a, DB: Syntax>(statement: &[&'a str]) -> impl Iterator<Item = (&'a str, TableName)> {
    statement.iter().enumerate().filter_map(|(at, &verb)| {
        ["update", "into", "delete", "truncate"].iter().find(|known| is(verb, known))?;
        let rest = &statement[at + 1..];
        let table = rest.iter().position(|word| !MODIFIERS.iter().any(|known| is(word, known)))?;
        match rest[table..] {
            [schema, ".", table, ..] => {
                Some((verb, TableName::new(Some(&name::<DB>(schema)), &name::<DB>(table))))
            }
            [table, ..] => Some((verb, TableName::new(None, &name::<DB>(table)))),
            [] => None,
        }
    })
}

/// Whether the statement ends as in `WHERE id = NEW.id`, and does not assign that column, which
/// would take the value from another row.
fn ends_with_own_key<DB: Syntax>(statement: &[&str], catalog: &Catalog) -> bool {
    let &[ref start @ .., clause, column, "=", row, ".", same] = statement else { return false };
    let column = name::<DB>(column);
    let assignments = start.rsplit(|word| is(word, "update")).next().unwrap_or_default();
    let is_assigned = assignments.windows(3).any(|words| {
        words[0] != "." && is(&name::<DB>(words[1]), &column) && ["=", ",", ")"].contains(&words[2])
    });
    let is_key = is(&column, "rowid")
        || catalog.uniques.iter().any(|unique| {
            unique.predicate.is_none() && matches!(&unique.columns[..], [only] if is(only, &column))
        });
    is(clause, "where")
        && (is(row, "new") || is(row, "old"))
        && name::<DB>(same) == column
        && is_key
        && !is_assigned
}

/// Words, quoted names and single signs. Strings are read too, since they may be executed.
fn tokens(mut sql: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
    let mut tokens = Vec::new();
    while let Some(first) = sql.chars().next() {
        // Within its line, so that a stray quote in a comment hides nothing.
        let closed_by = |quote| Some(sql[1..].lines().next()?.find(quote)? + 2);
        let length = match first {
            '"' | '`' => closed_by(first),
            '[' => closed_by(']'),
            _ if is_word(first) => sql.find(|c| !is_word(c)).or(Some(sql.len())),
            _ => None,
        };
        let token;
        (token, sql) = sql.split_at(length.unwrap_or(first.len_utf8()));
        tokens.extend((!first.is_whitespace()).then_some(token));
    }
    tokens
}

/// Where names are told apart by case, one without quotes is lower case.
fn name<DB: Syntax>(token: &str) -> String {
    match token.strip_prefix(['"', '`', '[']) {
        Some(quoted) => quoted.trim_end_matches(['"', '`', ']']).to_owned(),
        None if DB::FOLDS_CASE => token.to_owned(),
        None => token.to_ascii_lowercase(),
    }
}

fn is(token: &str, word: &str) -> bool {
    token.eq_ignore_ascii_case(word)
}
