//! The tables that one statement writes.

use sqlparser::ast::{
    AssignmentTarget, BinaryOperator, Expr, FromTable, Ident, ObjectName, Statement, TableFactor,
    TableObject, TableWithJoins, Update,
};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::tokens::{Dialect, Name, is_any};

/// A chain of operators becomes a tree as deep as it is long, which is dropped by recursion.
const MOST_TOKENS: usize = 2_048;

/// A table that a statement writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    /// It may be a view, or on MySQL an alias.
    pub table: Name,
    /// Whether it is a TRUNCATE, which fires no row's triggers.
    pub truncates: bool,
    /// For an UPDATE that finds its rows as in `WHERE id = NEW.id` and leaves `id` alone, that column.
    pub own_row_by: Option<String>,
}

/// Parses the statement that the tokens begin with. Gives its writes and how many tokens it has, or
/// `None` if it is not understood.
pub(crate) fn parse(dialect: Dialect, tokens: &[Token]) -> Option<(Vec<Write>, usize)> {
    let end = end_of_statement(tokens);
    let is_bulk = end > MOST_TOKENS;
    let parsed = if is_bulk { first_row(&tokens[..MOST_TOKENS])? } else { &tokens[..end] };
    let mut parser = Parser::new(dialect.grammar()).with_tokens(parsed.to_vec());
    let statement = parser.parse_statement().ok()?;
    let length = parser.index().min(parsed.len());
    // The parser stops at what it does not know, which could still name a table or widen a condition.
    let next = parsed.get(length);
    if next.is_some() && !is_any(next, &["into", "loop"]) {
        return None;
    }
    Some((writes(dialect, &statement)?, if is_bulk { end } else { length }))
}

/// One in a WITH ends at the parenthesis that closes it.
fn end_of_statement(tokens: &[Token]) -> usize {
    let mut depth = 0;
    let is_end = |token: &Token| {
        depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
        depth < 0 || *token == Token::SemiColon
    };
    tokens.iter().position(is_end).unwrap_or(tokens.len())
}

/// An INSERT of many rows writes the table that its first row does.
fn first_row(tokens: &[Token]) -> Option<&[Token]> {
    let values = tokens.iter().position(|token| is_any(Some(token), &["values"]))?;
    let between_rows = [Token::RParen, Token::Comma, Token::LParen];
    let row = tokens[values..].windows(3).position(|three| three == between_rows)?;
    is_any(tokens.first(), &["insert", "replace"]).then(|| &tokens[..=values + row])
}

fn writes(dialect: Dialect, statement: &Statement) -> Option<Vec<Write>> {
    let (mut names, mut own_row_by) = (Vec::new(), None);
    match statement {
        Statement::Insert(insert) => match &insert.table {
            TableObject::TableName(name) => names.push(name),
            _ => return None,
        },
        Statement::Update(update) => {
            add_joined(&update.table, &mut names)?;
            own_row_by = own_row_column(dialect, update);
        }
        Statement::Delete(delete) => {
            let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
            // Only on MySQL can rows be deleted from the tables after USING.
            let using = delete.using.iter().flatten().filter(|_| dialect == Dialect::MySql);
            from.iter().chain(using).try_for_each(|tables| add_joined(tables, &mut names))?;
        }
        Statement::Merge(merge) => add_factor(&merge.table, &mut names)?,
        // CASCADE empties whatever refers to these, even by a foreign key with no action.
        Statement::Truncate(truncate) if truncate.cascade.is_none() => {
            names.extend(truncate.table_names.iter().map(|target| &target.name));
        }
        _ => return None,
    }
    let truncates = matches!(statement, Statement::Truncate(_));
    let write = |name| {
        Some(Write { table: name_of(dialect, name)?, truncates, own_row_by: own_row_by.clone() })
    };
    names.into_iter().map(write).collect()
}

/// MySQL can write each table of a join.
fn add_joined<'s>(tables: &'s TableWithJoins, names: &mut Vec<&'s ObjectName>) -> Option<()> {
    let joined = tables.joins.iter().map(|join| &join.relation);
    [&tables.relation].into_iter().chain(joined).try_for_each(|factor| add_factor(factor, names))
}

fn add_factor<'s>(factor: &'s TableFactor, names: &mut Vec<&'s ObjectName>) -> Option<()> {
    match factor {
        TableFactor::Table { name, args: None, .. } => names.push(name),
        TableFactor::NestedJoin { table_with_joins, .. } => add_joined(table_with_joins, names)?,
        TableFactor::Derived { .. } => {}
        _ => return None,
    }
    Some(())
}

fn name_of(dialect: Dialect, name: &ObjectName) -> Option<Name> {
    let mut parts = name.0.iter().rev().map(|part| part.as_ident().map(|it| fold(dialect, it)));
    let name = parts.next()??;
    // A modifier that the parser does not know would be taken for the table, and that for an alias.
    let modifiers = ["only", "low_priority", "ignore", "quick", "delayed", "high_priority"];
    let is_modifier = modifiers.iter().any(|modifier| name.eq_ignore_ascii_case(modifier));
    (!is_modifier).then(|| Name { schema: parts.next().flatten(), name })
}

fn fold(dialect: Dialect, ident: &Ident) -> String {
    dialect.fold(&ident.value, ident.quote_style.is_some())
}

fn own_row_column(dialect: Dialect, update: &Update) -> Option<String> {
    if update.from.is_some() || !update.table.joins.is_empty() {
        return None;
    }
    // Assigning the column would take its value from another row.
    let is_assigned = |column: &str| {
        let mut names = update.assignments.iter().flat_map(|it| match &it.target {
            AssignmentTarget::ColumnName(name) => std::slice::from_ref(name),
            AssignmentTarget::Tuple(names) => names,
        });
        names.any(|name| {
            name_of(dialect, name).is_none_or(|it| it.name.eq_ignore_ascii_case(column))
        })
    };
    let mut conjuncts = vec![update.selection.as_ref()?];
    while let Some(conjunct) = conjuncts.pop() {
        match conjunct {
            Expr::Nested(inner) => conjuncts.push(inner),
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                conjuncts.extend([&**left, &**right]);
            }
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                let column = same_column(dialect, left, right);
                let column = column.or_else(|| same_column(dialect, right, left));
                if column.as_ref().is_some_and(|column| !is_assigned(column)) {
                    return column;
                }
            }
            _ => {}
        }
    }
    None
}

/// The column, if these are `id` and `NEW.id` or `OLD.id`.
fn same_column(dialect: Dialect, of_table: &Expr, of_trigger: &Expr) -> Option<String> {
    let split = |expr: &Expr| match expr {
        Expr::Identifier(column) => Some((false, fold(dialect, column))),
        Expr::CompoundIdentifier(parts) => {
            let [row, column] = &parts[..] else { return None };
            let is_trigger_row = ["new", "old"].iter().any(|it| row.value.eq_ignore_ascii_case(it));
            Some((is_trigger_row, fold(dialect, column)))
        }
        _ => None,
    };
    match (split(of_table)?, split(of_trigger)?) {
        ((false, column), (true, same)) if column == same => Some(column),
        _ => None,
    }
}
