//! What the functions that a query calls come to, and changes of the application's own.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use larder_core::Result;
use larder_core::guard::Guard;
use larder_sql::Name;
use larder_sql::analysis::is_deterministic;
use xxhash_rust::xxh3::xxh3_64;

use super::Schema;
use crate::catalog::{Function, FunctionBody};
use crate::dialect::Dialect;

/// The application's functions of one name, as they were when a query was analysed.
#[derive(Debug)]
pub(super) struct Overloads {
    pub guard: Guard,
    is_outdated: AtomicBool,
}

impl Overloads {
    pub fn is_outdated(&self) -> bool {
        self.is_outdated.load(SeqCst)
    }
}

#[derive(Default)]
pub(super) struct Calls {
    /// The SQL that they run, which is to be analysed in turn.
    pub statements: Vec<String>,
    pub overloads: Vec<Arc<Overloads>>,
    /// One whose result may change with no write.
    pub unknown: Option<String>,
}

impl Calls {
    /// True if the application has written a function of this name.
    fn add<DB: Dialect>(&mut self, name: &str, certain: &[Name], functions: &[Function]) -> bool {
        let bodies =
            Vec::from_iter(functions.iter().filter(|it| it.name == name).map(|it| &it.body));
        let spellings = Vec::from_iter(certain.iter().filter(|it| it.name == name));
        let is_certain = !spellings.is_empty();
        let is_listed = is_certain && spellings.iter().all(|it| is_deterministic(DB::SQL, it));
        let mut is_known = !bodies.is_empty() || is_listed || !is_certain;
        for body in &bodies {
            match body {
                FunctionBody::BuiltIn { .. } if !is_certain => {}
                FunctionBody::BuiltIn { is_immutable } | FunctionBody::Native { is_immutable } => {
                    is_known &= *is_immutable || is_listed;
                }
                FunctionBody::Sql(statements) => self.statements.extend_from_slice(statements),
                FunctionBody::Unknown => is_known = false,
            }
        }
        if !is_known {
            self.unknown.get_or_insert_with(|| name.to_owned());
        }
        bodies.iter().any(|body| matches!(body, FunctionBody::Sql(_) | FunctionBody::Unknown))
    }
}

impl Schema {
    /// A name counts for every function that has it, in any schema.
    pub(super) async fn calls<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
        certain: &[Name],
        possible: &[String],
    ) -> Result<Calls> {
        let mut names = Vec::from_iter(certain.iter().map(|it| &it.name).chain(possible).cloned());
        names.sort();
        names.dedup();
        let (functions, mut calls) = (DB::functions(connection, &names).await?, Calls::default());
        for name in names {
            if calls.add::<DB>(&name, certain, &functions) {
                calls.overloads.push(self.note_overloads(&name, &functions).await);
            }
        }
        Ok(calls)
    }

    /// Looks once at every function in use.
    pub(super) async fn refresh_functions<DB: Dialect>(
        &self,
        connection: &mut DB::Connection,
    ) -> Result<()> {
        let names = Vec::from_iter(self.functions.lock().keys().cloned());
        let functions = DB::functions(connection, &names).await?;
        for name in &names {
            self.note_overloads(name, &functions).await;
        }
        Ok(())
    }

    /// The guard is named after their versions, so a node that starts after a change needs no delete.
    async fn note_overloads(&self, name: &str, functions: &[Function]) -> Arc<Overloads> {
        let hash = |function: &Function| xxh3_64(function.version.as_bytes());
        let version =
            functions.iter().filter(|it| it.name == name).map(hash).fold(0, u64::wrapping_add);
        let new = Arc::new(Overloads {
            guard: Guard::function(name, version),
            is_outdated: false.into(),
        });
        let old = {
            let mut known = self.functions.lock();
            if let Some(same) = known.get(name).filter(|it| it.guard == new.guard) {
                return same.clone();
            }
            known.insert(name.to_owned(), new.clone())
        };
        if let Some(old) = old {
            old.is_outdated.store(true, SeqCst);
            self.invalidate_to_end(vec![old.guard.clone()]).await;
        }
        new
    }
}
