//! What a database says about a table, as plain data. Each dialect fills it in.

mod name;

use std::collections::BTreeMap;

use larder_core::KeyKind;
use larder_core::guard::TableGuards;
use larder_sql::analysis::{Column, Kind, Relation};
use xxhash_rust::xxh3::xxh3_64;

pub use self::name::TableName;

/// Hashes of what the catalogue says about a table, which are the same on every node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub table: TableName,
    /// Changes with whatever can change its rows and fire no trigger.
    pub of_rows: u64,
    /// Changes with the rest of its description.
    of_definition: u64,
}

impl Version {
    pub fn new(schema: &str, name: &str) -> Self {
        Self { table: TableName::new(Some(schema), name), of_rows: 0, of_definition: 0 }
    }

    /// The order of the facts does not matter.
    pub fn add(&mut self, bears_on_rows: bool, fact: &str) {
        let hash = if bears_on_rows { &mut self.of_rows } else { &mut self.of_definition };
        *hash = hash.wrapping_add(xxh3_64(fact.as_bytes()));
    }
}

/// A trigger, a function or a procedure of the application's.
#[derive(Debug, Default)]
pub struct Routine {
    pub name: String,
    pub body: String,
    /// Whether it is in a language other than SQL's.
    pub is_opaque: bool,
    /// Where it looks for a name, if not where its caller does. `None` among them is the session's path.
    pub schemas: Option<Vec<Option<String>>>,
}

/// A function or an operator, on Postgres.
#[derive(Debug)]
pub struct Function {
    pub name: String,
    pub body: FunctionBody,
    /// Changes when it is replaced. Its text would not do, which is spelled to suit the reader's `search_path`.
    pub version: String,
}

#[derive(Debug)]
pub enum FunctionBody {
    BuiltIn {
        is_immutable: bool,
    },
    /// In C, or of an extension.
    Native {
        is_immutable: bool,
    },
    /// The SELECTs that make up its result.
    Sql(Vec<String>),
    Unknown,
}

