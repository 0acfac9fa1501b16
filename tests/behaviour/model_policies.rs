//! Early refresh and serving expired values, set on a model.

use std::time::Duration;

use larder::testing::advance_clock;
use larder::{Db, Origin, observe};
use larder_tests::eventually;
use larder_tests::world::World;
use sqlx::Sqlite;

#[derive(sqlx::FromRow, larder::Cached)]
#[cache(table = "rates", ttl = "1h", jitter = 0.0, early_refresh = "10m", stale_if_error = "1h")]
struct Rate {
    #[cache(id)]
    id: i64,
    cents: i64,
}

const RATES: &str = "
CREATE TABLE rates (id BIGINT PRIMARY KEY, cents BIGINT NOT NULL);
INSERT INTO rates VALUES (1, 10), (2, 20);";

const MINUTE: Duration = Duration::from_secs(60);

async fn cents(db: &Db<Sqlite>) -> larder::Result<Vec<i64>> {
    let rates = db.repo::<Rate>().get_many([1, 2]).await?;
    Ok(rates.iter().flatten().map(|rate| rate.cents).collect())
}

async fn warm_node() -> (World<Sqlite>, Db<Sqlite>) {
    let world = World::new().await;
    world.database.execute(RATES).await;
    let db = world.node().await;
    cents(&db).await.unwrap();
    (world, db)
}

#[tokio::test]
async fn rows_near_their_expiry_are_renewed_together_while_readers_hit() {
    let (world, db) = warm_node().await;
    world.database.execute("UPDATE rates SET cents = cents + 1").await;
    advance_clock(&db, 55 * MINUTE);
    eventually("the rows are renewed", async || {
        let (found, observed) = observe(cents(&db)).await;
        assert_eq!(observed.origin(), Some(Origin::Local));
        found.unwrap() == [11, 21]
    })
    .await;
    assert_eq!((db.stats().loads, db.stats().background_loads), (2, 1));
}

#[tokio::test]
async fn expired_rows_are_served_while_loads_fail_and_invalidated_ones_are_not() {
    let (world, db) = warm_node().await;
    advance_clock(&db, 90 * MINUTE);
    world.database.execute("ALTER TABLE rates RENAME TO gone").await;
    let (found, observed) = observe(cents(&db)).await;
    assert_eq!((found.unwrap(), observed.is_stale()), (vec![10, 20], true));

    db.repo::<Rate>().invalidate(1).await.unwrap();
    cents(&db).await.unwrap_err();
}
