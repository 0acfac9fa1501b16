//! While every connection is busy, the loads of a model's rows share one query.
//!
//! They would have queued for the pool anyway, so none is delayed, and a cold cache costs the
//! database far fewer statements. Each load has its stamp before it joins, and the query is sent
//! after the last has joined.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use larder_core::codec::Fetched;
use larder_core::{Cached, Result};
use parking_lot::Mutex;
use sqlx::Pool;
use tokio::sync::oneshot;

use super::select::rows_by_id;
use crate::dialect::Dialect;
use crate::schema::Plan;
use crate::stored::Stored;

/// A load of more ids is worth a query of its own.
const MOST_IDS_TO_JOIN: usize = 16;

const MOST_MEMBERS: usize = 256;

/// A connection that takes longer to come may be stuck, so later loads ask for another.
const OPEN_FOR: Duration = Duration::from_millis(5);

/// The convoy of a model that new loads may join, if there is one.
#[derive(Default)]
pub(crate) struct Forming(Mutex<Option<Arc<dyn Any + Send + Sync>>>);

struct Convoy<M: Cached> {
    opened: Instant,
    /// `None` once it has left.
    members: Mutex<Option<Vec<Member<M>>>>,
}

struct Member<M: Cached> {
    ids: Vec<M::Id>,
    answer: oneshot::Sender<Result<Vec<Option<Fetched>>>>,
}

/// The row of each id. `None` if the caller should ask by itself.
pub(super) async fn load<M: Stored<DB>, DB: Dialect>(
    pool: &Pool<DB>,
    plan: &Arc<Plan>,
    ids: &[&M::Id],
) -> Option<Result<Vec<Option<Fetched>>>> {
    let is_busy = pool.num_idle() == 0 && pool.size() >= pool.options().get_max_connections();
    // Other keys would need a prepared statement for each size of convoy.
    let is_listable = plan.by_id.exact && plan.by_id.columns.len() == 1;
    // A load has to look for such a column first.
    let lacks_columns = plan.lacking_columns().next().is_some();
    if !is_busy || !is_listable || lacks_columns || ids.len() > MOST_IDS_TO_JOIN {
        return None;
    }
    let (answer, answered) = oneshot::channel();
    let member = Member::<M> { ids: ids.iter().copied().cloned().collect(), answer };
    if let Some(convoy) = plan.convoy.join(member) {
        // In a task, so that no member depends on another being polled.
        tokio::spawn(convoy.run(pool.clone(), plan.clone()));
    }
    answered.await.ok()
}

impl Forming {
    /// Returns the convoy if it is a new one, which the caller must run.
    fn join<M: Cached>(&self, member: Member<M>) -> Option<Arc<Convoy<M>>> {
        let mut forming = self.0.lock();
        if let Some(convoy) = forming.as_ref().and_then(|any| any.downcast_ref::<Convoy<M>>())
            && convoy.opened.elapsed() < OPEN_FOR
            && let Some(members) = convoy.members.lock().as_mut()
            && members.len() < MOST_MEMBERS
        {
            members.push(member);
            return None;
        }
        let convoy =
            Arc::new(Convoy { opened: Instant::now(), members: Some(vec![member]).into() });
        *forming = Some(convoy.clone());
        Some(convoy)
    }
}

impl<M: Cached> Convoy<M> {
    fn run<DB: Dialect>(
        self: Arc<Self>,
        pool: Pool<DB>,
        plan: Arc<Plan>,
    ) -> impl Future<Output = ()>
    where
        M: Stored<DB>,
    {
        let departure = Departure(self);
        async move {
            let connection = pool.acquire().await.map_err(larder_core::Error::from);
            let mut members = departure.leave();
            members.retain(|member| !member.answer.is_closed());
            let mut connection = match connection {
                Ok(connection) => connection,
                Err(error) => {
                    let fail = |member: Member<M>| drop(member.answer.send(Err(error.clone())));
                    return members.into_iter().for_each(fail);
                }
            };
            let ids: Vec<&M::Id> = members.iter().flat_map(|member| &member.ids).collect();
            // After a failure each member asks by itself, so one bad row fails only its own load.
            let Ok(rows) = rows_by_id::<M, DB>(&mut connection, &plan, &ids).await else { return };
            let mut rows = rows.into_iter();
            for Member { ids, answer } in members {
                let _ = answer.send(Ok(rows.by_ref().take(ids.len()).collect()));
            }
        }
    }
}

/// Releases the members even if the convoy's task is dropped.
struct Departure<M: Cached>(Arc<Convoy<M>>);

impl<M: Cached> Departure<M> {
    fn leave(&self) -> Vec<Member<M>> {
        self.0.members.lock().take().unwrap_or_default()
    }
}

impl<M: Cached> Drop for Departure<M> {
    fn drop(&mut self) {
        self.leave();
    }
}