#[derive(Debug, Default)]
pub struct Catalog {
    pub schema: String,
    pub name: String,
    /// Whether names of columns that differ in case alone are the same.
    folds_case: bool,
    /// Or anything else that is not a table.
    pub is_view: bool,
    /// On Postgres, the tables that this one is a partition of, or inherits from.
    pub parents: Vec<TableName>,
    /// On MySQL, such as MyISAM.
    pub engine_without_transactions: Option<String>,
    pub columns: Vec<CatalogColumn>,
    pub uniques: Vec<Unique>,
    /// The foreign keys that point here.
    pub foreign_keys: Vec<ForeignKey>,
    /// The first column of each index, and the columns of its own foreign keys.
    pub indexed: Vec<String>,
    /// On MySQL, whether the user may have been granted only some columns, and sees no others.
    pub may_hide_columns: bool,
    /// On MariaDB, the expressions of its virtual columns, which may read the clock.
    pub computed_on_read: Vec<String>,
    /// On Postgres, whether it is a materialized view.
    pub is_materialized: bool,
    /// What it is, if the server itself changes its rows, or another does.
    pub written_elsewhere: Option<&'static str>,
    /// Whether a trigger of the application's may store a new row by itself, so that the INSERT returns none.
    pub diverts_inserts: bool,
    /// On Postgres, whether one of them may wait for COMMIT.
    pub has_deferred_triggers: bool,
    pub triggers: Vec<Routine>,
    /// On Postgres, whether a rule rewrites statements on it.
    pub has_rules: bool,
    /// On Postgres, its defaults, checks and policies, which may call routines.
    pub expressions: Vec<String>,
    pub view_definition: Option<String>,
    /// On Postgres, whether row-level security is on.
    pub has_row_security: bool,
    /// Whether that applies to the role which described the table.
    pub row_security_applies: bool,
    /// The conditions of the policies that concern a SELECT, for any role.
    pub policies: Vec<String>,
    /// On Postgres, the tables that its definition as a view or its policies are bound to.
    pub bound_tables: Vec<TableName>,
    /// Whether its policies depend on other tables.
    pub policies_read_tables: bool,
    /// On Postgres, whether one of Larder's triggers is switched off.
    pub has_disabled_capture: bool,
    /// On MySQL, whether the user may not see the text of Larder's triggers.
    pub hides_capture: bool,
    /// On SQLite, whether a constraint makes room for a row by deleting others.
    pub replaces_on_conflict: bool,
    /// The text of Larder's triggers.
    pub capture_source: Vec<String>,
    /// On Postgres, the tables that inherit from this one, and whether each is a partition.
    pub children: Vec<(TableName, bool)>,
    /// On MySQL, the names of Larder's triggers.
    pub capture_triggers: Vec<String>,
    /// On MySQL, the tables whose writes cascade into this one, unseen by its triggers.
    pub silent_writers: Vec<TableName>,
    /// On MySQL, the position of the column whose generated value an INSERT reports.
    pub auto_increment: Option<usize>,
    /// On SQLite, the columns and collations of each of `uniques`, or `None` for expressions.
    pub replaced_by: Vec<Option<Vec<(String, String)>>>,
    /// On SQLite, the columns that a generated column in a unique index may be computed from.
    pub generated_key_inputs: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct CatalogColumn {
    pub name: String,
    pub type_name: String,
    /// `Opaque` unless two values are equal exactly when they are spelled the same.
    pub kind: KeyKind,
    /// Whether the role may not read it.
    pub is_hidden: bool,
    /// Follows a bound value that would otherwise not be compared as the column's type.
    pub cast: String,
    /// On Postgres, the type as a cast names it. On MySQL, as the table declares it.
    pub declared_type: String,
    /// If it is an enum: each label that equals no other value, and how an image spells it.
    pub labels: Option<BTreeMap<String, String>>,
    /// On Postgres, whether the type may hold a float, whose text a session can round.
    pub may_round: bool,
    /// On Postgres, how a virtual generated column is computed.
    pub virtual_expression: Option<String>,
    pub default_lookup: Option<DefaultLookup>,
}

/// How to learn the default that a column got from an INSERT which returned no row.
#[derive(Debug, PartialEq)]
pub struct DefaultLookup {
    /// What the INSERT must give in place of the default, if anything.
    pub insert: Option<String>,
    pub select: String,
}

impl CatalogColumn {
    pub fn new(name: String, type_name: String, kind: KeyKind) -> Self {
        let (cast, declared_type, may_round, virtual_expression, default_lookup) =
            Default::default();
        Self {
            name,
            type_name,
            kind,
            is_hidden: false,
            labels: None,
            cast,
            declared_type,
            may_round,
            virtual_expression,
            default_lookup,
        }
    }

    pub fn exact_kind(&self) -> Option<Kind> {
        match self.kind {
            KeyKind::Integer => Some(Kind::Integer),
            KeyKind::Text => Some(Kind::Text),
            KeyKind::Bytes => Some(Kind::Bytes),
            KeyKind::Opaque => None,
        }
    }

    /// Whether the values in its images may name guards.
    pub fn names_guards(&self) -> bool {
        self.kind != KeyKind::Opaque || self.labels.is_some()
    }

    pub fn can_be_guarded(&self) -> bool {
        self.kind != KeyKind::Opaque && !self.is_hidden
    }

    /// By the names that Postgres and SQLite give those types.
    fn is_time_or_number(&self) -> bool {
        let name = self.type_name.to_lowercase();
        let starts = ["date", "time", "float", "double", "real", "numeric"];
        self.kind == KeyKind::Integer
            || self.kind == KeyKind::Opaque && starts.iter().any(|start| name.starts_with(start))
    }
}

/// Whether the text of a trigger has what keeps a statement from writing its row.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub fn may_skip_row(source: &str) -> bool {
    let bare: String = source.to_lowercase().split_whitespace().collect();
    bare.contains("returnnull") || bare.contains("raise(ignore")
}

#[derive(Debug)]
pub struct Unique {
    pub columns: Vec<String>,
    /// The condition of a partial index.
    pub predicate: Option<String>,
}

impl Unique {
    /// Whether a piece of SQL has the column's name as a word.
    pub fn mentions(sql: &str, column: &str) -> bool {
        Self::mentions_of(sql, column) > 0
    }

