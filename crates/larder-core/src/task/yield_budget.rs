//! Encoding or decoding a large batch at one go would keep the thread from the connections to
//! Redis, whose other calls would then miss their deadline and open the breaker.

/// A few milliseconds of work.
const BYTES_AT_ONE_GO: usize = 1 << 20;

/// What an entry costs besides its bytes.
const ENTRY: usize = 1 << 9;

/// Yields to the runtime now and then.
#[derive(Default)]
pub(crate) struct YieldBudget {
    bytes: usize,
}

impl YieldBudget {
    pub async fn after_entry(&mut self, bytes: usize) {
        self.bytes += ENTRY + bytes;
        if self.bytes >= BYTES_AT_ONE_GO {
            self.bytes = 0;
            tokio::task::yield_now().await;
        }
    }
}
