//! Visits every expression, for its subqueries, its calls and whatever else it reads.

use std::ops::ControlFlow;

use sqlparser::ast::{
    AccessExpr, DataType, Expr, FunctionArg, FunctionArguments, Ident, ObjectName, Query,
    ValueWithSpan, VisitMut, VisitorMut,
};

use super::Uncertainty;
use super::clock::is_among;
use super::conditions::position;
use super::scope::Scope;
use super::walk::{Walk, take};
use crate::tokens::Dialect;

const CLOCK: [&str; 9] = [
    "current_date",
    "current_time",
    "current_timestamp",
    "localtime",
    "localtimestamp",
    "sysdate",
    "utc_date",
    "utc_time",
    "utc_timestamp",
];

const SESSION: [&str; 8] = [
    "current_catalog",
    "current_role",
    "current_schema",
    "current_setting",
    "current_user",
    "session_user",
    "system_user",
    "user",
];

/// If the parser has taken one of these for a name, it has read the clause wrongly.
const RESERVED: &str =
    "and except from group having intersect join limit on or order select union where";

/// Columns that change with no write: Postgres's own, and those of MariaDB's sequences.
const SYSTEM_COLUMNS: [&str; 7] = ["cmax", "cmin", "ctid", "currval", "nextval", "xmax", "xmin"];

struct Expressions<'w, 's, 'r> {
    walk: &'w mut Walk<'r>,
    scope: &'s Scope<'s, 'r>,
}

impl VisitorMut for Expressions<'_, '_, '_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.walk.query(take(query), Some(self.scope));
        ControlFlow::Continue(())
    }

    /// A table outside a FROM, as in SQLite's `x IN table`.
    fn pre_visit_relation(&mut self, _: &mut ObjectName) -> ControlFlow<()> {
        self.walk.doubt(Uncertainty::Syntax);
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<()> {
        self.walk.expression(expression, self.scope);
        ControlFlow::Continue(())
    }

    fn pre_visit_value(&mut self, value: &mut ValueWithSpan) -> ControlFlow<()> {
        let arguments = &mut self.walk.analysis.arguments;
        *arguments = position(&value.value).map_or(0, |at| at + 1).max(*arguments);
        self.walk.any_literal(&value.value);
        ControlFlow::Continue(())
    }
}

impl<'r> Walk<'r> {
    pub fn expressions(&mut self, node: &mut impl VisitMut, scope: &Scope<'_, 'r>) {
        let _ = node.visit(&mut Expressions { walk: self, scope });
    }

    /// Notes a call, and gives the function's name.
    pub fn call(
        &mut self,
        name: &ObjectName,
        arguments: &[FunctionArg],
        scope: &Scope<'_, 'r>,
    ) -> Option<String> {
        let name = self.name(name)?;
        let word = name.name.to_ascii_lowercase();
        if CLOCK.contains(&&*word) {
            self.doubt(Uncertainty::Clock);
        } else if SESSION.contains(&&*word) && self.is_built_in(name.schema.as_deref()) {
            self.analysis.reads_session = true;
        } else {
            self.time_function(&word, arguments, scope);
            self.analysis.calls.push(name.clone());
        }
        Some(name.name)
    }

    fn is_built_in(&self, schema: Option<&str>) -> bool {
        schema.is_none_or(|schema| self.dialect == Dialect::Postgres && schema == "pg_catalog")
    }

