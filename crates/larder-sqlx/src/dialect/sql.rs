//! Building a statement together with its arguments.

use larder_core::Result;
use sqlx::error::BoxDynError;
use sqlx::{Arguments, Database, Execute, SqlStr};

use super::Driver;

/// Binds one of several values: a column of a row, or a part of a key.
pub type Binder<'a, DB> = &'a (
        dyn Fn(usize, &mut <DB as sqlx::Database>::Arguments) -> Result<(), BoxDynError>
            + Send
            + Sync
    );

/// Takes the position of one of several keys, and of one of its parts.
pub type BindKeyPart<'a, DB> = dyn Fn(usize, usize, &mut <DB as Database>::Arguments) -> Result<(), BoxDynError>
    + Send
    + Sync
    + 'a;

/// SQL in which every name is quoted and every value is bound.
pub struct Sql<DB: Driver> {
    pub text: String,
    pub arguments: DB::Arguments,
}

impl<DB: Driver> Sql<DB> {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), arguments: DB::Arguments::default() }
    }

    pub fn push(&mut self, text: &str) -> &mut Self {
        self.text.push_str(text);
        self
    }

    /// Appends `separator` unless this is the first item of a list.
    pub fn separate(&mut self, position: usize, separator: &str) -> &mut Self {
        self.push(if position == 0 { "" } else { separator })
    }

    /// Appends a placeholder for the value that `bind` adds.
    pub fn bind(
        &mut self,
        bind: impl FnOnce(&mut DB::Arguments) -> Result<(), BoxDynError>,
    ) -> Result<&mut Self> {
        bind(&mut self.arguments).map_err(sqlx::Error::Encode)?;
        self.arguments
            .format_placeholder(&mut self.text)
            .map_err(|error| sqlx::Error::Encode(error.into()))?;
        Ok(self)
    }

    pub fn bind_text(&mut self, text: &str) -> Result<&mut Self> {
        self.bind(|arguments| DB::add_text(arguments, text))
    }

    /// Appends `(a, b, ..)`. The last item is repeated up to a power of two, so that lists of all
    /// lengths share a few prepared statements.
    pub fn bind_list(&mut self, length: usize, bind: Binder<'_, DB>) -> Result<&mut Self> {
        self.push("(");
        for position in 0..length.next_power_of_two() {
            let item = position.min(length.saturating_sub(1));
            self.separate(position, ", ").bind(|arguments| bind(item, arguments))?;
        }
        Ok(self.push(")"))
    }
}

impl<DB: Driver> std::fmt::Debug for Sql<DB> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

/// sqlx gives a query's SQL only by taking the query apart.
pub struct QueryParts<DB: Database> {
    pub sql: SqlStr,
    pub statement: Option<DB::Statement>,
    pub arguments: Result<Option<DB::Arguments>, BoxDynError>,
    pub persistent: bool,
}

impl<DB: Database> QueryParts<DB> {
    pub fn of<'q>(mut query: impl Execute<'q, DB>) -> Self {
        let (arguments, persistent) = (query.take_arguments(), query.persistent());
        let statement = query.statement().cloned();
        Self { sql: query.sql(), statement, arguments, persistent }
    }

    pub(crate) fn with_comment(self, comment: Option<String>) -> Self {
        let Some(comment) = comment else { return self };
        let sql = sqlx::AssertSqlSafe([self.sql.as_str(), &comment].concat());
        Self { sql: sqlx::SqlSafeStr::into_sql_str(sql), ..self }
    }
}

impl<DB: Database> Execute<'_, DB> for QueryParts<DB> {
    fn sql(self) -> SqlStr {
        self.sql
    }

    fn statement(&self) -> Option<&DB::Statement> {
        self.statement.as_ref()
    }

    fn take_arguments(&mut self) -> Result<Option<DB::Arguments>, BoxDynError> {
        std::mem::replace(&mut self.arguments, Ok(None))
    }

    fn persistent(&self) -> bool {
        self.persistent
    }
}

impl<DB: Database> std::fmt::Debug for QueryParts<DB> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.sql.as_str())
    }
}
