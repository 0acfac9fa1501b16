//! Makes up a schema, statements on it, and writes. Values are few, so that most of them meet.

use fastrand::Rng;

/// With `"` for the database's quotes. Each has the integers `id`, `a` and `b`, and the texts `s` and `n`.
pub const TABLES: [&str; 6] = ["alpha", "beta", "delta", "kappa", "sigma", "\"Order Lines\""];

/// Some of these are equal as numbers, or without regard to case or trailing spaces.
const TEXTS: [&str; 5] = ["1", "01", "x", "X", "x "];

#[derive(Clone, Debug)]
pub enum Value {
    Integer(Option<i64>),
    Text(&'static str),
}

#[derive(Clone)]
struct Item {
    alias: &'static str,
    /// A view, a CTE and a derived table have only the integers.
    has_text: bool,
}

pub struct Generator {
    pub random: Rng,
    dialect: &'static str,
    /// The table that a CTE hides just now.
    hidden: Option<&'static str>,
}

impl Generator {
    pub fn new(dialect: &'static str, seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), dialect, hidden: None }
    }

    pub fn schema(&mut self) -> String {
        let mut script = String::new();
        for (at, table) in TABLES.iter().enumerate() {
            script += &format!(
                "CREATE TABLE {table} (id BIGINT PRIMARY KEY, a BIGINT, b BIGINT, s {{text}}, n {{text_nocase}});"
            );
            for column in ["a", "b", "s", "n"].into_iter().filter(|_| self.random.u8(..10) > 0) {
                script += &format!("CREATE INDEX by_{column}_{at} ON {table} ({column});");
            }
            for id in [0, 1, 2, 3, 5] {
                script += &format!("INSERT INTO {table} VALUES ({id}, {});", self.row());
            }
        }
        script += "CREATE VIEW gamma AS SELECT p.id, q.a, p.b FROM alpha p LEFT JOIN beta q ON q.id = p.a WHERE p.b = 1";
        self.quoted(script)
    }

    /// Changes one row at most. Gives its table too.
    pub fn write(&mut self) -> (&'static str, String) {
        let (table, id) = (self.pick(&TABLES), self.random.u8(..6));
        let delete = format!("DELETE FROM {table} WHERE id = {id}");
        let sql = match self.random.u8(..8) {
            0 => delete,
            1..4 => format!("{delete}; INSERT INTO {table} VALUES ({id}, {})", self.row()),
            4 => format!(
                "UPDATE {table} SET s = {}, n = {} WHERE id = {id}",
                self.text(),
                self.text()
            ),
            _ => format!(
                "UPDATE {table} SET {} = {} WHERE id = {id}",
                self.pick(&["a", "b"]),
                self.integer()
            ),
        };
        (table, self.quoted(sql))
    }

    /// It selects three integers. Each `?` takes one of the values.
    pub fn statement(&mut self) -> (String, Vec<Value>) {
        let sql = match self.random.u8(..8) {
            0 => {
                let (name, union) =
                    (self.pick(&TABLES[..2]), self.pick(&["UNION", "UNION ALL", "EXCEPT"]));
                // SQLite would take the CTE for a recursive one, and MariaDB has views read it.
                let body = std::iter::repeat_with(|| self.select(0, &[]))
                    .find(|it| !it.contains(name) && !it.contains("gamma"));
                self.hidden = Some(name);
                let main =
                    std::iter::repeat_with(|| self.select(1, &[])).find(|it| it.contains(name));
                let more = if self.random.bool() {
                    format!(" {union} {}", self.select(0, &[]))
                } else {
                    String::new()
                };
                format!("WITH {name} AS ({}) {}{more}", body.unwrap(), main.unwrap())
            }
            1 => format!("{} UNION {}", self.select(0, &[]), self.select(1, &[])),
            2 => self.select(1, &[]) + " ORDER BY 1, 2, 3 LIMIT 3",
            _ => self.select(1, &[]),
        };
        self.hidden = None;
        let (mut pieces, mut values) = (sql.split('?'), Vec::<Value>::new());
        let mut sql = pieces.next().unwrap().to_owned();
        for piece in pieces {
            values.push(match &piece[..1] {
                "i" => Value::Integer(Some(self.random.i64(0..5))),
                "o" => Value::Integer(Some(self.random.i64(0..10)).filter(|it| *it < 5)),
                "r" => values.last().unwrap().clone(),
                _ => Value::Text(self.pick(&TEXTS)),
            });
            sql = sql + "?" + &piece[1..];
        }
        (self.quoted(sql), values)
    }

    fn select(&mut self, depth: u8, outer: &[Item]) -> String {
        let (from, own, visible) = self.from(depth, outer);
        let [x, y, z] = [(); 3].map(|()| self.column(&own));
        let list = match self.random.u8(..8) {
            0 => format!("count(*) AS id, max({y}) AS a, min({z}) AS b"),
            1 => format!("{x} AS id, {y} AS a, count(*) OVER (PARTITION BY {z}) AS b"),
            2 | 3 if depth > 0 => {
                format!(
                    "{x} AS id, {y} AS a, ({}) AS b",
                    self.subquery(&visible, |_, _| "count(*)".into())
                )
            }
            _ => format!("{x} AS id, {y} AS a, {z} AS b"),
        };
        // A use that its WHERE bounds would hide a wrong bound from an ON.
        match own.len() > 1 && self.random.u8(..3) == 0 {
            true => format!("SELECT {list} FROM {from}"),
            false => format!(
                "SELECT {list} FROM {from} WHERE {}",
                self.conjunction(depth, &own, &visible)
            ),
        }
    }

