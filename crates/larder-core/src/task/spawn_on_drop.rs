//! A future that runs to its end even if its caller gives up.
//!
//! A round trip that was dropped would never reach its deadline, so a stalled Redis could go unnoticed.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;

/// Runs in its caller's task, which is quicker than a task of its own, until it is dropped.
#[allow(missing_debug_implementations, reason = "it holds a future")]
pub struct SpawnOnDrop<'a, T: Send + 'static> {
    future: Option<BoxFuture<'static, T>>,
    runtime: &'a Handle,
}

impl<'a, T: Send> SpawnOnDrop<'a, T> {
    /// `runtime` is where it goes on after a drop.
    pub fn new(runtime: &'a Handle, future: impl Future<Output = T> + Send + 'static) -> Self {
        Self { future: Some(Box::pin(future)), runtime }
    }
}

impl<T: Send> Future for SpawnOnDrop<'_, T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        // Taken out, so that one which panics is not run again.
        let Some(mut future) = self.future.take() else { return Poll::Pending };
        let polled = future.as_mut().poll(context);
        self.future = polled.is_pending().then_some(future);
        polled
    }
}

impl<T: Send> Drop for SpawnOnDrop<'_, T> {
    fn drop(&mut self) {
        if let Some(future) = self.future.take() {
            self.runtime.spawn(future);
        }
    }
}
