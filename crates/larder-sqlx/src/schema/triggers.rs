//! Which tables the application's triggers write, as far as their text tells.
//!
//! This is no parser. A word that only looks like a table is not found in the catalogue, and one
//! table too many only invalidates more.

use crate::catalog::{Catalog, TableName};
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
    // As it is too, since what looks like a comment or a quote may be part of a string or a name.
    let readings = |source: &String| [source.clone(), without_comments(source).replace('$', " ")];
    for source in catalog.other_trigger_source.iter().flat_map(readings) {
        for statement in words(&source).split(|&word| word == ";") {
            for (verb, table) in targets::<DB>(statement) {
                let is_own_row = is_last_update(statement, verb)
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

/// The position of each verb that writes, and its table.
fn targets<DB: Syntax>(statement: &[&str]) -> impl Iterator<Item = (usize, TableName)> {
    statement.iter().enumerate().filter_map(|(at, &verb)| {
        ["update", "into", "delete", "truncate"].iter().find(|known| is(verb, known))?;
        let rest = &statement[at + 1..];
        let table = rest.iter().position(|word| !MODIFIERS.iter().any(|known| is(word, known)))?;
        match rest[table..] {
            [schema, ".", table, ..] => {
                Some((at, TableName::new(Some(&name::<DB>(schema)), &name::<DB>(table))))
            }
            [table, ..] => Some((at, TableName::new(None, &name::<DB>(table)))),
            [] => None,
        }
    })
}

/// Whether the end of the statement belongs to an UPDATE at `verb`.
fn is_last_update(statement: &[&str], verb: usize) -> bool {
    let count = |sign: &str| statement[verb..].iter().filter(|&&word| word == sign).count();
    statement.iter().rposition(|word| is(word, "update")) == Some(verb) && count("(") == count(")")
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

fn without_comments(mut sql: &str) -> String {
    let mut bare = String::new();
    while let Some(first) = sql.chars().next() {
        let comments = [("/*", "*/"), ("--", "\n"), ("#", "\n")];
        let after =
            |(open, close): (&str, &str)| Some(sql.strip_prefix(open)?.split_once(close)?.1);
        let after_comment = comments.into_iter().find_map(after);
        bare.push(if after_comment.is_some() { ' ' } else { first });
        sql = after_comment.unwrap_or(&sql[first.len_utf8()..]);
    }
    bare
}

/// Words, quoted names and single signs. Strings are read too, since they may be executed.
fn words(mut sql: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
    let mut words = Vec::new();
    while let Some(first) = sql.chars().next() {
        // Within its line, so that a stray quote in a comment hides nothing.
        let closed_by = |quote| Some(sql[1..].lines().next()?.find(quote)? + 2);
        let length = match first {
            '"' | '`' => closed_by(first),
            '[' => closed_by(']'),
            _ if is_word(first) => sql.find(|c| !is_word(c)).or(Some(sql.len())),
            _ => None,
        };
        let word;
        (word, sql) = sql.split_at(length.unwrap_or(first.len_utf8()));
        words.extend((!first.is_whitespace()).then_some(word));
    }
    words
}

/// Where names are told apart by case, one without quotes is lower case.
fn name<DB: Syntax>(word: &str) -> String {
    match word.strip_prefix(['"', '`', '[']) {
        Some(quoted) => quoted.trim_end_matches(['"', '`', ']']).to_owned(),
        None if DB::FOLDS_CASE => word.to_owned(),
        None => word.to_ascii_lowercase(),
    }
}

fn is(word: &str, wanted: &str) -> bool {
    word.eq_ignore_ascii_case(wanted)
}

#[cfg(all(test, feature = "postgres"))]
mod tests {
    use super::*;

    fn written_by(source: &str) -> Vec<String> {
        let mut catalog = Catalog::new("public".into(), "posts".into(), false);
        catalog
            .uniques
            .push(crate::catalog::Unique { columns: vec!["id".into()], predicate: None });
        catalog.add_other_trigger(source.into());
        written_tables::<sqlx::Postgres>(&catalog).into_iter().map(|table| table.name).collect()
    }

    #[test]
    fn no_quote_or_comment_hides_a_table() {
        for source in [
            "EXECUTE $$UPDATE stats SET n = 1$$;",
            "EXECUTE format($f$DELETE FROM stats$f$);",
            "UPDATE /*+ hint */ stats SET n = 1;",
            "UPDATE -- why\n stats SET n = 1;",
            "RAISE NOTICE '--'; UPDATE stats SET n = 1;\n",
        ] {
            assert!(written_by(source).contains(&"stats".into()), "{source}");
        }
    }

    #[test]
    fn only_the_last_update_of_a_statement_is_taken_for_one_of_its_own_row() {
        let own = "UPDATE posts SET place = 0 WHERE id = NEW.id;";
        assert!(written_by(own).is_empty());
        for last in [own, "DELETE FROM drafts WHERE id = NEW.id;"] {
            let both = format!("WITH moved AS (UPDATE posts SET place = place + 1) {last}");
            assert!(written_by(&both).contains(&"posts".into()), "{both}");
        }
    }
}
