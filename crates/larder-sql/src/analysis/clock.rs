//! Text that reads the clock once it is made a time, as `'now'` does on Postgres and SQLite.

use sqlparser::ast::{
    BinaryOperator, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Value,
};

use super::Uncertainty;
use super::scope::Scope;
use super::walk::Walk;
use crate::tokens::Dialect;

/// The first words of Postgres's types that hold no time. Any other may be, or be built of, one.
const TIMELESS_TYPES: &str = "bigint bit bool boolean box bpchar bytea char character cidr circle \
    citext decimal double float float4 float8 geography geometry halfvec hstore inet int int2 int4 \
    int4range int8 int8range integer interval json jsonb jsonpath lquery ltree macaddr money name \
    numeric numrange oid point polygon real regconfig smallint text tsquery tsvector uuid varbit \
    varchar vector xml";

/// A cast to one of these looks a name up.
const CATALOGUE_TYPES: &str =
    "regclass regcollation regnamespace regoper regoperator regproc regprocedure regrole regtype";

/// Functions whose result is a time or a number.
const MAKE_TIMES: &str = "date date_bin date_trunc datetime generate_series julianday make_date \
    make_time make_timestamp make_timestamptz time timezone to_date to_timestamp unixepoch";

/// Functions whose result is one of their arguments.
const CHOOSE: &str = "coalesce greatest ifnull least max min nullif";

/// Whether the database may read the clock if it makes a time of this text.
pub fn names_the_clock(dialect: Dialect, text: &str) -> bool {
    let words = match dialect {
        Dialect::Postgres => "now today tomorrow yesterday",
        Dialect::Sqlite => "now subsec subsecond",
        Dialect::MySql => return false,
    };
    // In an array or a range, quotes and backslashes may stand within a word.
    let text = text.to_ascii_lowercase().replace(['"', '\\'], "");
    text.split(|c: char| !c.is_ascii_alphabetic()).any(|word| is_among(word, words))
}

pub(super) fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

impl<'r> Walk<'r> {
    /// Postgres gives a literal whatever type its place needs.
    pub fn any_literal(&mut self, value: &Value) {
        if self.dialect == Dialect::Postgres {
            self.time_literal(value);
        }
    }

    pub fn cast(&mut self, operand: &Expr, to: &DataType, scope: &Scope<'_, 'r>) {
        if self.dialect == Dialect::MySql && first_word(to).starts_with("date") {
            self.date_of(operand, scope);
        }
        if self.dialect != Dialect::Postgres || is_timeless(to) {
            return;
        }
        if is_among(&first_word(to), CATALOGUE_TYPES) {
            self.doubt(Uncertainty::State("the catalogue".into()));
        }
        self.time(operand, scope);
    }

    pub fn time_function(&mut self, name: &str, arguments: &[FunctionArg], scope: &Scope<'_, 'r>) {
        let times = match (self.dialect, name, arguments.len()) {
            (Dialect::Postgres, "age", 1) | (Dialect::MySql, "unix_timestamp", 0) => {
                return self.doubt(Uncertainty::Clock);
            }
            (Dialect::MySql, "date" | "timestamp" | "unix_timestamp", _) => {
                return arguments
                    .iter()
                    .take(1)
                    .filter_map(expression_of)
                    .for_each(|it| self.date_of(it, scope));
            }
            // With one argument, the name of a type is a cast.
            (Dialect::Postgres, "date" | "time" | "timestamp" | "timestamptz" | "timetz", 1)
            | (Dialect::Postgres, "daterange" | "tsrange" | "tstzrange", 1)
            | (Dialect::Sqlite, "date" | "datetime" | "julianday" | "time" | "unixepoch", _) => {
                0..1
            }
            (Dialect::Sqlite, "strftime", _) => 1..2,
            (Dialect::Sqlite, "timediff", _) => 0..2,
            _ => return,
        };
        for at in times {
            // SQLite takes a time that is left out to be now.
            match arguments.get(at).and_then(expression_of) {
                Some(operand) => self.time(operand, scope),
                None => self.doubt(Uncertainty::Clock),
            }
        }
    }

    /// MySQL takes a time of day to be today's.
    fn date_of(&mut self, operand: &Expr, scope: &Scope<'_, 'r>) {
        if scope.column(operand).is_some_and(|(_, column)| column.is_time_of_day) {
            self.doubt(Uncertainty::Clock);
        }
    }

    /// Doubts an operand that is made a time, unless it cannot name the clock or can be checked later.
    fn time(&mut self, operand: &Expr, scope: &Scope<'_, 'r>) {
        use BinaryOperator::{Divide, Minus, Multiply, Plus};
        if let Some(position) = self.argument(operand) {
            return self.analysis.time_arguments.push(position);
        }
        match operand {
            Expr::Value(value) if !matches!(value.value, Value::Placeholder(_)) => {
                self.time_literal(&value.value);
            }
            Expr::Nested(inner) => self.time(inner, scope),
            // That cast is looked at by itself.
            Expr::Cast { data_type, .. }
                if self.dialect == Dialect::Postgres && is_time(data_type) => {}
            Expr::Cast { expr, .. } => self.time(expr, scope),
            Expr::Array(array) => array.elem.iter().for_each(|item| self.time(item, scope)),
            Expr::Case { conditions, else_result, .. } => {
                let results = conditions.iter().map(|it| &it.result).chain(else_result.as_deref());
                results.for_each(|result| self.time(result, scope));
            }
            Expr::BinaryOp { op: Plus | Minus | Multiply | Divide, .. }
            | Expr::AtTimeZone { .. }
            | Expr::Interval(_) => {}
            Expr::TypedString(typed) if is_time(&typed.data_type) => {}
            Expr::Function(function) => {
                let name = function.name.to_string().to_ascii_lowercase();
                match &function.args {
                    _ if is_among(&name, MAKE_TIMES) => {}
                    FunctionArguments::List(list) if is_among(&name, CHOOSE) => {
                        let arguments = list.args.iter().filter_map(expression_of);
                        arguments.for_each(|argument| self.time(argument, scope));
                    }
                    _ if name == "now" || name.starts_with("current_") => {
                        self.doubt(Uncertainty::Clock)
                    }
                    _ => self.doubt(Uncertainty::TimeFromText),
                }
            }
            _ if scope.column(operand).is_some_and(|(_, column)| column.is_time_or_number) => {}
            _ => self.doubt(Uncertainty::TimeFromText),
        }
    }

    fn time_literal(&mut self, value: &Value) {
        if value.clone().into_string().is_some_and(|text| names_the_clock(self.dialect, &text)) {
            self.doubt(Uncertainty::Clock);
        } else if self.dialect == Dialect::Sqlite && matches!(value, Value::HexStringLiteral(_)) {
            self.doubt(Uncertainty::TimeFromText);
        }
    }
}

fn expression_of(argument: &FunctionArg) -> Option<&Expr> {
    let (FunctionArg::Unnamed(arg)
    | FunctionArg::Named { arg, .. }
    | FunctionArg::ExprNamed { arg, .. }) = argument;
    if let FunctionArgExpr::Expr(expression) = arg { Some(expression) } else { None }
}

fn first_word(data_type: &DataType) -> String {
    let text = data_type.to_string().to_ascii_lowercase();
    text.trim_start_matches("pg_catalog.").split([' ', '(', '[']).next().unwrap_or_default().into()
}

fn is_timeless(data_type: &DataType) -> bool {
    is_among(&first_word(data_type), TIMELESS_TYPES)
}

fn is_time(data_type: &DataType) -> bool {
    is_among(&first_word(data_type), "date time timestamp timestamptz timetz")
}
