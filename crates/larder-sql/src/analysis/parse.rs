//! From text to a syntax tree, within limits, and what can be told of a text that gives none.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Query, Statement, Visit, Visitor};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::{Uncertainty, Writes};
use crate::effects::{Effects, WRITES};
use crate::tokens::{Dialect, is_any};

const LONGEST_TEXT: usize = 1 << 20;

/// Besides values and commas. A tree is no deeper than this, which bounds the stack.
const MOST_TOKENS: usize = 8_192;

/// How deep the parser may recurse.
const DEEPEST: usize = 100;

/// A chain of operators is a deep tree too, which the parser builds in a loop.
const LONGEST_CHAIN: usize = 500;

const CHANGES_SCHEMA: [&str; 8] =
    ["alter", "comment", "create", "drop", "grant", "refresh", "rename", "revoke"];

/// Statements that change no data, unless they hold a write.
const READS: [&str; 9] =
    ["desc", "describe", "explain", "pragma", "select", "show", "table", "values", "with"];

pub(super) struct Parsed {
    pub query: Query,
    /// Whether it is certain which argument each placeholder takes.
    pub has_plain_placeholders: bool,
    /// What a backslash means in a string depends on the session.
    pub has_backslash: bool,
}

pub(super) fn parse(
    dialect: Dialect,
    sql: &str,
    is_definition: bool,
) -> Result<Parsed, Uncertainty> {
    if sql.len() > LONGEST_TEXT {
        return Err(Uncertainty::TooComplex);
    }
    let mut tokens = dialect.tokens(sql).ok_or(Uncertainty::Syntax)?;
    if tokens.iter().filter(|token| !is_in_list(token)).count() > MOST_TOKENS {
        return Err(Uncertainty::TooComplex);
    }
    if dialect.runs_comments(sql) {
        return Err(Uncertainty::Syntax);
    }
    if is_definition && is_any(tokens.first(), &["create"]) {
        let header = tokens.iter().position(|it| is_any(Some(it), &["as"]));
        tokens.drain(..=header.ok_or(Uncertainty::Syntax)?);
    }
    unreserve_interval(dialect, &mut tokens);
    let has_plain_placeholders = number_placeholders(&mut tokens);
    let mut parser =
        Parser::new(dialect.grammar()).with_recursion_limit(DEEPEST).with_tokens(tokens);
    let statements = parser.parse_statements().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => Uncertainty::TooComplex,
        _ => Uncertainty::Syntax,
    })?;
    // The parser stops at `END`, whatever follows.
    let is_whole = parser.peek_token_ref().token == Token::EOF;
    match <[Statement; 1]>::try_from(statements) {
        Ok([Statement::Query(query)]) if query.visit(&mut Depth(0)).is_break() => {
            Err(Uncertainty::TooComplex)
        }
        Ok([Statement::Query(query)]) if is_whole => {
            Ok(Parsed { query: *query, has_plain_placeholders, has_backslash: sql.contains('\\') })
        }
        _ => Err(Uncertainty::Syntax),
    }
}

struct Depth(usize);

impl Visitor for Depth {
    type Break = ();

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.0 += 1;
        if self.0 > LONGEST_CHAIN { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.0 -= 1;
        ControlFlow::Continue(())
    }
}

fn is_in_list(token: &Token) -> bool {
    use Token::{Comma, Number, Placeholder, SingleQuotedString};
    matches!(token, Comma | Number(..) | Placeholder(_) | SingleQuotedString(_))
}

/// Only MySQL reserves the word. The parser would take whatever follows such a column for its value.
fn unreserve_interval(dialect: Dialect, tokens: &mut [Token]) {
    for at in 1..tokens.len() {
        let is_type =
            matches!(tokens[at - 1], Token::DoubleColon) || is_any(tokens.get(at - 1), &["as"]);
        let has_value =
            matches!(tokens.get(at + 1), Some(Token::SingleQuotedString(_) | Token::LParen));
        if let Token::Word(word) = &mut tokens[at]
            && word.keyword == Keyword::INTERVAL
            && dialect != Dialect::MySql
            && !(is_type || has_value)
        {
            word.keyword = Keyword::NoKeyword;
        }
    }
}

/// Makes `?` say its position. False if there are several styles, whose positions SQLite mixes up.
fn number_placeholders(tokens: &mut [Token]) -> bool {
    let (mut styles, mut count) = (Vec::new(), 0);
    for token in tokens {
        if let Token::Placeholder(text) = token {
            styles.push((text.chars().next(), text == "?"));
            if text == "?" {
                count += 1;
                *text = format!("?{count}");
            }
        }
    }
    styles.dedup();
    styles.len() <= 1
}

/// Judges a statement by its tokens.
pub(super) fn writes(dialect: Dialect, sql: &str) -> Writes {
    let Some(tokens) = dialect.tokens(sql) else { return Writes::Maybe };
    let statements = tokens.split(|token| *token == Token::SemiColon);
    let firsts = Vec::from_iter(
        statements.filter_map(|statement| statement.iter().find(|it| **it != Token::LParen)),
    );
    let effects = Effects::of_statements(dialect, sql);
    let is_write =
        |first: &&Token| is_any(Some(first), &WRITES) || is_any(Some(first), &CHANGES_SCHEMA);
    let hides_write = !effects.is_understood && tokens.iter().any(|it| is_any(Some(it), &WRITES));
    if !effects.writes.is_empty() || firsts.iter().any(is_write) {
        Writes::Yes
    } else if hides_write || !firsts.iter().all(|first| is_any(Some(first), &READS)) {
        Writes::Maybe
    } else {
        Writes::No
    }
}
