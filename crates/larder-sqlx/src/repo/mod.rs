//! A model's repository, and its cached reads by id.

mod convoy;
mod find;
mod inspect;
mod select;
mod sources;
mod write;

use std::fmt;
use std::marker::PhantomData;
use std::slice;
use std::sync::Arc;

use async_trait::async_trait;
use larder_core::codec::Value;
use larder_core::model::row_space;
use larder_core::read::{Partial, Read, Skimmer, Values};
use larder_core::{AsKey, CachedRepository, KeyText, Result};

pub(crate) use self::convoy::Forming;
pub(crate) use self::select::{Keys, select};
use self::sources::{RowSource, Table};
use crate::db::{Db, Shared};
use crate::dialect::Dialect;
use crate::stored::Stored;

/// The repository of any model. [`Db::repo`] returns a type that adds the model's finders and
/// dereferences to this.
///
/// Each write is a transaction of its own. To make several, use [`Db::begin`].
pub struct Repo<M, DB: Dialect> {
    pub(crate) db: Db<DB>,
    model: PhantomData<fn() -> M>,
}

impl<M: Stored<DB>, DB: Dialect> Repo<M, DB> {
    pub(crate) fn new(db: Db<DB>) -> Self {
        Self { db, model: PhantomData }
    }

    /// The row with this id.
    #[inline]
    pub async fn get(&self, id: impl AsKey<M::Id>) -> Result<Option<Arc<M>>> {
        if self.db.audit_is_due() {
            return Box::pin(self.get_audited(id.into_key())).await;
        }
        let read = self.db.read();
        let text = KeyText::spelled(|out| id.spell_key(out));
        let row = match read.local_hit(row_space::<M>(), &text).await {
            Some(row) => row,
            None => Box::pin(self.shared_rows(&read, [id.into_key()], slice::from_ref(&text)))
                .await?
                .pop()
                .flatten(),
        };
        read.done();
        Ok(downcast(row))
    }

    /// One answer for each id, in the same order. The misses are loaded together.
    pub fn get_many(
        &self,
        ids: impl IntoIterator<Item: AsKey<M::Id>>,
    ) -> impl Future<Output = Result<Vec<Option<Arc<M>>>>> + Send {
        let ids: Vec<M::Id> = ids.into_iter().map(AsKey::into_key).collect();
        async move {
            let read = self.db.read();
            let rows = self.rows(&read, ids).await?;
            read.done();
            Ok(rows)
        }
    }

    async fn table(&self) -> Result<Table<DB>> {
        let Shared { pool, schema, .. } = &*self.db.shared;
        let plan = schema.plan(pool, M::model()).await?;
        Ok(Table { pool: pool.clone(), schema: schema.clone(), plan })
    }

    async fn rows(&self, read: &Read<'_>, mut ids: Vec<M::Id>) -> Result<Vec<Option<Arc<M>>>> {
        if self.db.audit_is_due() {
            self.audit_row(fastrand::choice(&ids));
        }
        let texts = Vec::from_iter(ids.iter().map(KeyText::of));
        let mut rows = read.local_hits(row_space::<M>(), &texts).await;
        if rows.len() < ids.len() {
            let (ids, texts) = (ids.split_off(rows.len()), &texts[rows.len()..]);
            rows.extend(Box::pin(self.shared_rows(read, ids, texts)).await?);
        }
        Ok(rows.into_iter().map(downcast).collect())
    }

    /// The rows that the local tier's fast path did not answer.
    async fn shared_rows(
        &self,
        read: &Read<'_>,
        ids: impl Into<Vec<M::Id>>,
        texts: &[KeyText],
    ) -> Result<Values> {
        let mut partial = match read.may_skim().then(|| self.skimmer()).flatten() {
            Some(skimmer) => read.skim(skimmer, texts).await,
            None => Partial::new(texts.iter().cloned()),
        };
        if let Some(values) = partial.take_if_whole() {
            return Ok(values);
        }
        let source = Box::pin(self.row_source(ids.into())).await?;
        Box::pin(read.many(Arc::new(source), partial)).await
    }

    /// `None` until the table has been described.
    fn skimmer(&self) -> Option<Skimmer> {
        let Shared { schema, engine, .. } = &*self.db.shared;
        schema.with_known_plan(M::model(), |plan| {
            let new = || Skimmer::new(engine, row_space::<M>(), plan.by_id.guards.clone());
            Some(plan.skimmer.get_or_init(new).clone())
        })
    }

    async fn row_source(&self, ids: Vec<M::Id>) -> Result<RowSource<M, DB>> {
        Ok(RowSource { table: self.table().await?, ids })
    }
}

/// A space holds one type, so this fails only for "not found".
#[inline]
pub(crate) fn downcast<T: Send + Sync + 'static>(value: Option<Value>) -> Option<Arc<T>> {
    value?.downcast().ok()
}

#[async_trait]
impl<M: Stored<DB>, DB: Dialect> CachedRepository<M> for Repo<M, DB> {
    async fn get(&self, id: M::Id) -> Result<Option<Arc<M>>> {
        Self::get(self, &id).await
    }

    async fn get_many(&self, ids: Vec<M::Id>) -> Result<Vec<Option<Arc<M>>>> {
        Self::get_many(self, &ids).await
    }

    async fn insert(&self, row: &M) -> Result<M> {
        Self::insert(self, row).await
    }

    async fn update(&self, row: &M) -> Result<M> {
        Self::update(self, row).await
    }

    async fn delete(&self, id: M::Id) -> Result<bool> {
        Self::delete(self, &id).await
    }

    async fn invalidate(&self, id: M::Id) -> Result<()> {
        Self::invalidate(self, &id).await.map(drop)
    }
}

impl<M, DB: Dialect> Clone for Repo<M, DB> {
    fn clone(&self) -> Self {
        Self { db: self.db.clone(), model: PhantomData }
    }
}

impl<M, DB: Dialect> fmt::Debug for Repo<M, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Repo")
            .field("model", &std::any::type_name::<M>())
            .field("db", &self.db)
            .finish()
    }
}
