//! What is asked of a page, what it gives, and its cursor.

use std::sync::Arc;
use std::{slice, vec};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use larder_core::{Error, ErrorKind, KeyPart, KeyText, Result};
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::schema::{Access, Plan};

/// In one page, and under one value of a finder that is cached.
pub(super) const MOST_ROWS: usize = 10_000;

const LONGEST_CURSOR: usize = 64 << 10;

/// In characters. MySQL sorts by only so much of a value.
const LONGEST_VALUE: usize = 2_000;

/// Goes into the checksum, so that a cursor of another format counts as damaged.
const CURSOR_FORMAT: u64 = 1;

/// Which page of a list to read. See [`Repo::page`](crate::Repo::page).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Paging {
    pub(super) limit: usize,
    pub(super) offset: u64,
    after: String,
}

/// Some rows of a list, in its order.
#[derive(Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Page<M> {
    /// As many as the limit, unless the list ends sooner.
    pub rows: Vec<Arc<M>>,
    /// The cursor for [`Paging::after`], or `None` on the last page. It has only letters, digits, `-`
    /// and `_`, and it holds the values that the last row is sorted by.
    pub next: Option<String>,
}

/// What a row holds in each column that sorts it, as [`Sorting`](crate::dialect::Sorting) spells that.
pub(super) type Place = Vec<Option<String>>;

impl Paging {
    /// The first rows, from 1 to 10,000 of them.
    pub fn limit(limit: usize) -> Self {
        Self { limit, offset: 0, after: String::new() }
    }

    /// Starts where the page that gave this cursor ended, even if its last row is gone. `None` and empty
    /// text mean the start of the list.
    pub fn after<'a>(mut self, cursor: impl Into<Option<&'a str>>) -> Self {
        self.after = cursor.into().unwrap_or_default().trim().to_owned();
        self
    }

    /// Skips this many rows. On a miss the database has to pass over them, which a cursor spares it.
    pub fn offset(mut self, offset: u64) -> Self {
        // No table is longer, and SQL's sums stay within 64 bits.
        self.offset = offset.min(1 << 62);
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        if !(1..=MOST_ROWS).contains(&self.limit) {
            let message =
                format!("a page's limit must be from 1 to {MOST_ROWS}, not {}", self.limit);
            return Err(ErrorKind::InvalidInput.error(message));
        }
        if self.after.len() > LONGEST_CURSOR { Err(bad_cursor()) } else { Ok(()) }
    }

    /// The key of this page of the list that has that key.
    pub(super) fn key_in(&self, list: &KeyText) -> KeyText {
        let mut key = list.clone();
        self.limit.spell(&mut key);
        self.offset.spell(&mut key);
        key.text(&self.after);
        key
    }

    /// Where the page before it ended, if there is one.
    pub(super) fn start(&self, plan: &Plan, access: &Access) -> Result<Option<Place>> {
        let read = || {
            let bytes = URL_SAFE_NO_PAD.decode(&self.after).ok()?;
            let (place, sum) = bytes.split_last_chunk()?;
            let place = (*sum == checksum(place, plan, access)).then_some(place)?;
            serde_json::from_slice(place).ok().filter(|it: &Place| it.len() == access.order.len())
        };
        if self.after.is_empty() { Ok(None) } else { read().map(Some).ok_or_else(bad_cursor) }
    }
}

pub(super) fn cursor(end: &Place, plan: &Plan, access: &Access) -> Result<String> {
    let mut bytes = serde_json::to_vec(end).map_err(Error::other)?;
    bytes.extend(checksum(&bytes, plan, access));
    let cursor = URL_SAFE_NO_PAD.encode(bytes);
    if cursor.len() > LONGEST_CURSOR
        || end.iter().flatten().any(|it| it.chars().count() > LONGEST_VALUE)
    {
        return Err(ErrorKind::Setup.error(format!(
            "a `{}` is sorted by more than a cursor holds, which is {LONGEST_VALUE} characters of a value; sort by a shorter column",
            plan.model.name
        )));
    }
    Ok(cursor)
}

/// It covers the table and the order, and not the model, whose name and fields a release may change.
fn checksum(place: &[u8], plan: &Plan, access: &Access) -> [u8; 4] {
    let term = |&(column, descending): &(usize, bool)| {
        format!("{}{}", plan.model.columns[column].name, if descending { '-' } else { '+' })
    };
    let list = format!("{}:{}", plan.model.table, String::from_iter(access.order.iter().map(term)));
    (xxh3_64_with_seed(&[list.as_bytes(), place].concat(), CURSOR_FORMAT) as u32).to_be_bytes()
}

pub(super) fn bad_cursor() -> Error {
    ErrorKind::InvalidInput
        .error("the cursor is damaged, or of another list; start from the first page")
}

impl<M> Page<M> {
    pub(super) fn last(rows: Vec<Arc<M>>) -> Self {
        Self { rows, next: None }
    }
}

impl<M> Clone for Page<M> {
    fn clone(&self) -> Self {
        Self { rows: self.rows.clone(), next: self.next.clone() }
    }
}

impl<M> IntoIterator for Page<M> {
    type Item = Arc<M>;
    type IntoIter = vec::IntoIter<Arc<M>>;

    fn into_iter(self) -> Self::IntoIter {
        self.rows.into_iter()
    }
}

impl<'a, M> IntoIterator for &'a Page<M> {
    type Item = &'a Arc<M>;
    type IntoIter = slice::Iter<'a, Arc<M>>;

    fn into_iter(self) -> Self::IntoIter {
        self.rows.iter()
    }
}
