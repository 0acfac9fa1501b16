//! What a query or an entry says it depends on.

use std::sync::Arc;

use larder_core::guard::{Guard, Guards};
use larder_core::model::Model;
use larder_core::{KeyText, Result};

use crate::catalog::TableName;
use crate::dialect::Dialect;
use crate::node::Client;
use crate::schema::Table;

#[derive(Debug)]
pub(crate) enum Dependency {
    Model(&'static Model),
    Table(TableName),
    /// The rows under a value of the id (`None`) or of an index.
    Rows(&'static Model, Option<usize>, KeyText),
    Guards([Guard; 2]),
}

/// What the declarations come to.
#[derive(Default)]
pub(crate) struct Resolved {
    /// Sorted, so that the order of the declarations does not matter.
    pub guards: Vec<Guard>,
    pub tables: Vec<Arc<Table>>,
    pub uncached_because: Option<String>,
}

pub(crate) async fn resolve<DB: Dialect>(
    client: &Client<DB>,
    dependencies: &[Dependency],
) -> Result<Resolved> {
    let (schema, pool) = (&client.node.database.schema, &client.node.database.pool);
    let (mut guards, mut tables) = (Vec::new(), Vec::new());
    for dependency in dependencies {
        match dependency {
            Dependency::Model(model) => {
                let table = schema.plan(pool, model).await?.table.clone();
                guards.push(table.any_change.clone());
                tables.push(table);
            }
            Dependency::Table(name) => {
                let table = schema.table(pool, name).await?;
                schema.report.note_use(&table);
                guards.push(table.any_change.clone());
                tables.push(table);
            }
            Dependency::Rows(model, index, key) => {
                let plan = schema.plan(pool, model).await?;
                let Guards { common, by_key } =
                    &index.map_or(&plan.by_id, |index| &plan.indexes[index]).content_guards;
                guards.extend(
                    common.iter().cloned().chain(by_key.iter().map(|by_key| by_key.guard(key))),
                );
                tables.push(plan.table.clone());
            }
            Dependency::Guards(given) => guards.extend_from_slice(given),
        }
    }
    guards.sort_by(|a, b| a.name().cmp(b.name()));
    guards.dedup();
    let uncached_because = tables.iter().find_map(|table| table.uncached_because.clone());
    Ok(Resolved { guards, tables, uncached_because })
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

        /// Any write to a table that has no model invalidates it.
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
            self.depend(Dependency::Guards([
                G::family().guard(),
                larder_core::model::family::guard_of(&tag),
            ]))
        }
    };
}

pub(crate) use declarations;
