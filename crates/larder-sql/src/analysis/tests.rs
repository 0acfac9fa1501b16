use Dialect::{MySql, Postgres, Sqlite};

use super::*;

/// `a`, `b` and `c` each have `id`, `x` and `name`, and a column that is named after them.
fn analyse(dialect: Dialect, sql: &str) -> Analysis {
    let column = |name: &str, kind: Option<Kind>| Column {
        name: name.into(),
        kind,
        is_time_or_number: kind != Some(Kind::Text),
        is_time_of_day: name == "at",
    };
    let relations = ["a", "b", "c"].map(|table| {
        let mut columns =
            Vec::from(["id", "x", &format!("{table}_n")].map(|it| column(it, Some(Kind::Integer))));
        columns.extend([column("name", Some(Kind::Text)), column("at", None)]);
        (Name { schema: None, name: table.into() }, Relation { schema: "s".into(), columns })
    });
    let (relations, sql) = (Relations::from(relations), sql.to_owned());
    let thread = std::thread::Builder::new().stack_size(STACK_SIZE);
    thread.spawn(move || Analysis::of(dialect, &sql, &relations)).unwrap().join().unwrap()
}

/// Such as `a0.id=$1 b1.x=a0.id`, where the digit is the position of the use.
fn bounds(dialect: Dialect, sql: &str) -> String {
    let analysis = analyse(dialect, sql);
    assert_eq!(analysis.uncertainty, None, "{sql}");
    let column =
        |it: &UsedColumn| format!("{}{}.{}", analysis.uses[it.of].name.name, it.of, it.name);
    let term = |term: &Term| match term {
        Term::Literal(Scalar::Integer(number)) => number.to_string(),
        Term::Literal(other) => format!("{other:?}"),
        Term::Argument(at) => format!("${}", at + 1),
        Term::Elements(at) => format!("${}[]", at + 1),
    };
    let spell = |it: &Condition| {
        let equals = match &it.equals {
            Equals::Column(other) => column(other),
            Equals::Terms(terms) => Vec::from_iter(terms.iter().map(term)).join(","),
        };
        let unless = it.unless_null.map(|at| format!("?{}", at + 1)).unwrap_or_default();
        format!("{}={equals}{unless}", column(&it.column))
    };
    Vec::from_iter(analysis.conditions.iter().map(spell)).join(" ")
}

