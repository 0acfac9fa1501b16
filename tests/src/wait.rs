use std::time::Duration;

/// How long a test waits for something that must happen. Long enough for a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls `condition` until it holds, and fails the test if it never does.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    in_time(what, async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// Awaits `future`, and fails the test instead of hanging.
pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    match tokio::time::timeout(PATIENCE, future).await {
        Ok(output) => output,
        Err(_) => panic!("not within {PATIENCE:?}: {what}"),
    }
}
