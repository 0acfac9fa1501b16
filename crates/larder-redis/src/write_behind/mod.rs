//! Write-behind buffers, format 1, which `docs/formats.md` describes.
//!
//! A buffer is one hash, so it has one slot, and Redis keeps or loses it whole. The scripts are
//! sent with each call, which is why their comments are here.
//!
//! Each begins with `header.lua`. That reads the replication id, which changes with every restart
//! and promotion. The hash may then have gone back in time, and its open batches may have been
//! applied, so they are sealed and later ones get a new stream. The script asks for itself because
//! nodes that disagreed for a moment would each start stream after stream.

use async_trait::async_trait;
use larder_core::store::Fault;
use larder_core::store::buffers::{BATCH_ROWS, BatchId, BufferStore, SealedBatch, Waiting, Write};
use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, ToRedisArgs, cmd};

use crate::fault::{self, Outcome};
use crate::keys::Keys;
use crate::write::Writes;

/// A script with flags is refused whole by a replica and, without `allow-oom`, by a full server.
macro_rules! script {
    ($flags:literal, $body:literal) => {
        concat!("#!lua", $flags, "\n", include_str!("header.lua"), include_str!($body))
    };
}

const PUSH: &str = script!("", "push.lua");
const SEAL: &str = script!(" flags=allow-oom", "seal.lua");
const DISCARD: &str = script!(" flags=allow-oom", "discard.lua");
const PEEK: &str = script!(" flags=allow-oom", "peek.lua");

const REHEARSE: &str = "for _, name in ipairs{'HMGET', 'HSET', 'HINCRBY', 'HDEL'} do \
    if not redis.acl_check_cmd(name, KEYS[1], '', '') then \
    return redis.error_reply('NOPERM no permissions to run ' .. name) end end";

/// Begins a stored [`Write::Set`]. A sum is decimal.
const SET: u8 = b'=';

/// Fails unless the user may run what the scripts do.
pub(crate) fn permission_check(unused: &[u8]) -> Cmd {
    cmd("EVAL").arg(REHEARSE).arg(1).arg(unused).take()
}

pub(crate) struct RedisBuffers {
    writes: Writes,
    keys: Keys,
    /// For the ids of streams.
    random: Mutex<fastrand::Rng>,
}

impl RedisBuffers {
    pub fn new(writes: Writes, keys: Keys, random: fastrand::Rng) -> Self {
        Self { writes, keys, random: Mutex::new(random) }
    }

    async fn on_buffer<T: FromRedisValue>(
        &self,
        script: &str,
        buffer: &str,
        arguments: impl ToRedisArgs + Send,
    ) -> Outcome<T> {
        let mut call = cmd("EVAL");
        let stream = self.random.lock().u64(..);
        call.arg(script).arg(1).arg(self.keys.buffer(buffer)).arg(stream).arg(arguments);
        // The trip is shared. If another command made it fail, this one may still have run.
        let mut replies = self.writes.run(vec![call]).await.map_err(fault::lost)?;
        let value = replies.pop().ok_or_else(fault::unexpected)?.value;
        if fault::is_error(&value, "WRONGTYPE") {
            return Err(Fault::Refused(format!("the key of the buffer `{buffer}` is no hash")));
        }
        fault::accepted(&value)?;
        T::from_redis_value(value).map_err(|_| fault::unexpected())
    }
}

#[async_trait]
impl BufferStore for RedisBuffers {
    async fn push(
        &self,
        buffer: &str,
        id: &[u8],
        write: &Write,
        limit: usize,
    ) -> Outcome<Option<usize>> {
        self.writes.admit()?;
        let (command, value, at) = match write {
            Write::Add(amount) => ("HINCRBY", amount.to_string().into_bytes(), 0),
            Write::Set { at, value } => {
                ("HSET", [&[SET][..], &at.to_be_bytes(), value].concat(), *at)
            }
        };
        let push = |newest: i64| {
            let arguments = (id, command, &value[..], limit, BATCH_ROWS, newest);
            self.on_buffer::<(i64, i64)>(PUSH, buffer, arguments)
        };
        // A request can arrive long after its writer gave up on it, so the script keeps a value
        // from after `newest` and returns its time. Asking again makes the order independent of
        // clocks. A value that is kept then came during this call, and may count as the later.
        let (mut rows, kept) = push(at).await?;
        if kept > at {
            (rows, _) = push(kept).await?;
        }
        Ok(rows.try_into().ok())
    }

    async fn seal(&self, buffer: &str) -> Outcome<Option<SealedBatch>> {
        type Sealed = (u64, u64, usize, usize, Vec<(Vec<u8>, Vec<u8>)>);
        let sealed: Option<Sealed> = self.on_buffer(SEAL, buffer, None::<u8>).await?;
        Ok(sealed.map(|(stream, number, batches, rows, writes)| SealedBatch {
            id: BatchId { stream, number },
            writes: writes.into_iter().map(|(id, stored)| (id, parse(&stored))).collect(),
            batches,
            rows,
        }))
    }

    async fn discard(&self, buffer: &str, batch: BatchId) -> Outcome<usize> {
        self.on_buffer(DISCARD, buffer, (batch.stream, batch.number)).await
    }

    async fn peek(&self, buffer: &str, id: &[u8]) -> Outcome<Waiting> {
        type Found = (u64, Vec<(u64, u64, Vec<u8>)>);
        self.writes.admit()?;
        let (sealed, found): Found = self.on_buffer(PEEK, buffer, id).await?;
        let any_sealed = found.iter().any(|(_, number, _)| *number <= sealed);
        let writes = found
            .into_iter()
            .map(|(stream, number, stored)| (BatchId { stream, number }, parse(&stored)));
        Ok(Waiting { writes: writes.collect(), any_sealed })
    }
}

/// What is malformed becomes a value of no type, so that its row alone is rejected.
fn parse(stored: &[u8]) -> Write {
    let write = match stored.split_first() {
        Some((&SET, rest)) => rest
            .split_first_chunk()
            .map(|(at, value)| Write::Set { at: i64::from_be_bytes(*at), value: value.to_vec() }),
        _ => str::from_utf8(stored).ok().and_then(|sum| sum.parse().ok()).map(Write::Add),
    };
    write.unwrap_or(Write::Set { at: 0, value: Vec::new() })
}
