//! The commands behind each call of the engine.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use larder_core::guard::Guard;
use larder_core::store::buffers::BufferStore;
use larder_core::store::{ABANDONED, Fault, Fill, Found, Lock, LockAttempt, Names, Store, Token};
use parking_lot::Mutex;
use redis::{Cmd, ToRedisArgs, Value, cmd};
use tokio::time::Instant;

use crate::bus::Bus;
use crate::fault::{self, Outcome};
use crate::generation::Owner;
use crate::keys::{Key, Keys, command_on};
use crate::large::{self, LARGE};
use crate::read::Reads;
use crate::reply::{bytes_of, values_of};
use crate::router::{Router, Shards};
use crate::service::Service;
use crate::shard::{Lane, Reply};
use crate::write::Writes;
use crate::write_behind::{self, RedisBuffers};

/// Sent whole each time: a pipelined `EVALSHA` cannot load a script that the server has lost.
const UNLOCK: &str = "for _, key in ipairs(KEYS) do \
    if redis.pcall('GET', key) == ARGV[1] then redis.call('DEL', key) end end";

/// Gives the locks of one owner to another, or to the same for longer. A full Redis frees them.
const PASS_ON: &str = "for _, key in ipairs(KEYS) do \
    if redis.pcall('GET', key) == ARGV[1] and redis.pcall('SET', key, ARGV[2], 'PX', ARGV[3]).err \
    then redis.call('DEL', key) end end";

/// Many times a waiter's pause between two looks at a lock.
const ABANDONED_FOR: Duration = Duration::from_millis(500);

/// The entries of more locks are read on a trip of their own, whose size is bounded.
const MOST_READ_WITH_LOCKS: usize = 64;

/// A guard is minted, then overwritten if it is foreign, then again if its shard just changed.
const MINT_ROUNDS: usize = 3;

/// Redis rejects an expiry that overflows its clock.
const LONGEST_LIFE: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

pub(crate) struct RedisStore {
    router: Arc<Router>,
    reads: Reads,
    writes: Writes,
    invalidations: Writes,
    bus: Option<Bus>,
    can_publish: bool,
    /// Not on a server whose scripts cannot read its replication id.
    buffers: Option<Arc<RedisBuffers>>,
    /// Fresh-tokens: a token that recurred would bring the entries stamped with it back to life.
    tokens: Mutex<fastrand::Rng>,
    _owner: Owner,
}

impl RedisStore {
    pub fn new(router: Router, bus: Option<Bus>, owner: Owner) -> Outcome<Self> {
        // Not from the thread's generator, which an application may seed.
        let seed = getrandom::u64()
            .map_err(|error| Fault::Unusable(format!("no random numbers for tokens: {error}")))?;
        let router = Arc::new(router);
        let (writes, mut tokens) =
            (Writes::new(router.clone(), Lane::Write), fastrand::Rng::with_seed(seed));
        let keys = router.generation.keys.clone();
        let has_buffers = !matches!(&router.shards, Shards::One(shard) if shard.data.service == Service::Dragonfly);
        Ok(Self {
            reads: Reads::new(router.clone()),
            can_publish: true,
            buffers: has_buffers
                .then(|| Arc::new(RedisBuffers::new(writes.clone(), keys, tokens.fork()))),
            writes,
            invalidations: Writes::new(router.clone(), Lane::Invalidate),
            router,
            bus,
            tokens: tokens.into(),
            _owner: owner,
        })
    }

    /// Tries each command to no effect, so that a missing permission is found at the start.
    pub async fn check_permissions(&mut self) -> Outcome<()> {
        let unused = self.keys().unused_beside(self.keys().channel().as_bytes());
        let mut commands = vec![
            cmd("MGET").arg(&unused).take(),
            cmd("GET").arg(&unused).take(),
            cmd("SET").arg(&unused).arg("").arg("XX").take(),
            cmd("PEXPIRE").arg(&unused).arg(1).take(),
            unlock(std::slice::from_ref(&unused), 0),
            cmd("DEL").arg(&unused).take(),
        ];
        commands.extend(self.buffers.as_ref().map(|_| write_behind::permission_check(&unused)));
        let publish = vec![self.router.publish(&unused, b"")];
        self.writes.run(commands).await?;
        match self.writes.run(publish).await {
            // Unlike a permission, this is the same for every node, so none of them listens.
            Err(fault) if fault::is_unknown_command(&fault) => self.can_publish = false,
            published => drop(published?),
        }
        Ok(())
    }

