//! A job that has to begin after it was asked for, and whose callers share their turn.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::Mutex;

/// Runs one job at a time.
#[derive(Debug, Default)]
pub struct Turns {
    begun: AtomicU64,
    /// The number of the last that has succeeded.
    ended: Mutex<u64>,
}

impl Turns {
    /// Runs `job`, unless another that began after this call has succeeded meanwhile.
    pub async fn take<E>(&self, job: impl Future<Output = Result<(), E>>) -> Result<(), E> {
        let asked = self.begun.load(SeqCst);
        let mut ended = self.ended.lock().await;
        if *ended <= asked {
            let number = self.begun.fetch_add(1, SeqCst) + 1;
            job.await?;
            *ended = number;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tokio::task::yield_now;

    use super::*;

    #[tokio::test]
    async fn those_who_ask_during_a_job_share_the_next() {
        let (turns, begun) = (Turns::default(), Cell::new(0));
        let ask = async || {
            let job = async {
                begun.set(begun.get() + 1);
                yield_now().await;
                Ok::<(), ()>(())
            };
            turns.take(job).await.unwrap();
        };
        tokio::join!(ask(), ask(), ask());
        assert_eq!(begun.get(), 2);
    }
}
