//! Loading a query whose joins are followed, and whether that is worth it.
//!
//! One-snapshot: the witnesses that vouch for a result are read in the snapshot that gave it. In a later
//! one, a commit that has not invalidated yet could have led the query to a row that nothing guards, and
//! another could have led the witnesses back.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::fast::FixedState;
use larder_core::Result;
use larder_core::read::LoadContext;

use super::select::SelectSource;
use super::witnesses;
use crate::dialect::{Dialect, Pooled, without_values};
use crate::node::{Needs, Witnessed};

/// Joins are followed from this gain on: after two reloads that found nothing changed.
const WORTH_FOLLOWING: i32 = 2;

/// Bounds the gain, so that a statement's past does not outweigh its present.
const MOST_GAIN: i32 = 32;

impl<DB: Dialect> SelectSource<DB> {
    pub fn follows_joins(&self) -> bool {
        self.statement.gain.load(Relaxed) >= WORTH_FOLLOWING
    }

    pub fn add_gain(&self, gain: i32) {
        let added = |so_far: i32| Some((so_far + gain).clamp(-MOST_GAIN, MOST_GAIN));
        let _ = self.statement.gain.fetch_update(Relaxed, Relaxed, added);
    }

    /// Stamps a guess at the witnesses, and runs the query in one snapshot with them. `None` if the query
    /// has yet to run, by itself.
    pub async fn follow_joins(&self, context: &LoadContext) -> Result<Option<Vec<DB::Row>>> {
        let mut name = FixedState::default().build_hasher();
        (self.call.bound.sql.as_str(), self.scope).hash(&mut name);
        witnesses::hash(&self.bounds, &mut name);
        let name = name.finish();
        let (mut guessed, mut is_fresh) = match self.queries.last_witnesses(name) {
            Some(last) => (last, false),
            None => (Arc::new(self.guess().await?), true),
        };
        let is_followed = |witnessed: &Witnessed| witnessed.iter().any(Option::is_some);
        self.add_gain(if is_followed(&guessed) && !context.never_hits() { 1 } else { -2 });
        loop {
            context.stamp(self.bounds.joined_guards(&guessed)).await;
            if !is_followed(&guessed) || !context.is_cacheable() {
                return Ok(None);
            }
            let needs = Needs { snapshot: true, ..self.needs() };
            let select = |connection| self.select_with_witnesses(connection);
            let Some((rows, mut found)) = self.database.load(needs, select).await? else {
                self.queries.note_witnesses(name, &Arc::default());
                context.do_not_cache();
                return Ok(None);
            };
            // The usual case, in which the stamp is right as it is.
            if found == *guessed {
                self.queries.note_witnesses(name, &guessed);
                return Ok(Some(rows));
            }
            let all_found = Arc::new(found.clone());
            self.queries.note_witnesses(name, &all_found);
            if witnesses::are_among(&found, &guessed) {
                // A witness that was not guessed has been stamped with its table's guard.
                found
                    .iter_mut()
                    .zip(&*guessed)
                    .for_each(|(it, guess)| _ = it.take_if(|_| guess.is_none()));
                context.keep_only(&self.bounds.joined_guards(&found));
                return Ok(Some(rows));
            } else if is_fresh {
                context.do_not_cache();
                return Ok(Some(rows));
            }
            context.keep_only(&[]);
            (guessed, is_fresh) = (all_found, true);
        }
    }

    async fn guess(&self) -> Result<Witnessed> {
        let read = |mut connection: Pooled<DB>| async move {
            let guessed = witnesses::read::<DB>(&mut connection, &self.bounds, None).await;
            Ok(connection.release(guessed))
        };
        let guessed = self.database.load(self.needs(), read).await?.unwrap_or_else(|error| {
            // The role may have a view, and no right to the tables behind it.
            tracing::debug!(error = without_values(&error), "a join cannot be followed");
            self.add_gain(-2 * MOST_GAIN);
            None
        });
        Ok(guessed.unwrap_or_default())
    }

    /// `None` if its snapshot would not do, which a statement by itself does not need.
    async fn select_with_witnesses(
        &self,
        mut connection: Pooled<DB>,
    ) -> Result<Option<(Vec<DB::Row>, Witnessed)>> {
        let rows = match self.select(&mut connection).await {
            Ok(rows) => rows,
            Err(error) => return connection.release(Err(error)),
        };
        // After the query, whose locks keep its tables from being rewritten any more.
        let is_rewritten = self.statement.is_rewritten::<DB>();
        let found = witnesses::read::<DB>(&mut connection, &self.bounds, is_rewritten);
        let found = found.await.ok().flatten();
        connection.release(Ok(found.map(|found| (rows, found))))
    }
}
