//! SQL as tokens, and the names among them.

use sqlparser::dialect::{MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::tokenizer::{Token, Tokenizer};

/// Whose SQL a text is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Postgres, with PL/pgSQL.
    Postgres,
    /// MySQL and MariaDB.
    MySql,
    /// SQLite.
    Sqlite,
}

/// The name of a table or routine, as the database would look it up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    /// `None` if the text leaves it to the session.
    pub schema: Option<String>,
    /// Without quotes.
    pub name: String,
}

impl Dialect {
    pub(crate) fn grammar(self) -> &'static dyn sqlparser::dialect::Dialect {
        match self {
            Self::Postgres => &PostgreSqlDialect {},
            Self::MySql => &MySqlDialect {},
            Self::Sqlite => &SQLiteDialect {},
        }
    }

    /// Postgres cuts a name to 63 bytes, and takes one without quotes to be in lower case.
    pub(crate) fn fold(self, name: &str, is_quoted: bool) -> String {
        if self != Self::Postgres {
            return name.into();
        }
        let name = &name[..name.floor_char_boundary(63)];
        if is_quoted { name.into() } else { name.to_ascii_lowercase() }
    }

    /// MySQL runs what some comments hold.
    pub(crate) fn runs_comments(self, sql: &str) -> bool {
        self == Self::MySql && (sql.contains("/*!") || sql.contains("/*M!"))
    }

    /// Without spaces and comments. `None` if the text does not divide into tokens.
    pub(crate) fn tokens(self, sql: &str) -> Option<Vec<Token>> {
        let mut tokens = Tokenizer::new(self.grammar(), sql).tokenize().ok()?;
        tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
        Some(tokens)
    }

    /// The name that ends with the token at this position, if that is a word.
    pub(crate) fn name_at(self, tokens: &[Token], at: usize) -> Option<Name> {
        let word = |token: &Token| match token {
            Token::Word(word) => Some(self.fold(&word.value, word.quote_style.is_some())),
            _ => None,
        };
        let schema = match &tokens[..at] {
            [.., schema, Token::Period] => word(schema),
            _ => None,
        };
        Some(Name { schema, name: word(&tokens[at])? })
    }

    /// Each name before an opening parenthesis. Most are no routine of the application's.
    pub(crate) fn calls(self, tokens: &[Token]) -> Vec<Name> {
        let is_called = |at: &usize| tokens.get(at + 1) == Some(&Token::LParen);
        distinct((0..tokens.len()).filter(is_called).filter_map(|at| self.name_at(tokens, at)))
    }
}

pub(crate) fn distinct(names: impl Iterator<Item = Name>) -> Vec<Name> {
    let mut seen = std::collections::HashSet::new();
    names.filter(|name| seen.insert(name.clone())).collect()
}

/// Whether the token is one of these words, without quotes.
pub(crate) fn is_any(token: Option<&Token>, words: &[&str]) -> bool {
    matches!(token, Some(Token::Word(word)) if word.quote_style.is_none()
        && words.iter().any(|known| word.value.eq_ignore_ascii_case(known)))
}
