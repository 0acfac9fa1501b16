//! Keeping values out of the names in Redis, and out of Redis altogether.

use larder::Policy;
use larder_tests::world::{Product, World};
use larder_tests::{Gate, RedisServer};
use sqlx::Sqlite;

use super::*;
use crate::schemas::site::assert_refused;

const LOGINS: &str = "
CREATE TABLE logins (id BIGINT PRIMARY KEY, token {text} NOT NULL UNIQUE, role {text} NOT NULL);
INSERT INTO logins VALUES (1, 'secret', 'guest');
CREATE TABLE writers (id BIGINT PRIMARY KEY, name {text} NOT NULL); INSERT INTO writers VALUES (1, 'a');";

#[derive(Debug, FromRow, Cached)]
#[cache(table = "logins", local_only)]
struct Login {
    #[cache(id)]
    id: i64,
    #[cache(unique)]
    token: String,
    role: String,
}

larder::cache_key! {
    Greeting -> String = "login:greeting";
    Roles -> String = "login:roles";
    Grant(token: String) -> i64 = "grant:{token}", local_only;
}

async fn names_in(redis: &RedisServer) -> String {
    String::from_utf8(redis.keys("*").await.join(&b' ')).unwrap()
}

each_database!(
    async fn roles(db: &Db<DB>) -> Result<[String; 4]> {
        let by_token = db.repo::<Login>().by_token("secret").await?.unwrap().role.clone();
        let queried = db.query_scalar::<String>(DB::sql("SELECT role FROM logins WHERE token = ?"));
        let of_parts = db.fetch(Greeting, async |cx| {
            let name = cx.repo::<Writer>().get(1).await?.unwrap().name.clone();
            Ok(name + &cx.repo::<Login>().get(1).await?.unwrap().role)
        });
        let of_sql = db.fetch(Roles, async |cx| {
            Ok(sqlx::query_scalar("SELECT role FROM logins").fetch_one(&cx).await?)
        });
        let (of_parts, of_sql) = (of_parts.await?.to_string(), of_sql.await?.to_string());
        Ok([by_token, queried.bind("secret").fetch_one().await?.to_string(), of_parts, of_sql])
    }

    #[tokio::test]
    async fn a_local_model_and_all_that_is_built_from_it_stay_fresh_and_out_of_redis() {
        let site = Site::<DB>::new(LOGINS).await;
        for role in ["guest", "admin"] {
            for db in [&site.local, &site.remote] {
                assert_eq!(roles(db).await.unwrap(), [role, role, &format!("a{role}"), role]);
            }
            larder_tests::eventually("all is cached", async || is_hit(roles(&site.local)).await)
                .await;
            let names = names_in(&site.redis).await;
            // The one entry is the writer's.
            assert!(!names.contains("secret") && names.matches(":e:").count() == 1, "{names}");
            site.writer.repo::<Login>().modify(1, |it| it.role = "admin".into()).await.unwrap();
        }
        site.writer.repo::<Writer>().modify(1, |it| it.name = "b".into()).await.unwrap();
        assert_eq!(roles(&site.local).await.unwrap()[2], "badmin");
    }
);

#[tokio::test]
async fn a_local_key_that_is_invalidated_while_it_loads_is_not_kept() {
    let (site, gate) = (Site::<Sqlite>::new(LOGINS).await, Arc::new(Gate::new()));
    // No call can send it to Redis.
    let db = site.local.with_policy(Policy::new().local_only(false));
    let fetch = async |value: i64| {
        let gate = gate.clone();
        let load = async move |_| {
            gate.pass().await;
            Ok(value)
        };
        *db.fetch(Grant("secret".into()), load).await.unwrap()
    };
    let overtake = async {
        gate.reached().await;
        site.writer.invalidate(Grant("secret".into())).await.unwrap();
        gate.open();
    };
    assert_eq!([tokio::join!(fetch(1), overtake).0, fetch(2).await, fetch(3).await], [1, 2, 2]);
    assert!(!names_in(&site.redis).await.contains("grant"));
}

#[tokio::test]
async fn with_hashed_keys_no_name_that_redis_gets_holds_a_value() {
    let world = World::<Sqlite>::new().await;
    let proxy = world.redis.proxy().await;
    let cache = || World::<Sqlite>::cache_at(&proxy.redis_url()).hash_keys(true);
    let (writer, local) = (world.node_with(cache()).await, world.node_with(cache()).await);
    let remote = world.node_with(cache().local_capacity(0)).await;
    let count = async |db: &Db<Sqlite>| {
        let query =
            db.query_scalar::<i64>("SELECT count(*) FROM products WHERE sku = ?").bind("secret");
        let exists =
            db.repo::<Product>().exists(larder_tests::world::ProductBySku("secret".into())).await?;
        Result::<_>::Ok((exists, *query.fetch_one().await?))
    };
    for expected in [(false, 0), (true, 1)] {
        for db in [&local, &remote] {
            assert_eq!(count(db).await.unwrap(), expected);
            larder_tests::eventually("it is cached", async || is_hit(count(db)).await).await;
        }
        writer.repo::<Product>().insert_or_ignore(&Product::new("secret", 1, 1)).await.unwrap();
    }
    assert_eq!(proxy.requests("secret"), 0);

    let plain = world.cache().build().await.unwrap();
    assert_refused(Db::new(writer.pool().clone(), plain).await, "with hashed keys");
}
