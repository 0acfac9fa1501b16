//! Loading a relation of many rows, as batch reads of the other models. A key is `None` where it can
//! find nothing.

use std::collections::HashMap;
use std::sync::Arc;

use larder_core::model::Listing;
use larder_core::{KeyText, Result};

use super::list_source::Lists;
use super::{Repo, Stored, StoredLookup};
use crate::dialect::Dialect;

impl<M: Stored<DB>, DB: Dialect> Repo<M, DB> {
    /// Many rows refer to the same few, so each is read once.
    #[doc(hidden)]
    pub async fn __load_by_id<R: Stored<DB>>(
        &self,
        ids: Vec<Option<R::Id>>,
    ) -> Result<Vec<Option<Arc<R>>>> {
        let (mut distinct, mut places) = (Vec::new(), HashMap::new());
        let mut place_of = |id: R::Id| {
            *places.entry(KeyText::of(&id)).or_insert_with(|| {
                distinct.push(id);
                distinct.len() - 1
            })
        };
        let wanted = Vec::from_iter(ids.into_iter().map(|id| id.map(&mut place_of)));
        let read = self.client.read();
        let rows = Repo::<R, DB>::new(self.client.clone()).rows(&read, distinct).await?;
        read.done();
        Ok(wanted.into_iter().map(|place| rows.get(place?)?.clone()).collect())
    }

    #[doc(hidden)]
    pub async fn __load_by_lookup<L: StoredLookup<DB>>(
        &self,
        lookups: Vec<Option<L>>,
    ) -> Result<Vec<L::Found<Arc<L::Model>>>> {
        Ok(self.related(lookups).await?.into_iter().map(L::found).collect())
    }

    /// `target` gives the id that a link leads to. A link to no row is passed over.
    #[doc(hidden)]
    pub async fn __load_through<L: StoredLookup<DB>, R: Stored<DB>>(
        &self,
        lookups: Vec<Option<L>>,
        target: fn(&L::Model) -> Option<R::Id>,
    ) -> Result<Vec<Vec<Arc<R>>>> {
        let links = self.related(lookups).await?;
        let ids = links.iter().flatten().map(|link| target(link)).collect();
        let mut rows = self.__load_by_id::<R>(ids).await?.into_iter();
        Ok(links.iter().map(|links| rows.by_ref().take(links.len()).flatten().collect()).collect())
    }

    async fn related<L: StoredLookup<DB>>(
        &self,
        lookups: Vec<Option<L>>,
    ) -> Result<Vec<Vec<Arc<L::Model>>>> {
        let asked = Vec::from_iter(lookups.iter().map(Option::is_some));
        let lists =
            Lists::of::<L>(lookups.into_iter().flatten().map(L::into_key).collect(), Listing::Ids);
        let mut lists =
            Repo::<L::Model, DB>::new(self.client.clone()).lists(lists).await?.into_iter();
        let rows_of = |is_asked: bool| Some(is_asked.then(|| lists.next())??.rows);
        Ok(asked.into_iter().map(rows_of).map(Option::unwrap_or_default).collect())
    }
}
