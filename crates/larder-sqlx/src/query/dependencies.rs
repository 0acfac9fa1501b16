//! What a query or an entry says it depends on.

use std::sync::Arc;

use larder_core::guard::{Guard, Guards};
use larder_core::model::Model;
use larder_core::{KeyText, Result};

use crate::catalog::TableName;
use crate::dialect::Dialect;
use crate::node::{Client, Database};
use crate::schema::{Schema, Statement, Table};

#[derive(Debug)]
pub(crate) enum Dependency {
    Model(&'static Model),
    Table(TableName),
    /// The rows under a value of the id (`None`) or of an index.
    Rows(&'static Model, Option<usize>, KeyText),
    Tag {
        family: Guard,
        key: Guard,
    },
}

/// What the declarations come to.
#[derive(Clone, Default)]
pub(crate) struct Resolved {
    /// Sorted, so that the order of the declarations does not matter.
    pub guards: Vec<Guard>,
    /// Those whose every write counts.
    tables: Vec<Arc<Table>>,
    /// Those whose writes count by the keys of their models.
    keyed: Vec<Arc<Table>>,
    /// What reads all of each view.
    views: Vec<Arc<Statement>>,
    /// Of the keys and tags, which a model may declare.
    pub families: Vec<Guard>,
    cause: Option<String>,
}

impl Resolved {
    pub fn uncached_because(&self) -> Option<&str> {
        let of_tables = self.tables.iter().filter_map(|table| table.uncached_because());
        let of_keys = self.keyed.iter().filter_map(|table| table.keys_uncached_because());
        let of_views = self.views.iter().filter_map(|view| view.reads.uncached_because.as_deref());
        of_tables.chain(of_keys).chain(of_views).chain(self.cause.as_deref()).next()
    }

    pub fn is_local_only(&self) -> bool {
        self.tables.iter().chain(&self.keyed).any(|table| table.is_local_only)
    }

    pub fn is_outdated(&self) -> bool {
        self.tables.iter().any(|table| table.is_outdated())
            || self.keyed.iter().any(|table| !table.has_reliable_keys())
            || self.views.iter().any(|view| view.is_outdated())
    }

    /// Adds the tables of the models that declare its keys and tags, which only a load needs.
    pub async fn complete<DB: Dialect>(
        &mut self,
        Database { pool, schema, .. }: &Database<DB>,
    ) -> Result<()> {
        for family in &self.families {
            self.keyed.extend_from_slice(&schema.reads_of_family(pool, family).await?.tables);
        }
        for table in &self.keyed {
            schema.report.note_use(table);
            schema.rely_on_models(pool, table).await;
        }
        Ok(())
    }

    pub fn names_tables(&self) -> bool {
        !(self.tables.is_empty() && self.keyed.is_empty())
    }

    /// A loader's declarations stand for SQL on the pool, which runs outside its scope.
    pub fn refuse_policies(&mut self, key: &str, schema: &Schema) {
        if self
            .tables
            .iter()
            .chain(&self.keyed)
            .any(|it| it.is_scoped && it.catalog.has_row_security)
        {
            self.refuse(key, "a table with row-level security", schema);
        }
    }

    /// For a scope with a `search_path`, in which a declared name may mean another table than on the pool.
    pub fn refuse_tables(&mut self, key: &str, schema: &Schema) {
        if self.names_tables() {
            self.refuse(
                key,
                "a table that the scope's `search_path` finds, and the pool may not",
                schema,
            );
        }
    }

    fn refuse(&mut self, key: &str, what: &str, schema: &Schema) {
        let cause = format!(
            "`{key}` is not cached in a scope, since it is declared to read {what}; run its SQL on `&cx`, and declare nothing"
        );
        schema.report.note_query(key, Some(cause.clone()));
        self.cause = Some(cause);
    }

    fn add_table(&mut self, table: &Arc<Table>, schema: &Schema) {
        schema.report.note_use(table);
        self.guards.push(table.any_change.clone());
        self.tables.push(table.clone());
    }
}

pub(crate) async fn resolve<DB: Dialect>(
    client: &Client<DB>,
    dependencies: &[Dependency],
) -> Result<Resolved> {
    let (Database { pool, schema, .. }, mut resolved) = (&*client.database(), Resolved::default());
    for dependency in dependencies {
        match dependency {
            Dependency::Model(model) => {
                resolved.add_table(&schema.plan(pool, model).await?.table, schema)
            }
            Dependency::Table(name) => match schema.relation(pool, name).await? {
                Some(view) if view.catalog.is_view && view.catalog.unfollowed().is_none() => {
                    let all = format!("SELECT * FROM {}", view.catalog.table_name().quoted::<DB>());
                    let view = schema.statement(pool, &all).await?;
                    view.tables().for_each(|table| resolved.add_table(table, schema));
                    resolved.guards.extend(view.definitions());
                    resolved.views.push(view);
                }
                found => resolved.add_table(&schema.require_table(name, found)?, schema),
            },
            Dependency::Rows(model, index, key) => {
                let plan = schema.plan(pool, model).await?;
                let Guards { common, by_key } =
                    &index.map_or(&plan.by_id, |index| &plan.indexes[index]).content_guards;
                resolved.guards.extend(
                    common.iter().cloned().chain(by_key.iter().map(|by_key| by_key.guard(key))),
                );
                resolved.keyed.push(plan.table.clone());
            }
            Dependency::Tag { family, key } => {
                resolved.guards.extend([family.clone(), key.clone()]);
                resolved.families.push(family.clone());
            }
        }
    }
    resolved.guards.sort_by(|a, b| a.name().cmp(b.name()));
    resolved.guards.dedup();
    Ok(resolved)
}

/// Appends the guards to an entry's key: callers that declare different things share no entry.
pub(crate) fn spell(guards: &[Guard], out: &mut KeyText) {
    out.group(|out| guards.iter().for_each(|guard| out.text(guard.name())));
}

/// The methods that declare a dependency, for a type that has `fn depend(self, Dependency)`.
macro_rules! declarations {
    ($declared:ty) => {
        /// Any write to the model's table invalidates it.
        pub fn depends_on<M: larder_core::Cached>(self) -> $declared {
            self.depend(Dependency::Model(M::model()))
        }

        /// Any write to this table invalidates it. A view stands for the tables behind it, and a
        /// materialized view is written by `REFRESH`.
        pub fn depends_on_table(self, table: &str) -> $declared {
            self.depend(Dependency::Table($crate::catalog::TableName::new(None, table)))
        }

        /// Like [`depends_on_table`](Self::depends_on_table), in another schema.
        pub fn depends_on_table_in(self, schema: &str, table: &str) -> $declared {
            self.depend(Dependency::Table($crate::catalog::TableName::new(Some(schema), table)))
        }

        /// Any write to this row invalidates it.
        pub fn depends_on_row<M: larder_core::Cached>(
            self,
            id: impl larder_core::AsKey<M::Id>,
        ) -> $declared {
            self.depend(Dependency::Rows(
                M::model(),
                None,
                KeyText::spelled(|out| id.spell_key(out)),
            ))
        }

        /// Any write to a row that has or gets this index value invalidates it, as in
        /// `depends_on_lookup(ProductByCategoryId(7))`.
        pub fn depends_on_lookup<L: larder_core::Lookup>(self, lookup: L) -> $declared {
            let key = KeyText::of(&lookup.into_key());
            self.depend(Dependency::Rows(
                <L::Model as larder_core::Cached>::model(),
                Some(L::INDEX),
                key,
            ))
        }

        /// Invalidating this tag or key invalidates it.
        pub fn tag<G: larder_core::Tag>(self, tag: G) -> $declared {
            self.depend(Dependency::Tag {
                family: G::family().guard(),
                key: larder_core::model::family::guard_of(&tag),
            })
        }
    };
}

pub(crate) use declarations;