    fn keys(&self) -> &Keys {
        &self.router.generation.keys
    }

    async fn try_mint(&self, guards: &[(Guard, Token)], life: Duration) -> Outcome<Vec<Token>> {
        self.writes.admit()?;
        let mut tokens = vec![0; guards.len()];
        let mut open: Vec<usize> = (0..guards.len()).collect();
        for round in 0..MINT_ROUNDS {
            let since = Instant::now();
            let mut commands = Vec::with_capacity(open.len());
            let mut minters = Vec::with_capacity(open.len());
            for &at in &open {
                let (guard, proposed) = &guards[at];
                let key = self.keys().guard(guard.name());
                let minter = self.router.shard_of(key)?.data.incarnation();
                tokens[at] = if round == 0 { *proposed } else { self.new_token() };
                let mut set = set_to(key, &minter.join(tokens[at]));
                // Overwriting is safe at any time: it equals a delete and a mint.
                if round == 0 {
                    set.arg("NX").arg("GET");
                }
                if !guard.is_wide() {
                    set.arg("PX").arg(millis(life));
                }
                commands.push(set);
                minters.push((at, minter));
            }
            open.clear();
            let replies = self.writes.run(commands).await?;
            for ((at, minter), Reply { value, source }) in minters.into_iter().zip(replies) {
                let token = match value {
                    _ if source.importing => {
                        return Err(Fault::Refused("the slot of a guard is migrating".into()));
                    }
                    Value::Nil | Value::Okay => {
                        (minter == source.incarnation()).then(|| tokens[at])
                    }
                    value if fault::is_error(&value, "WRONGTYPE") => None,
                    value => source.token(fault::accepted(&value)?, since).await?,
                };
                match token {
                    Some(token) => tokens[at] = token,
                    None => open.push(at),
                }
            }
            if open.is_empty() {
                return Ok(tokens);
            }
        }
        Err(Fault::Refused("the incarnation of Redis keeps changing".into()))
    }

    async fn try_lock(
        &self,
        locks: &[Lock],
        owner: u64,
        life: Duration,
    ) -> Outcome<Vec<LockAttempt>> {
        self.writes.admit()?;
        let take = |lock: &Lock| set(self.keys().lock(&lock.name), &owner.to_be_bytes(), life);
        let tries = locks.iter().map(|lock| take(lock).arg("NX").arg("GET").take()).collect();
        let names = Vec::from_iter(locks.iter().filter_map(|lock| lock.entry.as_deref()));
        let (holders, entries) = self.run_then_read(tries, &names).await?;
        if entries.len() != names.len() {
            return Err(fault::unexpected());
        }
        let mut entries = entries.into_iter();

        let mut claims = Vec::with_capacity(locks.len());
        let mut repairs = Vec::new();
        for (lock, Reply { value, .. }) in locks.iter().zip(holders) {
            let holder = match &value {
                Value::Nil => Some(owner),
                Value::BulkString(held) => held.as_slice().try_into().ok().map(u64::from_be_bytes),
                value if fault::is_error(value, "WRONGTYPE") => None,
                value => {
                    return Err(fault::accepted(value).err().unwrap_or_else(fault::unexpected));
                }
            };
            // Something other than a lock is under this name, and may never expire.
            if holder.is_none() {
                repairs.push(take(lock));
            }
            let entry = lock.entry.as_ref().and_then(|_| entries.next()?);
            claims.push(LockAttempt { holder: holder.unwrap_or(owner), entry });
        }
        all_accepted(&self.writes.run(repairs).await?)?;
        Ok(claims)
    }

