//! Goes through queries and their FROMs, and finds the uses.
//!
//! It takes the tree apart. Whatever it leaves in a node goes to `expressions`, which visits all of
//! it, so no clause can hide a subquery or a call.

use std::mem;
use std::ops::Range;

use sqlparser::ast::{
    Ident, JoinConstraint, JoinOperator, ObjectName, OrderBy, Query, Select, SelectItem, SetExpr,
    TableAlias, TableFactor, TableWithJoins, Values, With,
};

use super::parse::Parsed;
use super::scope::{Item, Merges, Scope, exact};
use super::{Analysis, Relations, Uncertainty, Use, UsedColumn, Writes};
use crate::tokens::{Dialect, Name};

pub(super) struct Walk<'r> {
    pub dialect: Dialect,
    relations: &'r Relations,
    pub analysis: Analysis,
    pub has_plain_placeholders: bool,
    pub has_backslash: bool,
    /// Whether rows outside any bound may affect the result, or names are not what they seem.
    pub is_unbounded: bool,
    /// The CTEs in scope, innermost last.
    ctes: Vec<String>,
}

/// A join, with the positions of the items on its sides.
pub(super) struct Join {
    pub constraint: JoinConstraint,
    pub left: Range<usize>,
    pub right: Range<usize>,
    /// The items whose rows count only if they meet the constraint.
    pub bounded: Range<usize>,
}

#[derive(Default)]
struct From<'r> {
    items: Vec<Item<'r>>,
    joins: Vec<Join>,
    merges: Merges,
    aliases: Vec<String>,
}

type Outer<'s, 'r> = Option<&'s Scope<'s, 'r>>;

impl<'r> From<'r> {
    fn scope<'s>(&'s self, dialect: Dialect, outer: Outer<'s, 'r>) -> Scope<'s, 'r> {
        let Self { items, merges, aliases, .. } = self;
        Scope { dialect, items, visible: 0..items.len(), merges: *merges, aliases, outer }
    }
}

/// Leaves a query that holds nothing.
pub(super) fn take(query: &mut Query) -> Query {
    let empty = Query {
        with: None,
        body: Box::new(nothing()),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    };
    mem::replace(query, empty)
}

fn nothing() -> SetExpr {
    SetExpr::Values(Values { explicit_row: false, value_keyword: false, rows: Vec::new() })
}

impl<'r> Walk<'r> {
    pub fn run(dialect: Dialect, parsed: Parsed, relations: &'r Relations) -> Analysis {
        let mut walk = Self {
            dialect,
            relations,
            analysis: Analysis::default(),
            has_plain_placeholders: parsed.has_plain_placeholders,
            has_backslash: parsed.has_backslash,
            is_unbounded: false,
            ctes: Vec::new(),
        };
        walk.query(parsed.query, None);
        if walk.is_unbounded || walk.analysis.uncertainty.is_some() {
            walk.analysis.conditions.clear();
        }
        walk.analysis
    }

    pub fn doubt(&mut self, why: Uncertainty) {
        self.analysis.uncertainty.get_or_insert(why);
    }

    /// Gives the column that it selects, if that is all it selects.
    pub fn query(&mut self, mut query: Query, outer: Outer<'_, 'r>) -> Option<UsedColumn> {
        let known_ctes = self.ctes.len();
        if let Some(with) = query.with.take() {
            self.with(with);
        }
        if !query.locks.is_empty() {
            self.doubt(Uncertainty::Locks);
        }
        if query.for_clause.is_some() || !query.pipe_operators.is_empty() {
            self.doubt(Uncertainty::Syntax);
        }
        let selected = match mem::replace(&mut *query.body, nothing()) {
            SetExpr::Select(select) => self.select(*select, query.order_by.take(), outer),
            body => {
                self.set(body, outer);
                None
            }
        };
        let scope = Scope::empty(self.dialect);
        self.expressions(&mut query.order_by, &scope);
        self.expressions(&mut query.limit_clause, &scope);
        self.expressions(&mut query.fetch, &scope);
        self.ctes.truncate(known_ctes);
        selected
    }

