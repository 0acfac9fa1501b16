//! Which use a column's name refers to.
//!
//! A wrong answer would bound the wrong use. So where databases differ, or a name may belong to
//! something whose columns are unknown, there is no answer.

use std::ops::Range;

use sqlparser::ast::{Expr, Ident};

use super::{Column, Relation, UsedColumn};
use crate::tokens::Dialect;

/// Columns that no catalogue lists, and that hide an outer one of the same name.
const IMPLICIT: [&str; 5] = ["_rowid", "_rowid_", "oid", "rowid", "tableoid"];

/// Something in a FROM.
#[derive(Clone)]
pub(super) struct Item<'r> {
    pub name: Option<String>,
    /// The position of its use. `None` if its columns are unknown.
    pub table: Option<(usize, &'r Relation)>,
}

/// What USING and NATURAL do to the names of one FROM.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Merges {
    #[default]
    None,
    /// A name that several items have means the leftmost.
    Left,
    /// It may mean any of them.
    Any,
}

/// The names that an expression sees.
#[derive(Clone)]
pub(super) struct Scope<'s, 'r> {
    pub dialect: Dialect,
    pub items: &'s [Item<'r>],
    /// An ON sees only its own join. SQLite lets it see the other items, and the rest look past them.
    pub visible: Range<usize>,
    pub merges: Merges,
    /// Those of the select list, which MySQL and SQLite let a subquery see.
    pub aliases: &'s [String],
    pub outer: Option<&'s Scope<'s, 'r>>,
}

/// The position of a use, and one of its columns.
pub(super) type Found<'r> = (usize, &'r Column);

pub(super) fn exact((of, column): Found<'_>) -> Option<UsedColumn> {
    Some(UsedColumn { of, name: column.name.clone(), kind: column.kind? })
}

impl<'r> Scope<'_, 'r> {
    /// For what is not searched for references to other scopes.
    pub fn empty(dialect: Dialect) -> Self {
        Self { dialect, items: &[], visible: 0..0, merges: Merges::None, aliases: &[], outer: None }
    }

    pub fn column(&self, expression: &Expr) -> Option<Found<'r>> {
        let name = |ident: &Ident| self.dialect.name_of(ident);
        match expression {
            Expr::Nested(inner) => self.column(inner),
            Expr::Identifier(column) => self.unqualified(&name(column)),
            Expr::CompoundIdentifier(parts) => match &parts[..] {
                [table, column] => self.qualified(None, &name(table), &name(column)),
                [schema, table, column] => {
                    self.qualified(Some(&name(schema)), &name(table), &name(column))
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// The column that one side of a join gives to USING.
    pub fn in_side(&self, side: Range<usize>, name: &str) -> Option<Found<'r>> {
        let items = &self.items[side];
        Scope { visible: 0..items.len(), items, outer: None, ..self.clone() }.unqualified(name)
    }

    fn qualified(&self, schema: Option<&str>, table: &str, column: &str) -> Option<Found<'r>> {
        let is_named = |(_, item): &(usize, &Item<'r>)| {
            item.name.as_ref().is_some_and(|name| self.dialect.is_same_name(name, table))
        };
        let mut named = self.items.iter().enumerate().filter(is_named);
        let Some((at, item)) = named.next() else {
            return self.outer?.qualified(schema, table, column);
        };
        // Whether MySQL tells aliases apart by case depends on the server.
        let is_sure = self.dialect != Dialect::MySql || item.name.as_deref() == Some(table);
        let is_in_schema =
            schema.is_none_or(|it| item.table.is_some_and(|(_, of)| of.schema == it));
        let is_only = named.next().is_none() && self.visible.contains(&at);
        self.find(item, column).filter(|_| is_sure && is_in_schema && is_only)
    }

    fn unqualified(&self, column: &str) -> Option<Found<'r>> {
        let has_unknown = self.items.iter().any(|item| item.table.is_none());
        let items = self.items.iter().enumerate();
        let found = Vec::from_iter(items.filter_map(|(at, it)| Some((at, self.find(it, column)?))));
        let Some(&(_, first)) = found.first() else {
            let outer = self.outer.filter(|_| !has_unknown)?;
            let mut hiding =
                self.aliases.iter().chain(outer.aliases).map(String::as_str).chain(IMPLICIT);
            let is_hidden = hiding.any(|it| self.dialect.is_same_name(it, column));
            return outer.unqualified(column).filter(|_| !is_hidden);
        };
        let is_first = match self.merges {
            // Were it also in an unknown item, the statement would fail.
            Merges::None => found.len() == 1,
            Merges::Left => !has_unknown && found.iter().all(|(_, it)| it.1.kind == first.1.kind),
            Merges::Any => !has_unknown && found.len() == 1,
        };
        (is_first && found.iter().all(|(at, _)| self.visible.contains(at))).then_some(first)
    }

    fn find(&self, item: &Item<'r>, name: &str) -> Option<Found<'r>> {
        let (of, relation) = item.table?;
        Some((of, relation.columns.iter().find(|it| self.dialect.is_same_name(&it.name, name))?))
    }
}

impl Dialect {
    pub(super) fn name_of(self, ident: &Ident) -> String {
        self.fold(&ident.value, ident.quote_style.is_some())
    }

    /// For names that have been through [`name_of`](Self::name_of).
    pub(super) fn is_same_name(self, one: &str, other: &str) -> bool {
        match self {
            Self::Postgres => one == other,
            Self::MySql => one.to_lowercase() == other.to_lowercase(),
            Self::Sqlite => one.eq_ignore_ascii_case(other),
        }
    }
}
