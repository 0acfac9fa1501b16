//! Finds the conjuncts of a WHERE or an ON that can bound a use.

use std::ops::Range;

use sqlparser::ast::{BinaryOperator, Expr, InTarget, JoinConstraint, UnaryOperator, Value};
use sqlparser::tokenizer::Token;

use super::scope::{Scope, exact};
use super::walk::{Join, Walk, take};
use super::{Condition, Equals, Scalar, Term, UsedColumn};
use crate::tokens::{Dialect, is_any};

/// Where the conjuncts of one clause apply.
struct Clause<'c, 'r> {
    scope: &'c Scope<'c, 'r>,
    /// The items whose rows count only if they meet it.
    bounded: Range<usize>,
    unless_null: Option<usize>,
}

impl<'r> Walk<'r> {
    pub fn join(&mut self, Join { constraint, left, right, bounded }: Join, scope: &Scope<'_, 'r>) {
        let scope = &Scope { visible: left.start..right.end, ..scope.clone() };
        match constraint {
            JoinConstraint::On(mut condition) => {
                self.conditions(&mut condition, scope, bounded);
                self.expressions(&mut condition, scope);
            }
            // SQLite's comma is a join like any other, so the column may be that of an earlier item.
            JoinConstraint::Using(_) if self.dialect == Dialect::Sqlite && left.start > 0 => {}
            JoinConstraint::Using(names) => {
                let clause = Clause { scope, bounded, unless_null: None };
                for name in Vec::from_iter(names.iter().filter_map(|name| self.name(name))) {
                    let [left, right] = [&left, &right]
                        .map(|side| scope.in_side(side.clone(), &name.name).and_then(exact));
                    self.add(&clause, left.clone(), right.clone().map(Equals::Column));
                    self.add(&clause, right, left.map(Equals::Column));
                }
            }
            // Its alias hides the names of outer scopes.
            JoinConstraint::UsingAlias(..) => self.is_unbounded = true,
            JoinConstraint::Natural | JoinConstraint::None => {}
        }
    }

