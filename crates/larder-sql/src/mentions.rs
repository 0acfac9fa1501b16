//! What a text may read, judged by its words alone, so that no syntax can hide a table.

use sqlparser::tokenizer::Token;

use crate::tokens::{Dialect, Name, distinct, is_any};

/// What differs from one session to the next.
const OF_SESSION: [&str; 6] =
    ["current_role", "current_setting", "current_user", "session_user", "system_user", "user"];

/// What may come right before the name of a table that is read, besides `,` and `(`.
const BEFORE_TABLE: [&str; 6] = ["from", "join", "straight_join", "only", "table", "using"];

/// The names in a query, a view or a routine.
#[derive(Debug, Default)]
pub struct Mentions {
    /// Each name in a place where a table can stand. Only the catalogue can tell which are tables.
    pub tables: Vec<Name>,
    /// Each name that is called like a function.
    pub calls: Vec<Name>,
    /// Whether it reads the session's user or settings.
    pub reads_session: bool,
    /// On Postgres, the names of those settings in lower case. `None` stands for one that is computed.
    pub settings: Vec<Option<String>>,
}

impl Mentions {
    /// Of any text.
    pub fn of(dialect: Dialect, sql: &str) -> Self {
        let Some(tokens) = dialect.tokens(sql) else { return Self::of_every_word(dialect, sql) };
        let first_from = tokens.iter().position(|token| is_any(Some(token), &BEFORE_TABLE));
        let tables = (first_from.unwrap_or(tokens.len())..tokens.len()).filter_map(|at| {
            let before = tokens.get(at.checked_sub(1)?);
            let may_be_table = is_any(before, &BEFORE_TABLE)
                || matches!(before, Some(Token::Comma | Token::LParen | Token::Period));
            dialect.name_at(&tokens, at).filter(|_| may_be_table)
        });
        let of_session = |at: usize| {
            let is_column = at > 0 && tokens[at - 1] == Token::Period;
            // Only Postgres reserves the word, so elsewhere it may be a table.
            let is_name = is_any(tokens.get(at), &["user"])
                && dialect != Dialect::Postgres
                && tokens.get(at + 1) != Some(&Token::LParen);
            let is_variable = dialect == Dialect::MySql
                && matches!(&tokens[at], Token::Word(word) if word.value.starts_with('@'));
            is_variable || is_any(tokens.get(at), &OF_SESSION) && !is_column && !is_name
        };
        Self {
            tables: distinct(tables),
            calls: dialect.calls(&tokens),
            reads_session: (0..tokens.len()).any(of_session),
            settings: (0..tokens.len())
                .filter(|&at| {
                    dialect.name_at(&tokens, at).is_some_and(|it| it.name == "current_setting")
                })
                .map(|at| setting_in(&tokens[at + 1..]))
                .collect(),
        }
    }

    fn of_every_word(dialect: Dialect, sql: &str) -> Self {
        let words = sql.split(|c: char| !c.is_alphanumeric() && c != '_');
        let spellings = words
            .filter(|word| !word.is_empty())
            .flat_map(|word| [dialect.fold(word, true), dialect.fold(word, false)]);
        let names = distinct(spellings.map(|name| Name { schema: None, name }));
        let reads_session = names.iter().any(|it| OF_SESSION.contains(&&*it.name.to_lowercase()));
        Self {
            tables: names.clone(),
            calls: names,
            reads_session,
            settings: Vec::from_iter(reads_session.then_some(None)),
        }
    }
}

/// The first argument of a call, if it is a literal and no more.
fn setting_in(call: &[Token]) -> Option<String> {
    let [Token::LParen, Token::SingleQuotedString(name), rest @ ..] = call else { return None };
    let rest = match rest {
        [Token::DoubleColon, cast, rest @ ..] if is_any(Some(cast), &["text"]) => rest,
        rest => rest,
    };
    matches!(rest.first(), Some(Token::RParen | Token::Comma)).then(|| name.to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_table_is_mentioned_and_a_selected_column_is_not() {
        let sql = r#"SELECT users, sum(n) FROM ONLY Orders o, "Lines" JOIN (a.b CROSS JOIN c) USING (id)
                     WHERE EXISTS (TABLE d) AND note = 'FROM e'"#;
        let found = Mentions::of(Dialect::Postgres, sql).tables;
        let has = |schema: Option<&str>, name: &str| {
            found.iter().any(|it| it.schema.as_deref() == schema && it.name == name)
        };
        assert!(["orders", "Lines", "c", "d"].iter().all(|name| has(None, name)));
        assert!(has(Some("a"), "b") && !has(None, "users") && !has(None, "e"));
    }

    #[test]
    fn the_session_is_read_by_its_functions_and_variables_and_not_by_their_namesakes() {
        for (dialect, sql, reads_session) in [
            (Dialect::Postgres, "SELECT 1 WHERE owner = user", true),
            (Dialect::Postgres, r#"SELECT n.user FROM "user" n WHERE tags @> $1"#, false),
            (Dialect::MySql, "RETURN @tenant", true),
            (Dialect::MySql, "SELECT * FROM user WHERE mail = 'a@b'", false),
        ] {
            assert_eq!(Mentions::of(dialect, sql).reads_session, reads_session, "{sql}");
        }
    }

    #[test]
    fn a_setting_is_named_only_by_a_literal() {
        let sql = r#"SELECT current_setting('App.A'::text, true), pg_catalog."current_setting"('b'),
                     current_setting('c' || x), current_setting(x)"#;
        let named = [Some("app.a".to_owned()), Some("b".to_owned()), None, None];
        assert_eq!(Mentions::of(Dialect::Postgres, sql).settings, named);
    }

    #[test]
    fn a_text_that_does_not_divide_into_tokens_mentions_all_its_words() {
        let found = Mentions::of(Dialect::MySql, "SELECT 'it's' FROM notes WHERE a = USER()");
        assert!(found.reads_session && found.tables.iter().any(|it| it.name == "notes"));
    }
}
