use larder_tests::{Backend, each_database};

use super::{Millis, Secret, secret};
use crate::schemas::site::Site;

#[derive(sqlx::FromRow, larder::Cached)]
#[cache(table = "lossy_devices")]
struct Device {
    #[cache(id)]
    id: i64,
    #[cache(write_behind(set))]
    token: Secret,
    #[cache(write_behind(set))]
    seen: Millis,
}

#[derive(sqlx::FromRow, larder::Cached)]
#[cache(table = "lossy_devices")]
struct ByToken {
    #[cache(id)]
    token: Secret,
    #[cache(write_behind(add))]
    uses: i64,
}

const DEVICES: &str = "
CREATE TABLE lossy_devices (id BIGINT PRIMARY KEY, token {text} UNIQUE, seen BIGINT, uses BIGINT);
INSERT INTO lossy_devices VALUES (1, 'old', 0, 0)";

each_database!(
    #[tokio::test]
    async fn a_write_that_a_buffer_would_alter_goes_straight_to_the_database() {
        let site = Site::<DB>::new(DEVICES).await;
        let (devices, by_token) = (site.writer.repo::<Device>(), site.writer.repo::<ByToken>());
        devices.set_token(1, secret("new")).await.unwrap();
        // The first is buffered, and must not land on top of the second.
        devices.set_seen(1, Millis(1000)).await.unwrap();
        devices.set_seen(1, Millis(2500)).await.unwrap();
        by_token.add_uses(secret("new"), 3).await.unwrap();
        assert_eq!(devices.token_with_pending(1).await.unwrap().unwrap().0, "new");
        assert_eq!(devices.seen_with_pending(1).await.unwrap(), Some(Millis(2500)));
        assert_eq!(by_token.uses_with_pending(secret("new")).await.unwrap(), Some(3));

        site.writer.flush().await.unwrap();
        let stored = "SELECT seen + uses FROM lossy_devices WHERE token = 'new'";
        assert_eq!(DB::integers(site.writer.pool(), stored).await.unwrap(), [2503]);
    }
);
