//! Cached reads of a model's rows, by id and by index.

mod convoy;
mod inspect;
mod select;
mod sources;

use std::fmt;
use std::marker::PhantomData;
use std::slice;
use std::sync::Arc;

use async_trait::async_trait;
use larder_core::codec::Value;
use larder_core::model::{Member, index_digest, index_space, row_space};
use larder_core::read::{Mode, Partial, Read, Values};
use larder_core::{AsKey, CachedRepository, ErrorKind, Key, KeyText, Result};

pub(crate) use self::convoy::Forming;
pub(crate) use self::select::{Keys, select};
use self::sources::{IndexSource, RowSource};
use crate::db::Db;
use crate::dialect::Dialect;
use crate::schema::Plan;
use crate::stored::{Stored, StoredLookup};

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

    /// Inserts a row. See [`Tx::insert`](crate::Tx::insert).
    pub async fn insert(&self, row: &M) -> Result<M> {
        let mut tx = self.db.begin().await?;
        let stored = tx.insert(row).await;
        tx.end_with(stored).await
    }

    /// Overwrites a row. See [`Tx::update`](crate::Tx::update).
    pub async fn update(&self, row: &M) -> Result<M> {
        let mut tx = self.db.begin().await?;
        let stored = tx.update(row).await;
        tx.end_with(stored).await
    }

    /// Changes a row under its lock. See [`Tx::modify`](crate::Tx::modify).
    pub async fn modify(
        &self,
        id: impl AsKey<M::Id>,
        change: impl FnOnce(&mut M) + Send,
    ) -> Result<M> {
        let mut tx = self.db.begin().await?;
        let stored = tx.modify(id, change).await;
        tx.end_with(stored).await
    }

    /// Overwrites or inserts a row. See [`Tx::upsert`](crate::Tx::upsert).
    pub async fn upsert(&self, row: &M) -> Result<M> {
        let mut tx = self.db.begin().await?;
        let stored = tx.upsert(row).await;
        tx.end_with(stored).await
    }

    /// Deletes a row, and says whether there was one.
    pub async fn delete(&self, id: impl AsKey<M::Id>) -> Result<bool> {
        let mut tx = self.db.begin().await?;
        let deleted = tx.delete::<M>(id).await;
        tx.end_with(deleted).await
    }

    /// Invalidates a row that was changed by other means. See
    /// [`Tx::invalidate_row`](crate::Tx::invalidate_row).
    pub async fn invalidate(&self, id: impl AsKey<M::Id>) -> Result<()> {
        self.db.invalidate_now(|work| work.invalidate_row::<M>(id)).await.map(drop)
    }

    #[doc(hidden)]
    pub async fn find_by<L: StoredLookup<DB, Model = M>>(
        &self,
        key: impl AsKey<L::Key>,
    ) -> Result<L::Found<Arc<M>>> {
        let mut found = self.find::<L>(vec![key.into_key()]).await?;
        Ok(L::found(found.pop().unwrap_or_default()))
    }

    #[doc(hidden)]
    pub fn find_many_by<L: StoredLookup<DB, Model = M>>(
        &self,
        keys: impl IntoIterator<Item: AsKey<L::Key>>,
    ) -> impl Future<Output = Result<Vec<L::Found<Arc<M>>>>> + Send {
        let keys: Vec<L::Key> = keys.into_iter().map(AsKey::into_key).collect();
        async move { Ok(self.find::<L>(keys).await?.into_iter().map(L::found).collect()) }
    }

    async fn plan(&self) -> Result<Arc<Plan>> {
        self.db.shared.schema.plan(self.db.pool(), M::model()).await
    }

    async fn rows(&self, read: &Read<'_>, mut ids: Vec<M::Id>) -> Result<Vec<Option<Arc<M>>>> {
        if self.db.audit_is_due() {
            self.audit_row(fastrand::choice(&ids));
        }
        let texts = spell_all(&ids);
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
        let (schema, space) = (&self.db.shared.schema, row_space::<M>());
        let question = |plan: &Arc<Plan>| read.question(space, &plan.by_id.guards, texts);
        let mut partial =
            match read.may_skim().then(|| schema.with_known_plan(M::model(), question)) {
                Some(Some(question)) => read.skim(question, space, texts).await,
                _ => Partial::new(texts.iter().cloned()),
            };
        if let Some(values) = partial.take_if_whole() {
            return Ok(values);
        }
        let source = Box::pin(self.row_source(ids.into())).await?;
        Box::pin(read.many(Arc::new(source), partial)).await
    }

    async fn row_source(&self, ids: Vec<M::Id>) -> Result<RowSource<M, DB>> {
        Ok(RowSource { pool: self.db.pool().clone(), plan: self.plan().await?, ids })
    }

    /// An index entry holds ids. The rows come from their own entries, which have their own stamps.
    async fn find<L: StoredLookup<DB, Model = M>>(
        &self,
        keys: Vec<L::Key>,
    ) -> Result<Vec<Vec<Arc<M>>>> {
        let read = self.db.read();
        let index = &M::model().indexes[L::INDEX];
        let mut found: Vec<Option<Vec<Arc<M>>>> = vec![None; keys.len()];
        if read.mode() != Mode::Bypass {
            let lists = self.members::<L>(&read, &keys).await?;
            let ids = lists.iter().flat_map(|list| list.iter().map(|(id, _)| id.clone())).collect();
            let mut rows = self.rows(&read, ids).await?.into_iter();
            for (list, found) in lists.iter().zip(&mut found) {
                let still_listed = |((_, digest), row): (&Member<M>, Option<Arc<M>>)| {
                    row.filter(|row| index_digest(&**row, index) == *digest)
                };
                let listed: Vec<_> = list.iter().zip(&mut rows).filter_map(still_listed).collect();
                *found = (listed.len() == list.len()).then_some(listed);
            }
        }
        if found.iter().any(Option::is_none) {
            Box::pin(self.find_directly::<L>(&read, keys, &mut found)).await?;
        }
        read.done();
        Ok(found.into_iter().map(Option::unwrap_or_default).collect())
    }

    async fn members<L: StoredLookup<DB, Model = M>>(
        &self,
        read: &Read<'_>,
        keys: &[L::Key],
    ) -> Result<Vec<Arc<Vec<Member<M>>>>> {
        if self.db.audit_is_due() {
            self.audit_index::<L>(fastrand::choice(keys));
        }
        let mut texts = spell_all(keys);
        let mut lists =
            read.local_hits(index_space::<M>(&M::model().indexes[L::INDEX]), &texts).await;
        if lists.len() < keys.len() {
            let (keys, texts) = (keys[lists.len()..].to_vec(), texts.split_off(lists.len()));
            let rest = Box::pin(async {
                read.many(Arc::new(self.index_source::<L>(keys).await?), Partial::new(texts)).await
            });
            lists.extend(rest.await?);
        }
        Ok(lists.into_iter().map(|list| downcast(list).unwrap_or_default()).collect())
    }

    /// A row has left its list since that was read, so a commit is under way. Dropping the row
    /// could give a list that never existed; one query cannot.
    async fn find_directly<L: StoredLookup<DB, Model = M>>(
        &self,
        read: &Read<'_>,
        keys: Vec<L::Key>,
        found: &mut [Option<Vec<Arc<M>>>],
    ) -> Result<()> {
        if read.mode() == Mode::CachedOnly {
            return Err(ErrorKind::NotCached
                .error(format!("`{}` is not cached", M::model().indexes[L::INDEX].name)));
        }
        read.went_around();
        let wanted: Vec<usize> = (0..found.len()).filter(|&at| found[at].is_none()).collect();
        let lists = self.index_source::<L>(keys).await?.select(&wanted).await?;
        for (at, rows) in wanted.into_iter().zip(lists) {
            found[at] = Some(rows.into_iter().map(Arc::new).collect());
        }
        Ok(())
    }

    async fn index_source<L: StoredLookup<DB, Model = M>>(
        &self,
        keys: Vec<L::Key>,
    ) -> Result<IndexSource<L, DB>> {
        Ok(IndexSource { pool: self.db.pool().clone(), plan: self.plan().await?, keys })
    }
}

fn spell_all(keys: &[impl Key]) -> Vec<KeyText> {
    keys.iter().map(|key| KeyText::spelled(|out| key.spell_parts(out))).collect()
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
        Self::invalidate(self, &id).await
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
