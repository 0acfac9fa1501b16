//! What decides the result of a SELECT: the tables that it uses, the conditions that bound those uses,
//! and whatever else could change it.
//!
//! Only what is known to be safe is passed. The rest is an [`Uncertainty`], or gives no bound.

mod clock;
mod conditions;
mod expressions;
mod functions;
mod parse;
mod scope;
mod walk;

use std::collections::HashMap;

pub use self::clock::names_the_clock;
pub use self::functions::is_deterministic;
use self::walk::Walk;
use crate::tokens::{Dialect, Name};

/// The stack that [`Analysis::of`] may need. The parser recurses, with large frames in a debug build.
pub const STACK_SIZE: usize = 64 << 20;

/// What the catalogue says about the names in a statement.
pub type Relations = HashMap<Name, Relation>;

/// A table or a view.
#[derive(Clone, Debug, Default)]
pub struct Relation {
    /// Where it was found.
    pub schema: String,
    /// All that a name can refer to.
    pub columns: Vec<Column>,
}

/// A column of a [`Relation`].
#[derive(Clone, Debug)]
pub struct Column {
    /// As the catalogue spells it.
    pub name: String,
    /// `None` unless its equality is byte equality.
    pub kind: Option<Kind>,
    /// Whether it is declared to hold times or numbers, and so no text such as `now`.
    pub is_time_or_number: bool,
    /// Whether it holds times without a date.
    pub is_time_of_day: bool,
}

/// Values of different kinds may be equal in the database, though their bytes differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Booleans too.
    Integer,
    /// Text.
    Text,
    /// UUIDs too.
    Bytes,
}

/// A value that can bound a use.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scalar {
    /// A boolean is 0 or 1.
    Integer(i64),
    /// Text.
    Text(String),
    /// A UUID is its 16 bytes.
    Bytes(Vec<u8>),
}

impl Scalar {
    /// Its kind.
    pub fn kind(&self) -> Kind {
        match self {
            Self::Integer(_) => Kind::Integer,
            Self::Text(_) => Kind::Text,
            Self::Bytes(_) => Kind::Bytes,
        }
    }
}

/// One alias of a table or view, in one scope.
#[derive(Debug)]
pub struct Use {
    /// As the statement names it.
    pub name: Name,
    /// Whether the name may mean a CTE instead, so that there need be no such table.
    pub may_be_cte: bool,
}

/// An exact column of one use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsedColumn {
    /// The position of the use.
    pub of: usize,
    /// As the catalogue spells it.
    pub name: String,
    /// Its kind.
    pub kind: Kind,
}

/// What every row of a use must meet if it is to affect the result.
#[derive(Debug, PartialEq)]
pub struct Condition {
    /// The column that is compared.
    pub column: UsedColumn,
    /// With what.
    pub equals: Equals,
    /// The position of an argument that lifts the condition by being NULL.
    pub unless_null: Option<usize>,
}

/// The other side of a [`Condition`].
#[derive(Clone, Debug, PartialEq)]
pub enum Equals {
    /// One of these.
    Terms(Vec<Term>),
    /// This column, of the same kind, in some row of another use.
    Column(UsedColumn),
}

/// Values that a statement or its caller gives.
#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    /// One in the text.
    Literal(Scalar),
    /// The argument at this position, counted from 0.
    Argument(usize),
    /// The elements of that argument, which is an array.
    Elements(usize),
}

/// Why the result may change though no table that it uses is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Uncertainty {
    /// It is no single SELECT, or has syntax that is not known.
    Syntax,
    /// It is too long or too deep.
    TooComplex,
    /// It locks rows.
    Locks,
    /// It has a keyword or text that reads the clock.
    Clock,
    /// It makes a time of text that could be such as `now`.
    TimeFromText,
    /// It reads this, which the server or the session keeps.
    State(String),
}

/// Whether a statement changes data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Writes {
    /// Not by itself. A function that it calls may.
    #[default]
    No,
    /// Its text does not tell.
    Maybe,
    /// It does.
    Yes,
}

/// The facts about one statement. With an `uncertainty` the lists may lack something.
#[derive(Debug, Default)]
pub struct Analysis {
    /// Every use of a table or view.
    pub uses: Vec<Use>,
    /// What could bound them.
    pub conditions: Vec<Condition>,
    /// The functions that it calls. See [`is_deterministic`].
    pub calls: Vec<Name>,
    /// On Postgres, operators and names of fields. Each calls a function if the application has made one so.
    pub possible_calls: Vec<String>,
    /// The positions of the arguments that it makes times of. See [`names_the_clock`].
    pub time_arguments: Vec<usize>,
    /// How many arguments it takes.
    pub arguments: usize,
    /// Whether it reads the session's user or settings.
    pub reads_session: bool,
    /// Whether it changes data.
    pub writes: Writes,
    /// The first that was found.
    pub uncertainty: Option<Uncertainty>,
}

impl Analysis {
    /// Of a SELECT. It takes up to [`STACK_SIZE`].
    ///
    /// A use that is not in `relations` gets no bound. So a first call with none tells which to give.
    pub fn of(dialect: Dialect, sql: &str, relations: &Relations) -> Self {
        let mut analysis = Self::of_text(dialect, sql, relations, false);
        let is_partial =
            matches!(analysis.uncertainty, Some(Uncertainty::Syntax | Uncertainty::TooComplex));
        if is_partial && analysis.writes == Writes::No {
            analysis.writes = parse::writes(dialect, sql);
        }
        analysis
    }

    /// Like [`of`](Self::of), for the body of a view or function, which may be a whole CREATE VIEW.
    pub fn of_definition(dialect: Dialect, sql: &str, relations: &Relations) -> Self {
        Self::of_text(dialect, sql, relations, true)
    }

    fn of_text(dialect: Dialect, sql: &str, relations: &Relations, is_definition: bool) -> Self {
        match parse::parse(dialect, sql, is_definition) {
            Ok(parsed) => Walk::run(dialect, parsed, relations),
            Err(why) => Self::uncertain(why),
        }
    }

    /// Of a statement about which nothing is known.
    pub fn uncertain(why: Uncertainty) -> Self {
        Self { uncertainty: Some(why), ..Self::default() }
    }
}

#[cfg(test)]
mod tests;