    fn with(&mut self, With { recursive, cte_tables, .. }: With) {
        let names =
            Vec::from_iter(cte_tables.iter().map(|it| self.dialect.name_of(&it.alias.name)));
        // SQLite needs no RECURSIVE for them to see themselves and each other.
        if recursive || self.dialect == Dialect::Sqlite {
            self.ctes.extend_from_slice(&names);
        }
        for (cte, name) in cte_tables.into_iter().zip(names) {
            self.query(*cte.query, None);
            self.ctes.push(name);
        }
    }

    fn set(&mut self, body: SetExpr, outer: Outer<'_, 'r>) {
        // A loop, since a long UNION is a deep tree.
        let mut next = vec![body];
        while let Some(body) = next.pop() {
            match body {
                SetExpr::Select(select) => drop(self.select(*select, None, outer)),
                SetExpr::Query(query) => drop(self.query(*query, outer)),
                SetExpr::SetOperation { left, right, .. } => next.extend([*right, *left]),
                SetExpr::Values(mut values) => {
                    self.expressions(&mut values, &Scope::empty(self.dialect));
                }
                SetExpr::Table(table) => {
                    let parts = table.schema_name.into_iter().chain(table.table_name);
                    self.table(&ObjectName::from(Vec::<Ident>::from_iter(parts)), None);
                }
                SetExpr::Insert(_)
                | SetExpr::Update(_)
                | SetExpr::Delete(_)
                | SetExpr::Merge(_) => {
                    self.analysis.writes = Writes::Yes;
                    self.doubt(Uncertainty::Syntax);
                }
            }
        }
    }

