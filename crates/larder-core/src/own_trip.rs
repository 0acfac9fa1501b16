use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;

/// Runs in its caller's task, and in one of its own if the caller gives up. A trip that was dropped
/// would never reach its deadline, so a stalled Redis could go unnoticed.
pub(crate) struct OwnTrip<'a, T: Send + 'static> {
    trip: Option<BoxFuture<'static, T>>,
    runtime: &'a Handle,
}

impl<'a, T: Send> OwnTrip<'a, T> {
    pub fn new(runtime: &'a Handle, trip: impl Future<Output = T> + Send + 'static) -> Self {
        Self { trip: Some(Box::pin(trip)), runtime }
    }
}

impl<T: Send> Future for OwnTrip<'_, T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        // Taken out, so that one which panics is not run again.
        let Some(mut trip) = self.trip.take() else { return Poll::Pending };
        let polled = trip.as_mut().poll(context);
        self.trip = polled.is_pending().then_some(trip);
        polled
    }
}

impl<T: Send> Drop for OwnTrip<'_, T> {
    fn drop(&mut self) {
        if let Some(trip) = self.trip.take() {
            self.runtime.spawn(trip);
        }
    }
}
