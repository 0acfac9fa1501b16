//! Chooses, for each use of a table, the guards that cover every row which can affect a query's result.
//!
//! Each bound holds by itself, whatever the data. So they can be applied one after the other, and a use
//! may take its values from any use that was bounded before it.

use std::sync::Arc;

use larder_core::guard::Guard;
use larder_core::{KeyPart, KeyText};
use larder_sql::analysis::{Condition, Equals, Scalar, Term, UsedColumn};

use crate::dialect::Argument;
use crate::node::Witnessed;
use crate::schema::{Statement, Table};

/// Past this many values, a use gets its table's guard.
pub(super) const MOST_VALUES: usize = 200;

pub(super) struct Bounds {
    pub uses: Vec<Use>,
    /// Each comes after those that it needs.
    pub witnesses: Vec<Witness>,
}

pub(super) struct Use {
    pub table: Arc<Table>,
    /// A column, and the values that the statement or its arguments give it.
    pub given: Option<(usize, Vec<Scalar>)>,
    /// A column, and the position of the witness that has its values. `given` then stands in for those.
    pub joined: Option<(usize, usize)>,
}

/// The values of a column, in the rows within the bound of a use.
#[derive(PartialEq)]
pub(super) struct Witness {
    pub of: usize,
    pub column: usize,
}

/// How few writes a bound is likely to let through, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    GivenUnique,
    JoinedUnique,
    Argument,
    Joined,
    /// Every caller has the same value, as with a status or a flag.
    Constant,
}

enum Source {
    Given(Vec<Scalar>),
    Joined(Witness),
    /// The use that it is joined to has these values already.
    Shared(usize),
}

impl Bounds {
    pub fn new(statement: &Statement, arguments: &[Argument]) -> Self {
        let unbounded =
            |table: &Arc<Table>| Use { table: table.clone(), given: None, joined: None };
        let mut bounds =
            Self { uses: statement.tables().map(unbounded).collect(), witnesses: Vec::new() };
        // SQLite takes some arguments to be NULL if one is missing.
        let applies = |condition: &&Condition| {
            let is_lifted = |at: usize| matches!(arguments.get(at), None | Some(Argument::Null));
            statement.arguments <= arguments.len() && !condition.unless_null.is_some_and(is_lifted)
        };
        let conditions = Vec::from_iter(statement.conditions.iter().filter(applies));
        let mut is_chosen = vec![false; bounds.uses.len()];
        loop {
            let open = conditions.iter().filter(|it| !is_chosen[it.column.of]);
            let offers = open.filter_map(|it| Some((it.column.of, bounds.offer(it, arguments)?)));
            let Some((of, (_, column, source))) = offers.min_by_key(|(_, (rank, ..))| *rank) else {
                break;
            };
            is_chosen[of] = true;
            bounds.choose(of, column, source);
        }
        for condition in conditions {
            if let Some((_, column, Source::Given(values))) = bounds.offer(condition, arguments) {
                bounds.uses[condition.column.of].given.get_or_insert((column, values));
            }
        }
        bounds
    }

    fn choose(&mut self, of: usize, column: usize, source: Source) {
        let witness = match source {
            Source::Given(values) => return self.uses[of].given = Some((column, values)),
            Source::Shared(witness) => witness,
            Source::Joined(new) => {
                self.witnesses.iter().position(|it| *it == new).unwrap_or_else(|| {
                    self.witnesses.push(new);
                    self.witnesses.len() - 1
                })
            }
        };
        self.uses[of].joined = Some((column, witness));
    }

    fn offer(
        &self,
        condition: &Condition,
        arguments: &[Argument],
    ) -> Option<(Rank, usize, Source)> {
        let (table, column) = self.locate(&condition.column)?;
        table.guards_by(column).filter(|_| table.column_keys.is_recorded())?;
        let (source, is_constant) = match &condition.equals {
            Equals::Terms(terms) => {
                let mut values = values_of(terms, arguments)?;
                values.sort();
                values.dedup();
                let fits = values.iter().all(|value| value.kind() == condition.column.kind);
                let is_constant = terms.iter().all(|term| matches!(term, Term::Literal(_)));
                (
                    (fits && values.len() <= MOST_VALUES).then_some(Source::Given(values))?,
                    is_constant,
                )
            }
            Equals::Column(other) => (self.joined(other)?, false),
        };
        let is_flag = table.catalog.columns[column].type_name.to_lowercase().starts_with("bool");
        let rank = match (&source, table.catalog.is_unique(column)) {
            (Source::Given(_), true) => Rank::GivenUnique,
            (_, true) => Rank::JoinedUnique,
            _ if is_constant || is_flag => Rank::Constant,
            (Source::Given(_), _) => Rank::Argument,
            _ => Rank::Joined,
        };
        Some((rank, column, source))
    }