    /// Runs commands, and then reads these entries.
    async fn run_then_read(
        &self,
        commands: Vec<Cmd>,
        names: &[&str],
    ) -> Outcome<(Vec<Reply>, Vec<Option<Bytes>>)> {
        let read_apart = || Box::pin(self.reads.read(Names::new(names, &[])));
        if names.len() > MOST_READ_WITH_LOCKS {
            return Ok((self.writes.run(commands).await?, read_apart().await?.entries));
        }
        let keys: Vec<_> = names.iter().map(|name| self.keys().entry(name)).collect();
        let (count, reads) = (commands.len(), self.router.commands_on("MGET", &keys));
        let mut replies = self.writes.run_in_order(commands, reads).await?;
        let mut entries = Vec::with_capacity(names.len());
        for reply in replies.split_off(count.min(replies.len())) {
            entries.extend(values_of(reply.value)?.into_iter().map(bytes_of));
        }
        if entries.iter().flatten().any(|entry| large::size_in(entry).is_some()) {
            entries = read_apart().await?.entries;
        }
        Ok((replies, entries))
    }

    /// As few calls of a script as cover these locks.
    fn on_locks(&self, names: &[String], script: impl Fn(&[Key<'_>]) -> Cmd) -> Vec<Cmd> {
        let locks: Vec<_> = names.iter().map(|name| self.keys().lock(name)).collect();
        locks.chunks(self.router.keys_per_command()).map(script).collect()
    }

    async fn try_invalidate(
        &self,
        guards: &[Guard],
        message: &[u8],
        read: &[Guard],
    ) -> Outcome<Vec<Option<Token>>> {
        let key = |guard| self.keys().guard(Guard::name(guard));
        let mut commands = Vec::from_iter(read.iter().map(|it| command_on("GET", &[key(it)])));
        commands.extend(self.router.commands_on("DEL", &Vec::from_iter(guards.iter().map(key))));
        let publish = || self.router.publish(self.keys().channel().as_bytes(), message);
        let publish = Vec::from_iter(self.can_publish.then(publish));
        let since = Instant::now();
        // Delete-then-publish: a node that heard first would fetch the old entry again, and keep it.
        let replies = self.invalidations.run_in_order(commands, publish).await?;
        let (found, done) = replies.split_at_checked(read.len()).ok_or_else(fault::unexpected)?;
        all_accepted(done)?;
        let mut tokens = Vec::with_capacity(found.len());
        for Reply { value, source } in found {
            tokens.push(source.token(value, since).await?);
        }
        Ok(tokens)
    }

    async fn try_fill(&self, fill: Fill) -> Outcome<()> {
        let mut unlocks = self.on_locks(&fill.unlock, |locks| unlock(locks, fill.owner));
        let abandon = |locks: &[Key<'_>]| pass_on(locks, fill.owner, ABANDONED, ABANDONED_FOR);
        unlocks.extend(self.on_locks(&fill.abandon, abandon));
        if let Err(refusal) = self.writes.admit() {
            return self.writes.run(unlocks).await.and(Err(refusal));
        }
        let mut stores = Vec::with_capacity(fill.entries.len() + fill.extend.len() + 1);
        for (guard, life) in &fill.extend {
            let key = self.keys().guard(guard.name());
            let mut extend = Cmd::with_capacity(4, key.len() + 32);
            extend.arg("PEXPIRE").arg(key).arg(millis(*life)).arg("GT");
            stores.push(extend);
        }
        for (name, bytes, life) in fill.entries {
            let key = self.keys().entry(&name);
            if bytes.len() < LARGE {
                stores.push(set(key, &bytes, life));
            } else {
                stores.push(set(self.keys().large(key), &bytes, life));
                stores.push(set(key, &large::placeholder(bytes.len()), life));
            }
        }
        all_accepted(&self.writes.run_in_order(stores, unlocks).await?)
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn read(&self, names: Names) -> Outcome<Found> {
        self.reads.read(names).await.map_err(fault::refused_or_lost)
    }

    fn new_token(&self) -> Token {
        self.tokens.lock().u64(..)
    }

    async fn mint(&self, guards: Vec<(Guard, Token)>, life: Duration) -> Outcome<Vec<Token>> {
        self.try_mint(&guards, life).await.map_err(fault::refused_or_lost)
    }

    async fn lock(
        &self,
        locks: Vec<Lock>,
        owner: u64,
        life: Duration,
    ) -> Outcome<Vec<LockAttempt>> {
        self.try_lock(&locks, owner, life).await.map_err(fault::refused_or_lost)
    }

    async fn renew(&self, locks: Vec<String>, owner: u64, life: Duration) -> Outcome<()> {
        let renewals = self.on_locks(&locks, |locks| pass_on(locks, owner, owner, life));
        let replies = self.writes.run(renewals).await;
        replies.and_then(|replies| all_accepted(&replies)).map_err(fault::refused_or_lost)
    }

    async fn fill(&self, fill: Fill) -> Outcome<()> {
        self.try_fill(fill).await.map_err(fault::refused_or_lost)
    }

    async fn invalidate(
        &self,
        guards: Vec<Guard>,
        message: Vec<u8>,
        read: Vec<Guard>,
    ) -> Outcome<Vec<Option<Token>>> {
        self.try_invalidate(&guards, &message, &read).await.map_err(fault::lost)
    }

    fn cpu_share(&self) -> f64 {
        self.bus.as_ref().map_or(0.0, |bus| bus.link.cpu.lock().share)
    }

    fn timeout(&self) -> Duration {
        self.router.generation.timeout
    }

    fn primary(&self) -> Option<&str> {
        match &self.router.shards {
            Shards::One(shard) => Some(&shard.data.run_id),
            #[cfg(feature = "cluster")]
            Shards::Cluster(_) => None,
        }
    }

    fn buffers(self: Arc<Self>) -> Option<Arc<dyn BufferStore>> {
        Some(self.buffers.clone()?)
    }

    fn lacks_bus_because(&self) -> Option<&'static str> {
        self.bus
            .as_ref()?
            .is_absent_because
            .or((!self.can_publish).then_some("the server has no PUBLISH"))
    }

    async fn probe(&self) -> Outcome<()> {
        match self.bus.as_ref().filter(|_| self.lacks_bus_because().is_none()) {
            Some(bus) => bus.probe(&self.router.shards).await.map_err(fault::lost),
            None => Err(Fault::Lost("this store does not hear the bus".into())),
        }
    }
}

fn unlock(locks: &[impl ToRedisArgs], owner: u64) -> Cmd {
    let mut call = Cmd::with_capacity(4 + locks.len(), UNLOCK.len() + 128);
    call.arg("EVAL").arg(UNLOCK).arg(locks.len()).arg(locks).arg(&owner.to_be_bytes()[..]);
    call
}

fn pass_on(locks: &[Key<'_>], from: u64, to: u64, life: Duration) -> Cmd {
    let (from, to) = (from.to_be_bytes(), to.to_be_bytes());
    let mut call = cmd("EVAL");
    call.arg(PASS_ON).arg(locks.len()).arg(locks).arg(&from[..]).arg(&to[..]).arg(millis(life));
    call
}

/// With room for its options.
fn set_to(key: Key<'_>, value: &[u8]) -> Cmd {
    let mut set = Cmd::with_capacity(7, key.len() + value.len() + 32);
    set.arg("SET").arg(key).arg(value);
    set
}

fn set(key: Key<'_>, value: &[u8], life: Duration) -> Cmd {
    let mut set = set_to(key, value);
    set.arg("PX").arg(millis(life));
    set
}

fn all_accepted(replies: &[Reply]) -> Outcome<()> {
    replies.iter().try_for_each(|reply| fault::accepted(&reply.value).map(drop))
}

/// Rounded up, so that no entry outlives its key. Redis rejects an expiry of zero.
fn millis(life: Duration) -> u64 {
    (life.min(LONGEST_LIFE).as_nanos().div_ceil(1_000_000) as u64).max(1)
}