    fn expression(&mut self, expression: &Expr, scope: &Scope<'_, 'r>) {
        match expression {
            Expr::Identifier(name) => self.identifier(name, scope.column(expression).is_some()),
            Expr::CompoundIdentifier(parts) => {
                parts.first().inspect(|first| self.variable(first));
                if let (Some(last), None) = (parts.last(), scope.column(expression)) {
                    self.field(last);
                }
            }
            Expr::CompoundFieldAccess { access_chain, .. } => {
                for access in access_chain {
                    if let AccessExpr::Dot(Expr::Identifier(name)) = access {
                        self.field(name);
                    }
                }
            }
            Expr::Function(function) => {
                let arguments = match &function.args {
                    FunctionArguments::List(list) => &list.args[..],
                    _ => &[],
                };
                self.call(&function.name, arguments, scope);
            }
            Expr::Cast { expr, data_type, .. }
            | Expr::Convert { expr, data_type: Some(data_type), .. } => {
                // The parser takes all that follows MySQL's `BINARY` for its operand.
                self.is_unbounded |=
                    matches!(data_type, DataType::Binary(_)) && self.has_bare_or(expr);
                self.cast(expr, data_type, scope);
            }
            Expr::BinaryOp { op, .. }
            | Expr::AnyOp { compare_op: op, .. }
            | Expr::AllOp { compare_op: op, .. } => self.operator(&op.to_string()),
            Expr::UnaryOp { op, .. } => self.operator(&op.to_string()),
            // A row's relevance depends on all the others.
            Expr::MatchAgainst { .. } => self.is_unbounded = true,
            Expr::Array(_)
            | Expr::AtTimeZone { .. }
            | Expr::Between { .. }
            | Expr::Case { .. }
            | Expr::Ceil { .. }
            | Expr::Collate { .. }
            | Expr::Convert { .. }
            | Expr::Cube(_)
            | Expr::Exists { .. }
            | Expr::Extract { .. }
            | Expr::Floor { .. }
            | Expr::GroupingSets(_)
            | Expr::ILike { .. }
            | Expr::In { .. }
            | Expr::Interval(_)
            | Expr::IsDistinctFrom(..)
            | Expr::IsFalse(_)
            | Expr::IsJson { .. }
            | Expr::IsNormalized { .. }
            | Expr::IsNotDistinctFrom(..)
            | Expr::IsNotFalse(_)
            | Expr::IsNotNull(_)
            | Expr::IsNotTrue(_)
            | Expr::IsNotUnknown(_)
            | Expr::IsNull(_)
            | Expr::IsTrue(_)
            | Expr::IsUnknown(_)
            | Expr::Like { .. }
            | Expr::MemberOf(_)
            | Expr::Nested(_)
            | Expr::Overlay { .. }
            | Expr::Position { .. }
            | Expr::Prefixed { .. }
            | Expr::QualifiedWildcard(..)
            | Expr::RLike { .. }
            | Expr::Rollup(_)
            | Expr::SimilarTo { .. }
            | Expr::Subquery(_)
            | Expr::Substring { .. }
            | Expr::Trim { .. }
            | Expr::Tuple(_)
            | Expr::Value(_)
            | Expr::Wildcard(_) => {}
            Expr::TypedString(typed) => {
                self.cast(&Expr::Value(typed.value.clone()), &typed.data_type, scope);
            }
            _ => self.doubt(Uncertainty::Syntax),
        }
    }

    fn identifier(&mut self, name: &Ident, is_column: bool) {
        self.variable(name);
        let word = name.value.to_ascii_lowercase();
        let is_keyword = name.quote_style.is_none();
        // Only Postgres reserves `user`, and SQLite knows no session.
        let is_reserved = self.dialect == Dialect::Postgres || !is_column;
        if is_keyword && is_among(&word, RESERVED) {
            self.doubt(Uncertainty::Syntax);
        } else if is_keyword && CLOCK.contains(&&*word) {
            self.doubt(Uncertainty::Clock);
        } else if is_keyword && is_reserved && SESSION.contains(&&*word) {
            self.analysis.reads_session = true;
        } else if !is_column {
            self.system_column(&word);
        }
    }

    fn variable(&mut self, name: &Ident) {
        if name.quote_style.is_none() && name.value.starts_with('@') {
            self.doubt(Uncertainty::State("a variable".into()));
        }
    }

    /// Postgres takes `row.name` for `name(row)` if there is no such column.
    fn field(&mut self, name: &Ident) {
        self.system_column(&name.value.to_ascii_lowercase());
        self.possible_call(self.dialect.name_of(name));
    }

    fn system_column(&mut self, word: &str) {
        if self.dialect != Dialect::Sqlite && SYSTEM_COLUMNS.contains(&word) {
            self.doubt(Uncertainty::State(format!("`{word}`")));
        }
    }

    fn operator(&mut self, symbol: &str) {
        // `OPERATOR(schema.+)` names the same.
        let bare = symbol.trim_end_matches(')').rsplit(['.', '(']).next().unwrap_or(symbol);
        self.possible_call(bare.to_owned());
    }

    fn possible_call(&mut self, name: String) {
        if self.dialect == Dialect::Postgres && !self.analysis.possible_calls.contains(&name) {
            self.analysis.possible_calls.push(name);
        }
    }
}