    pub fn conditions(&mut self, all: &mut Expr, scope: &Scope<'_, 'r>, bounded: Range<usize>) {
        let (mut next, mut conjuncts) = (vec![(all, true)], Vec::new());
        while let Some((condition, is_outermost)) = next.pop() {
            if is_outermost && self.has_bare_or(condition) {
                conjuncts.push(condition);
                continue;
            }
            match condition {
                Expr::Nested(inner) => next.push((inner, true)),
                Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                    next.extend([(&mut **right, false), (&mut **left, false)]);
                }
                _ => conjuncts.push(condition),
            }
        }
        for conjunct in conjuncts {
            let (conjunct, unless_null) = match self.optional(conjunct) {
                Some((argument, is_left)) => match conjunct {
                    Expr::BinaryOp { left, right, .. } => {
                        (&mut **if is_left { left } else { right }, Some(argument))
                    }
                    _ => continue,
                },
                None => (conjunct, None),
            };
            self.conjunct(conjunct, &Clause { scope, bounded: bounded.clone(), unless_null });
        }
    }

    /// The parser binds some operators tighter than the database does, as MySQL's `XOR` and `||`. It
    /// could then take for a conjunct what is one side of an OR.
    pub fn has_bare_or(&self, condition: &Expr) -> bool {
        let Some(tokens) = self.dialect.tokens(&condition.to_string()) else { return true };
        let mut depth = 0_usize;
        tokens.iter().any(|token| {
            depth += usize::from(*token == Token::LParen);
            depth = depth.saturating_sub(usize::from(*token == Token::RParen));
            let is_pipes = self.dialect == Dialect::MySql && *token == Token::StringConcat;
            depth == 0 && (is_pipes || is_any(Some(token), &["or", "xor"]))
        })
    }

    /// For `$1 IS NULL OR ..`, the argument, and whether the other side is the left.
    fn optional(&self, condition: &Expr) -> Option<(usize, bool)> {
        let Expr::BinaryOp { left, op: BinaryOperator::Or, right } = condition else { return None };
        let null_argument = |side: &Expr| match unnested(side) {
            Expr::IsNull(tested) => match unnested(tested) {
                // Postgres may need the cast to know the argument's type.
                Expr::Cast { expr, .. } if self.dialect == Dialect::Postgres => self.argument(expr),
                tested => self.argument(tested),
            },
            _ => None,
        };
        null_argument(left).map(|it| (it, false)).or_else(|| Some((null_argument(right)?, true)))
    }

    fn conjunct(&mut self, conjunct: &mut Expr, clause: &Clause<'_, 'r>) {
        let column = |expression: &Expr| clause.scope.column(expression).and_then(exact);
        match conjunct {
            Expr::Nested(inner) => self.conjunct(inner, clause),
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                for (one, other) in [(&**left, &**right), (&**right, &**left)] {
                    let equals = column(other).map(Equals::Column).or_else(|| self.terms([other]));
                    self.add(clause, column(one), equals);
                }
            }
            Expr::In { expr, target, negated: false, .. } => {
                let equals = match target {
                    InTarget::List(list) => self.terms(&*list),
                    InTarget::Subquery(query) => {
                        self.query(take(query), Some(clause.scope)).map(Equals::Column)
                    }
                    _ => None,
                };
                self.add(clause, column(expr), equals);
            }
            Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => {
                let equals = match &mut **right {
                    Expr::Array(array) => self.terms(&array.elem),
                    Expr::Subquery(query) => {
                        self.query(take(query), Some(clause.scope)).map(Equals::Column)
                    }
                    array => self.argument(array).map(|it| Equals::Terms(vec![Term::Elements(it)])),
                };
                self.add(clause, column(left), equals);
            }
            _ => {}
        }
    }

    fn add(&mut self, clause: &Clause<'_, 'r>, column: Option<UsedColumn>, equals: Option<Equals>) {
        let Some((column, equals)) = column.zip(equals) else { return };
        let items = &clause.scope.items[clause.bounded.clone()];
        let is_bounded = items.iter().any(|it| it.table.is_some_and(|(of, _)| of == column.of));
        let fits = match &equals {
            Equals::Column(other) => other.kind == column.kind && other.of != column.of,
            Equals::Terms(_) => true,
        };
        if is_bounded && fits {
            let unless_null = clause.unless_null;
            self.analysis.conditions.push(Condition { column, equals, unless_null });
        }
    }

    fn terms<'e>(&self, list: impl IntoIterator<Item = &'e Expr>) -> Option<Equals> {
        let term = |it: &Expr| {
            self.argument(it).map(Term::Argument).or_else(|| self.literal(it).map(Term::Literal))
        };
        list.into_iter().map(term).collect::<Option<_>>().map(Equals::Terms)
    }

    /// The position of the argument that a placeholder takes.
    pub fn argument(&self, expression: &Expr) -> Option<usize> {
        match unnested(expression) {
            Expr::Value(value) if self.has_plain_placeholders => position(&value.value),
            _ => None,
        }
    }

    fn literal(&self, expression: &Expr) -> Option<Scalar> {
        let (sign, expression) = match unnested(expression) {
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => ("-", &**expr),
            expression => ("", expression),
        };
        let Expr::Value(value) = expression else { return None };
        match (&value.value, sign) {
            (Value::Number(digits, false), _) => {
                format!("{sign}{digits}").parse().ok().map(Scalar::Integer)
            }
            // In SQLite it may be the name of a column.
            (Value::Boolean(flag), "") if self.dialect != Dialect::Sqlite => {
                Some(Scalar::Integer((*flag).into()))
            }
            (Value::SingleQuotedString(text), "") if !self.has_backslash => {
                Some(Scalar::Text(text.clone()))
            }
            _ => None,
        }
    }
}

pub(super) fn position(placeholder: &Value) -> Option<usize> {
    let Value::Placeholder(text) = placeholder else { return None };
    text.strip_prefix(['$', '?'])?.parse::<usize>().ok()?.checked_sub(1)
}

fn unnested(mut expression: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expression {
        expression = inner;
    }
    expression
}
