//! A model's repository, and its cached reads. Its writes are in `tx`.
//!
//! Each kind of read is a `Source` for the one read path: it names a keyspace, the guards of its
//! entries, and the SQL that loads them.

mod batch;
mod count;
mod find;
mod inspect;
mod keys;
mod list_source;
mod paging;
mod relations;
mod select;
mod select_page;
mod sources;
mod stored;
mod variants;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use larder_core::codec::Value;
use larder_core::model::row_keyspace;
use larder_core::read::Read;
use larder_core::{AsKey, KeyText, Result};
use smallvec::SmallVec;

pub(crate) use self::keys::Keys;
pub use self::paging::{Page, Paging};
pub(crate) use self::select::{rows_by_id, select, to_model};
use self::sources::{ModelTable, RowSource};
pub(crate) use self::stored::is_same;
pub use self::stored::{Bind, Insertable, Stored, StoredLookup};
pub use self::variants::{NoVariants, Variants};
use crate::dialect::Dialect;
use crate::node::Client;

/// The repository of any model. [`Db::repo`](crate::Db::repo) returns a type that adds the model's finders and
/// dereferences to this.
///
/// Each write is a transaction of its own. To make several, use [`Db::begin`](crate::Db::begin).
///
/// ```
/// # use larder_docs::*; run(async |db| {
/// let products = db.repo::<Product>();
/// let mug = Product { id: 0, sku: "MUG-1".into(), category_id: 8, price_cents: 1500 };
/// let mug = products.insert(&mug).await?;
/// products.modify(mug.id, |mug| mug.price_cents = 1400).await?;
/// assert!(products.delete(mug.id).await?);
/// # Ok(()) });
/// ```
pub struct Repo<M, DB: Dialect> {
    pub(crate) client: Client<DB>,
    model: PhantomData<fn() -> M>,
}

impl<M: Stored<DB>, DB: Dialect> Repo<M, DB> {
    pub(crate) fn new(client: Client<DB>) -> Self {
        Self { client, model: PhantomData }
    }

    /// The row with this id.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// assert_eq!(db.repo::<Product>().get(1).await?.unwrap().sku, "TEA-1");
    /// # Ok(()) });
    /// ```
    #[inline]
    pub async fn get(&self, id: impl AsKey<M::Id>) -> Result<Option<Arc<M>>> {
        if self.client.audit_is_due() {
            return Box::pin(self.get_audited(id.into_key())).await;
        }
        let read = self.client.read();
        // In place: moving it just after it was written would stall the processor.
        let mut text = KeyText::default();
        id.spell_key(&mut text);
        let source = || self.row_source([id.into_key()]);
        let row = read.get_one(row_keyspace::<M>(), &text, source).await?;
        read.done();
        Ok(downcast(row))
    }

    /// One answer for each id, in the same order. The misses are loaded together.
    ///
    /// ```
    /// # use larder_docs::*; run(async |db| {
    /// let found = db.repo::<Product>().get_many([2, 9]).await?;
    /// assert!(found[0].is_some() && found[1].is_none());
    /// # Ok(()) });
    /// ```
    pub fn get_many(
        &self,
        ids: impl IntoIterator<Item: AsKey<M::Id>>,
    ) -> impl Future<Output = Result<Vec<Option<Arc<M>>>>> + Send {
        let ids: Vec<M::Id> = ids.into_iter().map(AsKey::into_key).collect();
        async move {
            let read = self.client.read();
            let rows = self.rows(&read, ids).await?;
            read.done();
            Ok(rows)
        }
    }

    async fn rows(&self, read: &Read<'_>, ids: Vec<M::Id>) -> Result<Vec<Option<Arc<M>>>> {
        if self.client.audit_is_due() {
            self.audit_row(fastrand::choice(&ids));
        }
        let texts = Vec::from_iter(ids.iter().map(KeyText::of));
        let rows = read.get(row_keyspace::<M>(), &texts, || self.row_source(ids)).await?;
        Ok(rows.into_iter().map(downcast).collect())
    }

    async fn row_source(&self, ids: impl Into<SmallVec<[M::Id; 1]>>) -> Result<RowSource<M, DB>> {
        let table = ModelTable::new(&self.client, M::model()).await?;
        Ok(RowSource { in_scope: table.guards_in_scope(&table.plan.by_id), table, ids: ids.into() })
    }
}

/// `None` for "not found".
#[inline]
pub(crate) fn downcast<T: Send + Sync + 'static>(value: Option<Value>) -> Option<Arc<T>> {
    value?.downcast().ok()
}

impl<M, DB: Dialect> Clone for Repo<M, DB> {
    fn clone(&self) -> Self {
        Self { client: self.client.clone(), model: PhantomData }
    }
}

impl<M, DB: Dialect> fmt::Debug for Repo<M, DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Repo")
            .field("model", &std::any::type_name::<M>())
            .field("db", &self.client)
            .finish()
    }
}
