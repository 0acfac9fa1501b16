//! Faults of the nodes, and of their links to the database.

use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;

use super::pause;
use crate::fleet::Member;
use crate::ledger::Ledger;

/// In the request and in the reply.
const COMMIT: &str = "COMMIT\0";

/// How Postgres begins a row of `items`: five columns, the first of eight bytes.
const ITEM_ROW: &[u8] = b"\0\x05\0\0\0\x08";

#[derive(Clone, Copy, Debug)]
pub enum NodeFault {
    Kill,
    /// The database has committed, and the writer has not heard so.
    KillAfterCommit,
    /// SIGSTOP, for much less than the promised second.
    Freeze,
    SlowDatabase,
    /// Loads return rows that have been overwritten since.
    HoldLoads,
    /// COMMIT is held back, so loads still find the old rows.
    SlowCommit,
    /// The connection dies after the database has committed.
    UnknownCommit,
    CutDatabase,
}

impl NodeFault {
    pub const ALL: [Self; 8] = [
        Self::Kill,
        Self::KillAfterCommit,
        Self::Freeze,
        Self::SlowDatabase,
        Self::HoldLoads,
        Self::SlowCommit,
        Self::UnknownCommit,
        Self::CutDatabase,
    ];

    pub(super) async fn inflict(self, node: &mut Member<'_>, ledger: &Ledger, random: &mut Rng) {
        let link = &node.database_link;
        match self {
            Self::Kill => {
                node.kill();
                node.start().await;
            }
            Self::KillAfterCommit => {
                let reply = link.hold_reply(COMMIT);
                reply.held().await;
                node.kill();
                drop(reply);
                // A node drains the outbox as it starts, which would do the relays' work.
                pause(1_200).await;
                node.start().await;
            }
            Self::Freeze => {
                for _ in 0..5 {
                    node.signal(Signal::STOP);
                    pause(random.u64(10..60)).await;
                    node.signal(Signal::CONT);
                    pause(30).await;
                }
            }
            Self::SlowDatabase => {
                link.delay(Duration::from_millis(random.u64(10..30)));
                pause(400).await;
                link.delay(Duration::ZERO);
            }
            Self::HoldLoads => {
                for _ in 0..3 {
                    let _replies = [link.hold_reply(ITEM_ROW), link.hold_reply(ITEM_ROW)];
                    ledger.pause(200).await;
                }
            }
            Self::SlowCommit => {
                for _ in 0..2 {
                    let request = link.hold_request(COMMIT);
                    request.held().await;
                    ledger.pause(random.i64(100..300)).await;
                }
            }
            Self::UnknownCommit => {
                let reply = link.hold_reply(COMMIT);
                reply.held().await;
                node.log.database_cut.set(ledger.steady.get());
                reply.cut();
            }
            Self::CutDatabase => {
                node.log.database_cut.set(ledger.steady.get());
                link.cut();
            }
        }
    }
}