    fn subquery(&mut self, outer: &[Item], list: fn(&mut Self, &[Item]) -> String) -> String {
        let (from, own, visible) = self.from(0, outer);
        format!(
            "SELECT {} FROM {from} WHERE {}",
            list(self, &own),
            self.conjunction(0, &own, &visible)
        )
    }

    /// Gives its own items, and all that can be seen. An inner alias often hides an outer one.
    fn from(&mut self, depth: u8, outer: &[Item]) -> (String, Vec<Item>, Vec<Item>) {
        let aliases = self.pick(&[["p", "q", "r"], ["q", "p", "u"], ["u", "p", "v"]]);
        let (mut sql, mut own) = (String::new(), Vec::new());
        for alias in &aliases[..self.pick(&[1, 1, 1, 2, 2, 2, 3]).min(2 + usize::from(depth))] {
            let (source, has_text) = match self.random.u8(..12) {
                0 if self.hidden.is_none() => ("gamma".to_owned(), false),
                1 | 2 if depth > 0 => {
                    let first = format!(
                        "SELECT id, a, b FROM {} ORDER BY 2, 3, 1 LIMIT 2",
                        self.pick(&TABLES)
                    );
                    (format!("({first})"), false)
                }
                3 if depth > 0 => {
                    (format!("({} ORDER BY 1, 2, 3 LIMIT 2)", self.select(0, &[])), false)
                }
                _ => {
                    let table = self.pick(&TABLES);
                    (table.to_owned(), self.hidden != Some(table))
                }
            };
            let item = [Item { alias, has_text }];
            if own.is_empty() {
                sql = format!("{source} {alias}");
            } else {
                let full = if self.dialect == "mysql" { "JOIN" } else { "FULL JOIN" };
                let kind =
                    self.pick(&["JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", full]);
                let both = [&own[..], &item].concat();
                let equal = format!("ON {} = {}", self.qualified(&own), self.qualified(&item));
                let constraint = match self.random.u8(..6) {
                    0 if own.len() == 1 => format!("USING ({})", self.pick(&["id", "a", "b"])),
                    1..4 => format!("{equal} AND {} = ?i", self.qualified(&both)),
                    _ => equal,
                };
                sql += &format!(" {kind} {source} {alias} {constraint}");
            }
            own.extend(item);
        }
        let unhidden = outer.iter().filter(|it| own.iter().all(|inner| inner.alias != it.alias));
        let visible = unhidden.chain(&own).cloned().collect();
        (sql, own, visible)
    }

    fn conjunction(&mut self, depth: u8, own: &[Item], visible: &[Item]) -> String {
        let first = self.condition(depth, own, visible);
        match self.random.u8(..8) {
            0 => format!(
                "{first} AND {} OR {}",
                self.condition(0, own, visible),
                self.condition(0, own, visible)
            ),
            1..4 => format!("{first} AND {}", self.condition(depth, own, visible)),
            _ => first,
        }
    }

    fn condition(&mut self, depth: u8, own: &[Item], visible: &[Item]) -> String {
        let (column, item) = (self.column(own), self.pick(own));
        let (text, is_loose) =
            (format!("{}.{}", item.alias, self.pick(&["s", "n"])), self.dialect != "postgres");
        match self.random.u8(..23) {
            0 => format!("{column} IN (?i, {})", self.integer()),
            1 | 13 => format!("(?o IS NULL OR {column} = ?r)"),
            18 => format!("{column} NOT IN (?i, 1)"),
            2 => format!("({column} = ?i OR {} = 1)", self.column(own)),
            3 => format!("{column} {}", self.pick(&["IS NULL", "<> 1", "= 2"])),
            4 if item.has_text => format!("{text} = ?t"),
            5 | 19 if item.has_text && is_loose => format!("{text} = ?i"),
            6 | 20 if is_loose => format!("{column} = ?t"),
            7 | 14..18 if visible.len() > own.len() => {
                format!("{} = ?i", self.qualified(&visible[..visible.len() - own.len()]))
            }
            8..12 if visible.len() > own.len() => format!("{column} = {}", self.qualified(visible)),
            7..10 if depth > 0 => {
                let operator = self.pick(&["IN", "NOT IN"]);
                format!("{column} {operator} ({})", self.subquery(visible, Self::column))
            }
            10..13 if depth > 0 => {
                let not = self.pick(&["", "NOT "]);
                format!("{not}EXISTS ({})", self.subquery(visible, |_, _| "1".into()))
            }
            _ => format!("{column} = ?i"),
        }
    }

    fn column(&mut self, own: &[Item]) -> String {
        match own.len() == 1 && self.random.bool() {
            true => self.pick(&["id", "a", "b"]).to_owned(),
            false => self.qualified(own),
        }
    }

    fn qualified(&mut self, items: &[Item]) -> String {
        format!("{}.{}", self.pick(items).alias, self.pick(&["id", "a", "b", "\"a\""]))
    }

    fn row(&mut self) -> String {
        [self.integer(), self.integer(), self.text(), self.text()].join(", ")
    }

    fn integer(&mut self) -> String {
        self.pick(&["0", "1", "1", "2", "3", "4", "NULL"]).to_owned()
    }

    fn text(&mut self) -> String {
        format!("'{}'", self.pick(&TEXTS))
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        self.random.choice(choices).unwrap().clone()
    }

    fn quoted(&self, sql: String) -> String {
        if self.dialect == "mysql" { sql.replace('"', "`") } else { sql }
    }
}