    fn joined(&self, other: &UsedColumn) -> Option<Source> {
        let ((table, column), bound) = (self.locate(other)?, &self.uses[other.of]);
        match (&bound.joined, &bound.given) {
            (None, None) => None,
            (Some((by, witness)), _) if *by == column => Some(Source::Shared(*witness)),
            (None, Some((by, values))) if *by == column => Some(Source::Given(values.clone())),
            // A view may see rows that a policy hides from the statement that reads the witnesses.
            _ if table.catalog.has_row_security => None,
            _ => Some(Source::Joined(Witness { of: other.of, column })),
        }
    }

    /// A child table may have a column that its root lacks.
    pub fn locate(&self, used: &UsedColumn) -> Option<(&Table, usize)> {
        let table = &self.uses[used.of].table;
        let column = table.catalog.find(&used.name)?;
        (table.catalog.columns[column].exact_kind() == Some(used.kind)).then_some((table, column))
    }

    /// Those that follow from the statement and its arguments, and so are the same on every node.
    pub fn known_guards(&self) -> impl Iterator<Item = Guard> {
        self.uses.iter().flat_map(|bound| {
            let is_bounded = bound.given.is_some() || bound.joined.is_some();
            // A write whose rows are unknown deletes one of these.
            let wide =
                is_bounded.then(|| [bound.table.whole.clone(), bound.table.guards.lookups()]);
            let own = bound.joined.is_none().then(|| bound.given_guards());
            wide.into_iter().flatten().chain(own.into_iter().flatten())
        })
    }

    /// The rest, given the values of the witnesses. With none, no join is followed.
    pub fn joined_guards(&self, values: &Witnessed) -> Vec<Guard> {
        let of_use = |bound: &Use| {
            let (column, witness) = bound.joined?;
            Some(match values.get(witness).and_then(Option::as_ref) {
                Some(values) => bound
                    .guards(column, values.iter().map(|it| KeyText::spelled(|out| out.text(it)))),
                None => bound.given_guards(),
            })
        };
        let mut guards = Vec::from_iter(self.uses.iter().filter_map(of_use).flatten());
        guards.sort_by(|a, b| a.name().cmp(b.name()));
        guards.dedup();
        guards
    }
}

impl Use {
    fn given_guards(&self) -> Vec<Guard> {
        let spell = |value: &Scalar| {
            KeyText::spelled(|out| match value {
                Scalar::Integer(number) => number.spell(out),
                Scalar::Text(text) => text.spell(out),
                Scalar::Bytes(bytes) => bytes.spell(out),
            })
        };
        match &self.given {
            Some((column, values)) => self.guards(*column, values.iter().map(spell)),
            None => vec![self.table.any_change.clone()],
        }
    }

    fn guards(&self, column: usize, values: impl Iterator<Item = KeyText>) -> Vec<Guard> {
        match self.table.guards_by(column) {
            Some(guards) => values.map(|value| guards.guard(&value)).collect(),
            None => vec![self.table.any_change.clone()],
        }
    }
}

/// NULL equals nothing, so it adds no value.
pub(super) fn values_of(terms: &[Term], arguments: &[Argument]) -> Option<Vec<Scalar>> {
    let mut values = Vec::new();
    for term in terms {
        match term {
            Term::Literal(value) => values.push(value.clone()),
            Term::Argument(at) | Term::Elements(at) => match (arguments.get(*at)?, term) {
                (Argument::Null, _) => {}
                (Argument::One(value), Term::Argument(_)) => values.push(value.clone()),
                (Argument::Many(all, _), Term::Elements(_)) => values.extend_from_slice(all),
                _ => return None,
            },
        }
    }
    Some(values)
}
