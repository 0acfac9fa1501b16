//! What a statement, a trigger or a routine may change.
//!
//! sqlparser knows no procedural language. So its tokenizer finds where each write begins, and its
//! parser reads that statement. Whatever else could change a row is not understood.

use sqlparser::tokenizer::Token;

use crate::tokens::{Dialect, Name, is_any};
use crate::write::{self, Write};

pub(crate) const WRITES: [&str; 6] = ["insert", "update", "delete", "merge", "replace", "truncate"];

/// The other statements that are understood outside a routine.
const READS: [&str; 5] = ["select", "with", "values", "table", "show"];

/// Statements in a routine that can change rows, or what a name means, in ways that no parser tells.
const OPAQUE: [&str; 9] =
    ["alter", "copy", "create", "drop", "import", "load", "refresh", "rename", "reset"];

/// What a statement in a routine can follow, besides `;` and a label.
const BEFORE_STATEMENT: [&str; 7] = ["atomic", "begin", "do", "else", "loop", "repeat", "then"];

/// What running a text may change.
#[derive(Debug, Default)]
pub struct Effects {
    /// The tables that its own statements write.
    pub writes: Vec<Write>,
    /// Each name that is called like a function. Those that are routines may write more.
    pub calls: Vec<Name>,
    /// The procedures that it calls.
    pub procedures: Vec<Name>,
    /// If not, it may write any table.
    pub is_understood: bool,
}

impl Effects {
    /// Of the statements that an application sends.
    pub fn of_statements(dialect: Dialect, sql: &str) -> Self {
        let Some(tokens) = dialect.tokens(sql) else { return Self::default() };
        let is_known = |statement: &[Token]| {
            let first = statement.iter().find(|token| **token != Token::LParen);
            first.is_none() || is_any(first, &WRITES) || is_any(first, &READS)
        };
        let mut effects = Self::of_tokens(dialect, sql, &tokens);
        effects.is_understood &= tokens.split(|token| *token == Token::SemiColon).all(is_known);
        effects
    }

    /// Of the body of a trigger or routine, with or without the CREATE before it.
    pub fn of_routine(dialect: Dialect, body: &str) -> Self {
        let tokens = dialect.tokens(body).unwrap_or_default();
        let start = match is_any(tokens.first(), &["create"]) {
            true => tokens.iter().position(|token| is_any(Some(token), &["begin", "return"])),
            false => Some(0),
        };
        // The catalogue gives no text to a user who may not see it.
        let Some(start) = start.filter(|_| !tokens.is_empty()) else { return Self::default() };
        let mut effects = Self::of_tokens(dialect, body, &tokens[start..]);
        // MySQL's catalogue shows `'it''s'` as `'it's'`, after which code can look like a string.
        let hides_code = |token: &Token| match token {
            Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => text.contains(';'),
            _ => false,
        };
        effects.is_understood &= !(dialect == Dialect::MySql && tokens.iter().any(hides_code));
        effects
    }

    fn of_tokens(dialect: Dialect, sql: &str, tokens: &[Token]) -> Self {
        let mut effects = Self { calls: dialect.calls(tokens), ..Self::default() };
        let renames = dialect == Dialect::Postgres && sql.to_lowercase().contains("search_path");
        effects.is_understood =
            effects.scan(dialect, tokens).is_some() && !dialect.runs_comments(sql) && !renames;
        effects
    }

    /// Goes on past what it does not understand, so that the lists hold what can be known.
    fn scan(&mut self, dialect: Dialect, tokens: &[Token]) -> Option<()> {
        let (mut at, mut outcome) = (0, Some(()));
        while at < tokens.len() {
            let (before, word) = (at.checked_sub(1).map(|at| &tokens[at]), tokens.get(at));
            let begins_statement = is_any(before, &BEFORE_STATEMENT)
                || matches!(before, None | Some(Token::SemiColon | Token::Colon));
            let is_opaque = is_any(word, &OPAQUE)
                || dialect == Dialect::Postgres && is_any(word, &["do", "set"]);
            let mut length = 1;
            if before == Some(&Token::Period) {
                // A column, such as `NEW.update`.
            } else if begins_write(before, word, tokens.get(at + 1), begins_statement) {
                match write::parse(dialect, &tokens[at..]) {
                    Some((writes, parsed)) => {
                        self.writes.extend(writes);
                        length = parsed.max(1);
                    }
                    None => outcome = None,
                }
            } else if is_any(word, &["call"]) {
                let last = at + if tokens.get(at + 2) == Some(&Token::Period) { 3 } else { 1 };
                match tokens.get(last).and_then(|_| dialect.name_at(tokens, last)) {
                    Some(procedure) => self.procedures.push(procedure),
                    None => outcome = None,
                }
            } else if is_any(word, &["execute"]) || begins_statement && is_opaque {
                outcome = None;
            }
            at += length;
        }
        outcome
    }
}

