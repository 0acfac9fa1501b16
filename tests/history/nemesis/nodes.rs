//! Faults of the nodes, and of their links to the database.

use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;

use super::pause;
use crate::database::Kind;
use crate::fleet::Member;
use crate::ledger::Ledger;

/// In the request and in the reply.
const COMMIT: &str = "COMMIT\0";

/// How Postgres begins a row of `items`: five columns, the first of eight bytes.
const ITEM_ROW: &[u8] = b"\0\x05\0\0\0\x08";

#[derive(Clone, Copy, Debug, PartialEq)]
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
    /// The database has committed, and the writer hears so late, so joins meet rows that are not invalidated yet.
    StallAfterCommit,
    /// The connection dies after the database has committed.
    UnknownCommit,
    CutDatabase,
    /// A column comes and goes, and on Postgres the table is rewritten.
    Migrate,
}

impl NodeFault {
    /// SQLite has no link, and the replies of MariaDB have nothing to be told by.
    pub fn all_on(database: Kind) -> Vec<Self> {
        use NodeFault::*;
        let of_link: &[Self] = match database {
            Kind::Postgres => &[
                KillAfterCommit,
                SlowDatabase,
                HoldLoads,
                SlowCommit,
                StallAfterCommit,
                UnknownCommit,
                CutDatabase,
            ],
            Kind::MariaDb => &[SlowDatabase, SlowCommit, CutDatabase],
            Kind::Sqlite => &[],
        };
        [&[Kill, Freeze, Migrate], of_link].concat()
    }

    pub(super) async fn inflict(self, node: &mut Member<'_>, ledger: &Ledger, random: &mut Rng) {
        match self {
            Self::Kill => {
                node.kill();
                node.start().await;
            }
            Self::KillAfterCommit => {
                let reply = node.link().hold_reply(COMMIT);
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
                node.link().delay(Duration::from_millis(random.u64(10..30)));
                pause(400).await;
                node.link().delay(Duration::ZERO);
            }
            Self::HoldLoads => {
                for _ in 0..3 {
                    let _replies =
                        [node.link().hold_reply(ITEM_ROW), node.link().hold_reply(ITEM_ROW)];
                    ledger.pause(200).await;
                }
            }
            Self::SlowCommit => {
                for _ in 0..2 {
                    let request = node.link().hold_request(if node.database() == Kind::MariaDb {
                        "\x03COMMIT"
                    } else {
                        COMMIT
                    });
                    request.held().await;
                    ledger.pause(random.i64(100..300)).await;
                }
            }
            Self::StallAfterCommit => {
                for _ in 0..3 {
                    let reply = node.link().hold_reply(COMMIT);
                    reply.held().await;
                    ledger.pause(random.i64(50..300)).await;
                }
            }
            Self::UnknownCommit => {
                let reply = node.link().hold_reply(COMMIT);
                reply.held().await;
                node.log.database_cut.set(ledger.steady.get());
                reply.cut();
            }
            Self::Migrate => node.migrate().await,
            Self::CutDatabase => {
                node.log.database_cut.set(ledger.steady.get());
                node.link().cut();
            }
        }
    }
}
