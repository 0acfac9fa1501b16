//! Plain cache-aside, as a control: fill on a miss, and delete after the commit.

use larder::Origin;
use larder_tests::PATIENCE;
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, AsyncConnectionConfig, Client};

use crate::items::Item;

pub struct Aside(MultiplexedConnection);

impl Aside {
    pub async fn connect(url: &str) -> Self {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        let client = Client::open(url).unwrap();
        Self(client.get_multiplexed_async_connection_with_config(&config).await.unwrap())
    }

    pub async fn get(
        &self,
        id: i64,
        load: impl Future<Output = Option<Item>>,
    ) -> (Option<Item>, Origin) {
        let mut redis = self.0.clone();
        if let Some(cached) = redis.get::<_, Option<String>>(id).await.unwrap() {
            return (serde_json::from_str(&cached).unwrap(), Origin::Redis);
        }
        let row = load.await;
        redis.set::<_, _, ()>(id, serde_json::to_string(&row).unwrap()).await.unwrap();
        (row, Origin::Load)
    }

    pub async fn delete(&self, ids: Vec<i64>) {
        self.0.clone().del::<_, ()>(ids).await.unwrap();
    }
}