    fn select(
        &mut self,
        mut select: Select,
        mut order_by: Option<OrderBy>,
        outer: Outer<'_, 'r>,
    ) -> Option<UsedColumn> {
        if select.into.take().is_some() {
            self.analysis.writes = Writes::Yes;
            self.doubt(Uncertainty::Syntax);
        }
        if select.select_modifiers.as_ref().is_some_and(|it| it.sql_calc_found_rows) {
            self.doubt(Uncertainty::State("SQL_CALC_FOUND_ROWS".into()));
        }
        if !select.lateral_views.is_empty() || !select.connect_by.is_empty() {
            self.doubt(Uncertainty::Syntax);
        }
        let aliases = select.projection.iter().filter_map(|item| match item {
            SelectItem::ExprWithAlias { alias, .. } => Some(self.dialect.name_of(alias)),
            _ => None,
        });
        let mut from = From { aliases: aliases.collect(), ..From::default() };
        for tree in mem::take(&mut select.from) {
            self.tree(tree, &mut from, outer);
        }
        let joins = mem::take(&mut from.joins);
        let scope = from.scope(self.dialect, outer);
        joins.into_iter().for_each(|join| self.join(join, &scope));
        if let Some(condition) = &mut select.selection {
            self.conditions(condition, &scope, scope.visible.clone());
        }
        let selected = match &select.projection[..] {
            [SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }] => {
                scope.column(expr).and_then(exact)
            }
            _ => None,
        };
        self.expressions(&mut select, &scope);
        self.expressions(&mut order_by, &scope);
        selected
    }

    fn tree(&mut self, tree: TableWithJoins, from: &mut From<'r>, outer: Outer<'_, 'r>) {
        use JoinOperator as Op;
        let start = from.items.len();
        self.factor(tree.relation, from, outer);
        for join in tree.joins {
            let middle = from.items.len();
            self.factor(join.relation, from, outer);
            let (left, right) = (start..middle, middle..from.items.len());
            let (constraint, bounded, merges) = match join.join_operator {
                Op::Join(on) | Op::Inner(on) | Op::CrossJoin(on) | Op::StraightJoin(on) => {
                    (on, start..right.end, Merges::Left)
                }
                Op::Left(on) | Op::LeftOuter(on) => (on, right.clone(), Merges::Left),
                Op::Right(on) | Op::RightOuter(on) => (on, left.clone(), Merges::Any),
                Op::FullOuter(on) => (on, 0..0, Merges::Any),
                _ => return self.doubt(Uncertainty::Syntax),
            };
            if !matches!(constraint, JoinConstraint::On(_) | JoinConstraint::None) {
                from.merges = from.merges.max(merges);
            }
            from.joins.push(Join { constraint, left, right, bounded });
        }
    }

    fn factor(&mut self, factor: TableFactor, from: &mut From<'r>, outer: Outer<'_, 'r>) {
        let apart = Scope::empty(self.dialect);
        let (alias, function) = match factor {
            TableFactor::Table { sample: Some(_), .. }
            | TableFactor::Derived { sample: Some(_), .. } => {
                return self.doubt(Uncertainty::State("a random sample".into()));
            }
            TableFactor::Table { name, alias, args: None, version: None, with_hints, .. }
                if with_hints.is_empty() =>
            {
                return from.items.push(self.table(&name, alias));
            }
            TableFactor::Table { name, alias, args: Some(mut arguments), .. } => {
                let function = self.call(&name, &arguments.args, &apart);
                self.expressions(&mut arguments, &apart);
                (alias, function)
            }
            TableFactor::Function { name, alias, mut args, .. } => {
                let function = self.call(&name, &args, &apart);
                self.expressions(&mut args, &apart);
                (alias, function)
            }
            TableFactor::UNNEST { alias, mut array_exprs, .. } => {
                self.expressions(&mut array_exprs, &apart);
                (alias, Some("unnest".into()))
            }
            TableFactor::Derived { lateral, subquery, alias, .. } => {
                let scope = from.scope(self.dialect, outer);
                self.query(*subquery, lateral.then_some(&scope));
                (alias, None)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                // An alias hides the names inside.
                self.is_unbounded |= alias.is_some();
                return self.tree(*table_with_joins, from, outer);
            }
            _ => return self.doubt(Uncertainty::Syntax),
        };
        let name = alias.map(|alias| self.dialect.name_of(&alias.name)).or(function);
        from.items.push(Item { name, table: None });
    }

    fn table(&mut self, name: &ObjectName, alias: Option<TableAlias>) -> Item<'r> {
        let Some(name) = self.name(name) else { return Item { name: None, table: None } };
        let renames_columns = alias.as_ref().is_some_and(|alias| !alias.columns.is_empty());
        let alias = alias.map_or(name.name.clone(), |alias| self.dialect.name_of(&alias.name));
        let is_named =
            |it: &str| name.schema.is_none() && self.dialect.is_same_name(it, &name.name);
        let is_mysql = self.dialect == Dialect::MySql;
        let may_be_cte = self.ctes.iter().any(|cte| is_named(cte)) || is_mysql && is_named("dual");
        let relation = self.relations.get(&name).filter(|_| !may_be_cte && !renames_columns);
        let table = relation.map(|relation| (self.analysis.uses.len(), relation));
        // MySQL and MariaDB differ in where a CTE is seen, and in whether its case counts.
        if !may_be_cte || is_mysql {
            self.analysis.uses.push(Use { name, may_be_cte });
        }
        Item { name: Some(alias), table }
    }

    pub fn name(&mut self, name: &ObjectName) -> Option<Name> {
        let parts = name.0.iter().map(|part| Some(self.dialect.name_of(part.as_ident()?)));
        match parts.collect::<Option<Vec<String>>>().as_deref() {
            Some([name]) => Some(Name { schema: None, name: name.clone() }),
            Some([schema, name]) => Some(Name { schema: Some(schema.clone()), name: name.clone() }),
            _ => {
                self.doubt(Uncertainty::Syntax);
                None
            }
        }
    }
}
