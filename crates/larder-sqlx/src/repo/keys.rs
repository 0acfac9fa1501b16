//! Keys of any type, as names spell them and as statements bind them.

use std::sync::Arc;

use larder_core::{Key, KeyText, Result};
use sqlx::Database;
use sqlx::error::BoxDynError;

use super::Stored;
use crate::dialect::{BindKeyPart, Dialect, Sql};
use crate::schema::{Access, Plan};

type Bound = Result<(), BoxDynError>;
type BindPart<K, DB> = fn(&K, usize, &mut <DB as Database>::Arguments) -> Bound;

pub(crate) struct Keys<DB: Dialect> {
    pub texts: Vec<KeyText>,
    pub bind: Arc<BindKeyPart<'static, DB>>,
}

impl<DB: Dialect> Keys<DB> {
    pub fn new<K: Key>(keys: Vec<K>, bind: BindPart<K, DB>) -> Self {
        Self {
            texts: keys.iter().map(KeyText::of).collect(),
            bind: Arc::new(move |key, part, arguments| bind(&keys[key], part, arguments)),
        }
    }

    pub fn of_id<M: Stored<DB>>(id: M::Id) -> Self {
        Self::new(vec![id], M::bind_id)
    }

    /// The one key of the index that has no columns.
    pub(super) fn of_whole_table() -> Self {
        Self { texts: vec![KeyText::default()], bind: Arc::new(|_, _, _| Ok(())) }
    }

    /// One after the other.
    pub fn concat(all: &[Self]) -> Self {
        let places = |keys: &Self| {
            let bind = keys.bind.clone();
            (0..keys.texts.len()).map(move |key| (bind.clone(), key))
        };
        let places = Vec::from_iter(all.iter().flat_map(places));
        Self {
            texts: all.iter().flat_map(|keys| keys.texts.iter().cloned()).collect(),
            bind: Arc::new(move |key, part, arguments| {
                let (bind, key) = &places[key];
                bind(*key, part, arguments)
            }),
        }
    }

    /// Those at these positions.
    pub(super) fn only(&self, positions: Vec<usize>) -> Self {
        let all = self.bind.clone();
        Self {
            texts: positions.iter().map(|&at| self.texts[at].clone()).collect(),
            bind: Arc::new(move |key, part, arguments| all(positions[key], part, arguments)),
        }
    }

    pub(super) fn bind(&self, key: usize, part: usize, arguments: &mut DB::Arguments) -> Bound {
        (self.bind)(key, part, arguments)
    }

    pub(super) fn push_condition(
        &self,
        sql: &mut Sql<DB>,
        plan: &Plan,
        access: &Access,
        key: usize,
    ) -> Result<()> {
        if access.columns.is_empty() {
            sql.push("1 = 1");
        }
        let parts = access.columns.iter().zip(self.texts[key].nulls());
        for (part, (&column, is_null)) in parts.enumerate() {
            sql.separate(part, " AND ");
            if is_null {
                sql.push(plan.column(column)).push(" IS NULL");
            } else {
                plan.push_equals(sql, column, |arguments| self.bind(key, part, arguments))?;
            }
        }
        Ok(())
    }

    /// Appends FROM and WHERE for the live rows under one key.
    pub(super) fn push_from(
        &self,
        sql: &mut Sql<DB>,
        plan: &Plan,
        access: &Access,
        key: usize,
    ) -> Result<()> {
        sql.push(" FROM ").push(&plan.quoted_table).push(" WHERE ");
        self.push_condition(sql, plan, access, key)?;
        if let Some(live) = &plan.live {
            sql.push(" AND ").push(live);
        }
        Ok(())
    }
}

impl<DB: Dialect> Clone for Keys<DB> {
    fn clone(&self) -> Self {
        Self { texts: self.texts.clone(), bind: self.bind.clone() }
    }
}