#[test]
fn each_form_of_conjunct_gives_its_bound() {
    for (condition, expected) in [
        ("id = $1 AND ((-7 = x))", "a0.id=$1 a0.x=-7"),
        ("x IN (1, $2) AND name = 'it''s'", r#"a0.x=1,$2 a0.name=Text("it's")"#),
        ("x = ANY($1) AND id = ANY(ARRAY[1, 2])", "a0.x=$1[] a0.id=1,2"),
        ("($1::int8 IS NULL OR x = $1) AND (id = $2 OR $3 IS NULL)", "a0.x=$1?1 a0.id=$2?3"),
        ("$1 IS NULL OR x = $1", "a0.x=$1?1"),
        ("x IN (SELECT id FROM b WHERE x = 1)", "b1.x=1 a0.x=b1.id"),
        ("NOT EXISTS (SELECT 1 FROM b WHERE b_n = a_n AND a.id = 1)", "b1.b_n=a0.a_n"),
        ("id = 1 OR x = 2", ""),
        ("id = 1 AND x = 2 OR x = 3", ""),
        ("$1 IS NULL OR x = $1 OR id = 2", ""),
        ("NOT id = 1 AND x NOT IN (1) AND x <> ANY($1) AND x = ALL($1)", ""),
        ("id = 1.0 AND x = $1::int8 AND id::text = '1' AND x + 0 = 1 AND x IN (1, id)", ""),
        (r#"name = 'a' COLLATE "C" AND at = $1 AND name = x"#, ""),
        ("x IN (SELECT id FROM b UNION SELECT 1) AND x IN (SELECT max(id) FROM b)", ""),
    ] {
        assert_eq!(
            bounds(Postgres, &format!("SELECT * FROM a WHERE {condition}")),
            expected,
            "{condition}"
        );
    }
}

#[test]
fn an_on_bounds_only_the_sides_that_need_a_partner() {
    for (join, expected) in [
        ("JOIN b ON a.x = b.id", "a0.x=b1.id b1.id=a0.x"),
        ("LEFT JOIN b ON a.x = b.id AND a.id = 1", "b1.id=a0.x"),
        ("RIGHT JOIN b ON a.x = b.id AND b.x = 1", "a0.x=b1.id"),
        ("FULL JOIN b ON a.x = b.id", ""),
        ("LEFT JOIN b USING (x) WHERE x = 1", "b1.x=a0.x a0.x=1"),
        ("FULL JOIN b USING (x) WHERE x = 1", ""),
        ("RIGHT JOIN b USING (x) WHERE x = 1", "a0.x=b1.x"),
        ("LEFT JOIN (b JOIN c ON b.x = 1) ON c.id = 2", "b1.x=1 c2.id=2"),
        (", LATERAL (SELECT * FROM b WHERE b.x = a.id) l", "b1.x=a0.id"),
    ] {
        assert_eq!(bounds(Postgres, &format!("SELECT 1 FROM a {join}")), expected, "{join}");
    }
}

#[test]
fn a_name_that_may_mean_something_else_bounds_nothing() {
    for (dialect, sql) in [
        (Postgres, "SELECT * FROM (SELECT * FROM a LIMIT 1) a WHERE a.id = 1"),
        (Postgres, "WITH a AS (SELECT * FROM b) SELECT * FROM a WHERE id = 1"),
        (Postgres, "SELECT * FROM a t (x, id) WHERE id = 1"),
        (Postgres, "SELECT (SELECT 1 FROM b, (SELECT 1 a_n) d WHERE b.x = a_n) FROM a"),
        (Postgres, "SELECT * FROM (SELECT 1 x) d LEFT JOIN a USING (id) WHERE id = 1"),
        (Postgres, "SELECT (SELECT 1 FROM c a, b JOIN c ON c.x = a.id) FROM a"),
        (Postgres, "SELECT (SELECT 1 FROM b WHERE b.x = a.id) FROM (a JOIN c USING (id)) a"),
        (Postgres, "SELECT * FROM a WHERE other.a.id = 1"),
        (Sqlite, "SELECT (SELECT b.id AS a_n FROM b WHERE b.x = a_n) FROM a"),
        (Sqlite, "SELECT * FROM a WHERE id = ? AND x = ?1"),
        (MySql, "SELECT (SELECT 1 FROM b T, c WHERE c.x = t.id) FROM a t"),
        (MySql, "SELECT * FROM a WHERE id = 1 AND x = 2 XOR x = 3"),
        (MySql, "SELECT * FROM a WHERE id = 1 AND x || a_n"),
        (MySql, "SELECT * FROM a WHERE id = 1 AND BINARY name = 'a' OR x = 2"),
        (Sqlite, "SELECT * FROM a, b JOIN c USING (x)"),
        (MySql, r"SELECT * FROM a WHERE name = 'a\b'"),
        (MySql, "SELECT MATCH (name) AGAINST ('x') FROM a WHERE id = 1"),
    ] {
        assert_eq!(bounds(dialect, sql), "", "{sql}");
    }
}

#[test]
fn every_use_is_found_and_a_cte_is_none() {
    for (dialect, sql, expected) in [
        (
            Postgres,
            "SELECT (SELECT 1 UNION TABLE a) FROM b ORDER BY (SELECT 1 FROM c) LIMIT (SELECT 1 FROM d)",
            "b a c d",
        ),
        (
            Postgres,
            "SELECT sum(x) FILTER (WHERE EXISTS (SELECT FROM b)) OVER (ORDER BY (SELECT 1 FROM c)) FROM a",
            "a b c",
        ),
        (
            Postgres,
            "SELECT * FROM unnest(ARRAY(SELECT 1 FROM a)), (VALUES ((SELECT 1 FROM b))) v",
            "a b",
        ),
        (
            Postgres,
            "WITH a AS (SELECT * FROM a, b), b AS (SELECT * FROM a) SELECT * FROM b, s.a",
            "a b a",
        ),
        (Postgres, "SELECT interval '1 day', at::interval, interval FROM a", "a"),
        (Sqlite, "SELECT id, interval FROM a", "a"),
        (Postgres, r#"WITH "A" AS (SELECT 1) SELECT * FROM A"#, "a"),
        (Postgres, "SELECT * FROM (WITH a AS (SELECT 1) SELECT * FROM a) d, a", "a"),
        (
            Postgres,
            "WITH RECURSIVE t AS (SELECT * FROM a UNION SELECT * FROM t) SELECT * FROM t",
            "a",
        ),
        (Sqlite, "WITH t AS (SELECT * FROM a UNION SELECT * FROM T) SELECT * FROM t", "a"),
    ] {
        let analysis = analyse(dialect, sql);
        let names = Vec::from_iter(analysis.uses.iter().map(|it| it.name.name.as_str()));
        assert_eq!((names.join(" "), analysis.uncertainty), (expected.into(), None), "{sql}");
    }
}

#[test]
fn what_can_change_with_no_write_is_uncertain() {
    use Uncertainty::{Clock, Locks, State, Syntax, TimeFromText};
    for (dialect, sql, expected) in [
        (Postgres, "SELECT current_date", Some(Clock)),
        (Postgres, "SELECT * FROM a WHERE at > ' Today 10:00'", Some(Clock)),
        (Postgres, r"SELECT timestamp E'n\x6fw'", Some(Clock)),
        (Postgres, "SELECT age(at) FROM a", Some(Clock)),
        (Postgres, "SELECT name::date FROM a", Some(TimeFromText)),
        (Postgres, "SELECT date('no' || 'w')", Some(TimeFromText)),
        (Postgres, "SELECT max(at)::date, age(at, at), 'known', name::citext FROM a", None),
        (Postgres, "SELECT * FROM (SELECT * FROM a FOR SHARE) d", Some(Locks)),
        (Postgres, "SELECT a.xmax FROM a", Some(State("`xmax`".into()))),
        (Postgres, "SELECT * FROM a TABLESAMPLE SYSTEM (1)", Some(State("a random sample".into()))),
        (Postgres, "SELECT 1; SELECT 2", Some(Syntax)),
        (Sqlite, "SELECT date()", Some(Clock)),
        (Sqlite, "SELECT strftime('%s', 'NOW')", Some(Clock)),
        (Sqlite, "SELECT date(at, '+1 day'), 'now' FROM a", None),
        (Sqlite, "SELECT 1 WHERE 1 IN a", Some(Syntax)),
        (MySql, "SELECT @@time_zone", Some(State("a variable".into()))),
        (MySql, "SELECT unix_timestamp()", Some(Clock)),
        (MySql, "SELECT CAST(at AS DATETIME) FROM a", Some(Clock)),
        (MySql, "SELECT binary FROM a", Some(Syntax)),
        (MySql, "SELECT 1 /*M! + (SELECT x FROM a) */", Some(Syntax)),
    ] {
        assert_eq!(analyse(dialect, sql).uncertainty, expected, "{sql}");
    }
    assert_eq!(
        analyse(Postgres, "SELECT $1::text, coalesce($2, at)::date FROM a").time_arguments,
        [1]
    );
}

#[test]
fn a_write_is_found_wherever_it_stands() {
    for (sql, expected) in [
        ("WITH gone AS (DELETE FROM a RETURNING id) SELECT * FROM gone", Writes::Yes),
        ("WITH one AS (SELECT 1) INSERT INTO a SELECT * FROM one RETURNING id", Writes::Yes),
        ("SELECT * INTO copy FROM a", Writes::Yes),
        ("SELECT 1; UPDATE a SET x = 1", Writes::Yes),
        ("REFRESH MATERIALIZED VIEW a", Writes::Yes),
        ("CALL tidy()", Writes::Maybe),
        ("SELECT replace(name, 'a', 'b') FROM a FOR UPDATE", Writes::No),
        ("SHOW server_version", Writes::No),
    ] {
        assert_eq!(analyse(Postgres, sql).writes, expected, "{sql}");
    }
}

#[test]
fn no_length_or_depth_overflows_the_stack() {
    let shapes: [fn(usize) -> String; 8] = [
        |n| format!("SELECT 1 FROM a WHERE 1{} = x", " + 1".repeat(n)),
        |n| format!("SELECT 1 FROM a WHERE true{}", " AND true".repeat(n)),
        |n| format!("SELECT ('1'{})::date", "::text".repeat(n)),
        |n| format!("SELECT 1{}", " UNION SELECT 1".repeat(n)),
        |n| format!("SELECT 1 WHERE 1 IN (SELECT 1{})", " UNION SELECT 1".repeat(n)),
        |n| format!("SELECT {}1{}", "(".repeat(n), ")".repeat(n)),
        |n| format!("SELECT {}1{}", "(SELECT ".repeat(n), ")".repeat(n)),
        |n| format!("SELECT 1 FROM {}a{}", "(".repeat(n), " JOIN b ON true)".repeat(n)),
    ];
    for shape in shapes {
        assert_eq!(analyse(Postgres, &shape(20)).uncertainty, None, "{}", shape(2));
        for size in [45, 490, 4_000] {
            assert_eq!(analyse(Postgres, &shape(size)).writes, Writes::No);
        }
        assert_eq!(analyse(Postgres, &shape(100_000)).uncertainty, Some(Uncertainty::TooComplex));
    }
    let list = format!("SELECT 1 FROM a WHERE id IN (0{})", ", 1".repeat(30_000));
    assert_eq!(analyse(Postgres, &list).conditions.len(), 1);
}