fn begins_write(
    before: Option<&Token>,
    word: Option<&Token>,
    after: Option<&Token>,
    begins_statement: bool,
) -> bool {
    let is_lock = is_any(word, &["update"]) && is_any(before, &["for", "key"]);
    let is_function =
        is_any(word, &["insert", "replace", "truncate"]) && after == Some(&Token::LParen);
    // These are not reserved, so elsewhere they are names.
    let is_name = is_any(word, &["merge", "truncate"])
        && !begins_statement
        && !is_any(after, &["into", "table"]);
    is_any(word, &WRITES) && !is_lock && !is_function && !is_name
}

#[cfg(test)]
mod tests {
    use Dialect::{MySql, Postgres, Sqlite};

    use super::*;

    fn tables(effects: Effects) -> Option<String> {
        let name = |Write { table, .. }: Write| {
            Vec::from_iter(table.schema.into_iter().chain([table.name])).join(".")
        };
        effects
            .is_understood
            .then(|| Vec::from_iter(effects.writes.into_iter().map(name)).join(" "))
    }

    #[test]
    fn a_statement_is_known_by_the_tables_that_it_writes() {
        for (dialect, sql, written) in [
            (Postgres, "SELECT replace(a, 'update t', '') FROM t FOR NO KEY UPDATE", ""),
            (Postgres, "UPDATE ONLY Public.\"T\" SET n = 1 FROM u RETURNING *", "public.T"),
            (
                Postgres,
                "WITH d AS (DELETE FROM a USING z RETURNING *) INSERT INTO b SELECT 1",
                "a b",
            ),
            (Postgres, "INSERT INTO a VALUES (1) ON CONFLICT (id) DO UPDATE SET n = 2", "a"),
            (Postgres, "MERGE INTO a USING b ON a.id = b.id WHEN MATCHED THEN DELETE", "a"),
            (Postgres, "TRUNCATE a, b; UPDATE /* why */ c SET n = $1", "a b c"),
            (MySql, "INSERT t SET n = 1 ON DUPLICATE KEY UPDATE n = 2", "t"),
            (MySql, "DELETE s FROM stats s JOIN u ON u.id = s.id", "stats u"),
            (MySql, "DELETE QUICK FROM `t` WHERE n = ?", "t"),
            (MySql, "UPDATE a JOIN x.b ON a.id = b.id SET b.n = 1", "a x.b"),
            (MySql, "REPLACE t VALUES (1)", "t"),
            (Sqlite, "INSERT OR REPLACE INTO [t] VALUES (?1); UPDATE OR IGNORE u SET n = 1", "t u"),
        ] {
            let found = tables(Effects::of_statements(dialect, sql));
            assert_eq!(found.as_deref(), Some(written), "{sql}");
        }
    }

    #[test]
    fn no_modifier_or_list_hides_a_table() {
        for sql in [
            "UPDATE LOW_PRIORITY IGNORE t SET n = 1",
            "UPDATE IGNORE t SET n = 1",
            "UPDATE a, t SET t.n = 1",
            "DELETE a, t FROM a, t",
            "DELETE FROM x USING a, t AS x",
            "INSERT DELAYED t VALUES (1)",
            "SELECT 1 /*!; UPDATE t SET n = 1 */",
        ] {
            let found = tables(Effects::of_statements(MySql, sql));
            assert!(found.is_none_or(|found| found.split(' ').any(|name| name == "t")), "{sql}");
        }
    }

