//! A loader's own SQL, run on `&cx`. sqlx shows no argument, so it takes the guards of whole tables.

use std::pin::pin;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use larder_core::read::Read;
use larder_core::{Error, Result};
use sqlx::{Describe, Either, Execute, Executor, SqlStr};
use tokio::sync::mpsc;

use super::Cx;
use crate::dialect::{Dialect, Pooled, QueryParts};
use crate::node::Database;

/// How far the database's rows may be ahead of the loader.
const ROWS_AHEAD: usize = 64;

impl<DB: Dialect> Cx<DB> {
    /// Stamps the guards of the statement's tables. The value is cached only if the read is then ended.
    async fn begin_read(&self, sql: &str) -> Result<(Read<'_>, Pooled<DB>)> {
        let (read, database @ Database { pool, schema, .. }) =
            (self.client.read(), &*self.client.database());
        let statement = schema.statement(pool, sql).await?;
        statement.refuse_write()?;
        let of_time = "a query is not cached, since it makes a time of an argument, which may be text such as 'now'";
        let own = statement.may_write_because().or(statement.uncertain_because.as_deref());
        if let Some(cause) = own.or((!statement.time_arguments.is_empty()).then_some(of_time)) {
            let name = self.client.node.queries.name(sql);
            let cure = "run on `&cx`, keeps its loader's value out of the cache too; on `cx.pool()` it does not";
            schema.report.note_query(name, Some(format!("{cause} (`{name}`, {cure})")));
            read.keep_private();
        } else {
            statement.tables().for_each(|table| schema.report.note_use(table));
        }
        let is_private = statement.tables().any(|table| table.uncached_because().is_some());
        if is_private || statement.reads.uncached_because.is_some() {
            read.keep_private();
        }
        if let Some(loader) = read.loader() {
            let tables = statement.tables().map(|table| table.any_change.clone());
            let guards = tables.chain(statement.definitions()).chain(schema.guard()).collect();
            match statement.is_local_only() {
                true => loader.stamp_locally(guards).await,
                false => loader.stamp(guards).await,
            }
            // Asked after the stamp: a statement is outdated before its guards are deleted for that.
            if statement.is_outdated() {
                loader.do_not_cache();
            }
        }
        Ok((read, database.connect().await?))
    }

    fn with_comment(&self, parts: QueryParts<DB>) -> QueryParts<DB> {
        parts.with_comment(self.client.database().schema.comment::<DB>())
    }

    fn end_read<T>(&self, read: Read<'_>, sql: &str, outcome: sqlx::Result<T>) -> sqlx::Result<T> {
        match outcome {
            Ok(_) => read.done(),
            Err(_) => self.client.database().schema.forget_statement(sql),
        }
        outcome
    }
}

fn to_sqlx(error: Error) -> sqlx::Error {
    match error.downcast_ref() {
        Some(sqlx::Error::PoolTimedOut) => sqlx::Error::PoolTimedOut,
        Some(sqlx::Error::PoolClosed) => sqlx::Error::PoolClosed,
        _ => sqlx::Error::Configuration(Box::new(error)),
    }
}

/// Runs SQL so that any write to a table that it reads invalidates the loader's value. It must not write.
impl<'c, DB: Dialect> Executor<'c> for &'c Cx<DB> {
    type Database = DB;

    fn fetch_many<'e, 'q: 'e, E: 'q + Execute<'q, DB>>(
        self,
        query: E,
    ) -> BoxStream<'e, sqlx::Result<Either<DB::QueryResult, DB::Row>>>
    where
        'c: 'e,
    {
        let (parts, (send, mut steps)) = (QueryParts::of(query), mpsc::channel(ROWS_AHEAD));
        // A stream cannot own the connection that it borrows, so a future beside it does.
        let run = async move {
            let sql = parts.sql.clone();
            let outcome = async {
                let (read, mut connection) =
                    self.begin_read(sql.as_str()).await.map_err(to_sqlx)?;
                let sent = async {
                    let mut steps = pin!(DB::run_many(&mut connection, self.with_comment(parts)));
                    while let Some(step) = steps.try_next().await? {
                        let _ = send.send(Ok(step)).await;
                    }
                    Ok(())
                };
                let sent = sent.await;
                self.end_read(read, sql.as_str(), connection.commit(sent).await)
            };
            if let Err(error) = outcome.await {
                let _ = send.send(Err(error)).await;
            }
        };
        let run = run.into_stream().filter_map(async |()| None);
        Box::pin(stream::select(run, stream::poll_fn(move |task| steps.poll_recv(task))))
    }

    fn fetch_optional<'e, 'q: 'e, E: 'q + Execute<'q, DB>>(
        self,
        query: E,
    ) -> BoxFuture<'e, sqlx::Result<Option<DB::Row>>>
    where
        'c: 'e,
    {
        let parts = QueryParts::of(query);
        Box::pin(async move {
            let sql = parts.sql.clone();
            let (read, mut connection) = self.begin_read(sql.as_str()).await.map_err(to_sqlx)?;
            let row = DB::run_optional(&mut connection, self.with_comment(parts)).await;
            self.end_read(read, sql.as_str(), connection.commit(row).await)
        })
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        parameters: &'e [DB::TypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<DB::Statement>>
    where
        'c: 'e,
    {
        Box::pin(async move {
            let mut connection = self.client.database().connect().await.map_err(to_sqlx)?;
            let prepared = DB::prepare(&mut connection, sql, parameters).await;
            connection.release(prepared)
        })
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<Describe<DB>>>
    where
        'c: 'e,
    {
        Box::pin(async move {
            let mut connection = self.client.database().connect().await.map_err(to_sqlx)?;
            let described = DB::describe_statement(&mut connection, sql).await;
            connection.release(described)
        })
    }
}