    /// How often it has.
    pub fn mentions_of(sql: &str, column: &str) -> usize {
        let (sql, column) = (sql.to_lowercase(), column.to_lowercase());
        let is_whole = |&(at, _): &(usize, &str)| {
            !sql[..at].ends_with(is_word) && !sql[at + column.len()..].starts_with(is_word)
        };
        sql.match_indices(&column).filter(is_whole).count()
    }
}

#[derive(Debug)]
pub struct ForeignKey {
    pub table: TableName,
    /// The columns of this table whose change sets off `on_update`.
    pub referenced: Vec<String>,
    pub on_delete: Action,
    pub on_update: Action,
}

/// What a foreign key does to the rows that refer to a changed one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Nothing,
    Cascade,
    /// SET NULL or SET DEFAULT.
    Overwrite,
    /// For an update: whatever a delete does.
    AsDelete,
}

impl Action {
    pub fn named(action: &str) -> Self {
        match action {
            "NO ACTION" | "RESTRICT" => Self::Nothing,
            "CASCADE" => Self::Cascade,
            _ => Self::Overwrite,
        }
    }
}

impl Catalog {
    pub fn new(schema: String, name: String, folds_case: bool) -> Self {
        Self { schema, name, folds_case, ..Self::default() }
    }

    /// A trigger of the application's may change a row after RETURNING has read it.
    pub fn has_other_triggers(&self) -> bool {
        !self.triggers.is_empty()
    }

    /// Whether it is a table or a materialized view, whose writes delete its guards.
    pub fn holds_rows(&self) -> bool {
        self.view_definition.is_none() && self.unfollowed().is_none()
    }

    /// What it is, if no guard tells when its rows change.
    pub fn unfollowed(&self) -> Option<&'static str> {
        let is_known = !self.is_view || self.is_materialized || self.view_definition.is_some();
        self.written_elsewhere
            .or((!is_known).then_some("a foreign or virtual table"))
            .or(self.engine_without_transactions.as_ref().map(|_| "a table without transactions"))
            .or(self.table_name().is_bookkeeping().then_some("a table of Larder's or sqlx's"))
    }

    pub fn is_unique(&self, column: usize) -> bool {
        self.uniques.iter().any(|unique| {
            unique.predicate.is_none()
                && matches!(&unique.columns[..], [only] if self.find(only) == Some(column))
        })
    }

    pub fn relation(&self) -> Relation {
        let columns = self.columns.iter().map(|column| Column {
            name: column.name.clone(),
            kind: column.exact_kind(),
            is_time_or_number: column.is_time_or_number(),
            is_time_of_day: column.type_name == "time",
        });
        Relation { schema: self.schema.clone(), columns: columns.collect() }
    }

    /// Whether a trigger skips updates that change nothing, and none skips any other.
    pub fn skips_only_redundant_updates(&self) -> bool {
        let sources = || self.triggers.iter().map(|trigger| &trigger.body);
        let is_built_in = |source: &String| source == "suppress_redundant_updates_trigger";
        let always_returns_new = |source: &String| {
            let bare: String = source.to_lowercase().split_whitespace().collect();
            let replaces_new = ["new:=", "new=", "intonew;", "intonewfrom"];
            bare.contains("return")
                && bare.split("return").skip(1).all(|rest| rest.starts_with("new;"))
                && !replaces_new.iter().any(|text| bare.contains(text))
        };
        sources().any(is_built_in)
            && sources().all(|source| is_built_in(source) || always_returns_new(source))
    }

    pub fn table_name(&self) -> TableName {
        TableName::new(Some(&self.schema), &self.name)
    }

    pub fn guards(&self) -> TableGuards {
        TableGuards::new(&self.schema, &self.name)
    }

    /// The position of a column.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| self.is_same_column(&column.name, name))
    }

    pub fn is_same_column(&self, one: &str, other: &str) -> bool {
        one == other || self.folds_case && one.eq_ignore_ascii_case(other)
    }

    pub fn capture_has(&self, text: &str) -> bool {
        self.capture_source.iter().any(|source| source.contains(text))
    }
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