    #[test]
    fn any_other_statement_is_not_understood() {
        for sql in [
            "DO $$ BEGIN END $$",
            "EXPLAIN ANALYZE SELECT 1",
            "COPY t FROM STDIN",
            "ALTER TABLE t ADD n int",
            "TRUNCATE t CASCADE",
            "SELECT set_config('search_path', 'b', true)",
            "SELECT 'unclosed",
        ] {
            assert_eq!(tables(Effects::of_statements(Postgres, sql)), None, "{sql}");
        }
    }

    #[test]
    fn a_long_statement_is_understood_only_if_it_inserts_rows() {
        let rows = format!("INSERT INTO t VALUES (1){}", ", (2)".repeat(50_000));
        assert_eq!(tables(Effects::of_statements(MySql, &rows)).as_deref(), Some("t"));
        let after = format!("WITH added AS ({rows}) UPDATE u SET n = 1");
        let before = format!("WITH added AS (INSERT INTO u VALUES (1)) {rows}");
        assert_eq!(tables(Effects::of_statements(Postgres, &after)).as_deref(), Some("t u"));
        assert_eq!(tables(Effects::of_statements(Postgres, &before)).as_deref(), Some("u t"));
        for (terms, understood) in [(1_000, true), (100_000, false)] {
            let sum = format!("UPDATE t SET n = 1{}", "+1".repeat(terms));
            assert_eq!(Effects::of_statements(MySql, &sum).is_understood, understood);
        }
    }

    #[test]
    fn a_routine_is_known_by_the_statements_among_its_control_flow() {
        for (dialect, body, written) in [
            (Postgres, "BEGIN NEW.updated_at := now(); RETURN NEW; END", Some("")),
            (
                Postgres,
                "DECLARE n t.id%TYPE; BEGIN IF TG_OP = 'DELETE' THEN DELETE FROM a; ELSE
                 INSERT INTO b VALUES (1) RETURNING id INTO n; END IF; RETURN NULL; END",
                Some("a b"),
            ),
            (Postgres, "BEGIN EXECUTE format('DELETE FROM %I', name); END", None),
            (Postgres, "BEGIN SET LOCAL ROLE other; END", None),
            (MySql, "SET NEW.at = NOW()", Some("")),
            (MySql, "BEGIN again: WHILE @n DO INSERT a SET n = 1; END WHILE; END", Some("a")),
            (MySql, "BEGIN SET @a = 'it's'; DELETE FROM a; SET @b = 'it's'; END", None),
            (MySql, "", None),
            (Sqlite, "CREATE TRIGGER t AFTER UPDATE OF n ON a BEGIN DELETE FROM b; END", Some("b")),
        ] {
            assert_eq!(tables(Effects::of_routine(dialect, body)).as_deref(), written, "{body}");
        }
    }

    #[test]
    fn calls_are_listed_wherever_they_stand() {
        let body = "BEGIN IF a.Check_It(1) THEN CALL x.recount(2); END IF; END";
        let effects = Effects::of_routine(Postgres, body);
        let name =
            |schema: &str, name: &str| Name { schema: Some(schema.into()), name: name.into() };
        assert!(effects.is_understood && effects.calls.contains(&name("a", "check_it")));
        assert_eq!(effects.procedures, [name("x", "recount")]);
    }

    #[test]
    fn only_an_update_that_keeps_its_key_is_of_the_triggers_own_row() {
        for (update, column) in [
            ("SET n = 0 WHERE id = NEW.id", Some("id")),
            ("SET n = 0 WHERE n > 0 AND (OLD.id = posts.id)", Some("id")),
            ("SET n = 0 WHERE id = NEW.id OR n > 0", None),
            ("SET n = 0 WHERE id = NEW.parent", None),
            ("SET (n, id) = (0, 1) WHERE id = NEW.id", None),
            ("SET n = 0 FROM other WHERE other.id = NEW.id", None),
            ("SET n = 0", None),
        ] {
            let effects = Effects::of_routine(Postgres, &format!("UPDATE posts {update};"));
            assert_eq!(effects.writes[0].own_row_by.as_deref(), column, "{update}");
        }
    }
}
