//! sqlx's MySQL driver loses its place in the protocol when a statement is dropped midway.

use std::time::Duration;

use larder::{Cache, Db};
use larder_tests::world::{Product, World};
use larder_tests::{Backend, Proxy, in_time};
use sqlx::MySql;
use sqlx::mysql::MySqlPoolOptions;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::shortcuts::{price, set_price, without_outbox};

const MARK: &str = "half-a-row";

/// Forwards to the database. While the flag is set, a reply stops in the middle of [`MARK`].
async fn splitter(target: u16) -> (u16, watch::Sender<bool>, watch::Receiver<usize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let ((is_armed, armed), (count, splits)) = (watch::channel(false), watch::channel(0));
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let server = TcpStream::connect(("127.0.0.1", target)).await.unwrap();
            let ((mut requests, mut back), (mut replies, mut on)) =
                (client.into_split(), server.into_split());
            let (mut armed, count) = (armed.clone(), count.clone());
            tokio::spawn(async move { tokio::io::copy(&mut requests, &mut on).await });
            tokio::spawn(async move {
                let mut buffer = vec![0; 1 << 16];
                while let length @ 1.. = replies.read(&mut buffer).await.ok()? {
                    let mut rest = &buffer[..length];
                    let at = memchr::memmem::find(rest, MARK.as_bytes());
                    if let Some(at) = at.filter(|_| *armed.borrow()) {
                        back.write_all(rest.split_off(..at)?).await.ok()?;
                        count.send_modify(|count| *count += 1);
                        armed.wait_for(|armed| !armed).await.ok()?;
                    }
                    back.write_all(rest).await.ok()?;
                }
                Some(())
            });
        }
    });
    (port, is_armed, splits)
}

/// Drops `call` with half of a row read.
async fn drop_midway(
    (_, is_armed, splits): &mut (u16, watch::Sender<bool>, watch::Receiver<usize>),
    call: impl Future,
) {
    splits.mark_unchanged();
    is_armed.send_replace(true);
    let half_is_read = async {
        splits.changed().await.unwrap();
        // Lets the call read what has arrived.
        for _ in 0..10 {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        biased;
        _ = call => panic!("the call was not held"),
        () = half_is_read => {}
    }
    is_armed.send_replace(false);
}

async fn node_of_one_connection(world: &World<MySql>, port: u16, patience: Duration) -> Db<MySql> {
    let options = MySql::connect_options(&world.database.url_through(port));
    let pool = MySqlPoolOptions::new().max_connections(1).acquire_timeout(patience);
    without_outbox(pool.connect_lazy_with(options), Cache::builder("test")).await.bypass()
}

#[tokio::test]
async fn mysql_a_read_that_is_dropped_in_the_middle_of_a_row_costs_no_connection() {
    let world = World::<MySql>::new().await;
    world.database.execute(&format!("UPDATE products SET sku = '{MARK}' WHERE id = 1")).await;
    let mut link = splitter(world.database.port()).await;
    let db = node_of_one_connection(&world, link.0, Duration::from_secs(30)).await;
    let products = db.repo::<Product>();
    let query = || db.query_as::<(String,)>("SELECT CAST(sku AS CHAR) FROM products").ttl_only();
    let in_transaction = async || db.begin().await?.get::<Product>(1).await;
    let all_work = async || {
        assert_eq!(price(&db, 1).await, 100);
        assert_eq!(products.by_category_id(1).await.unwrap().len(), 2);
        assert_eq!(query().fetch_all().await.unwrap().len(), 4);
        assert!(in_transaction().await.unwrap().is_some());
    };
    all_work().await;
    drop_midway(&mut link, products.get(1)).await;
    all_work().await;
    drop_midway(&mut link, products.by_category_id(1)).await;
    all_work().await;
    drop_midway(&mut link, query().fetch_all()).await;
    all_work().await;
    drop_midway(&mut link, in_transaction()).await;
    all_work().await;
}

async fn drop_as_it_is_prepared(proxy: &Proxy, call: impl Future) {
    let prepare = proxy.hold_request("FOR UPDATE");
    tokio::select! {
        _ = call => panic!("the write was not held"),
        () = prepare.held() => {}
    }
}

#[tokio::test]
async fn mysql_a_write_that_is_dropped_as_it_is_prepared_costs_no_connection() {
    let world = World::<MySql>::new().await;
    let proxy = world.database.proxy().await;
    let db = node_of_one_connection(&world, proxy.port(), Duration::from_secs(30)).await;
    price(&db, 1).await;
    drop_as_it_is_prepared(&proxy, set_price(&db, 1, 101)).await;

    let mut tx = db.begin().await.unwrap();
    drop_as_it_is_prepared(&proxy, tx.delete::<Product>(1)).await;
    in_time("it rolls back", tx.rollback()).await.unwrap();
    set_price(&db, 1, 102).await;
    assert_eq!(price(&db, 1).await, 102);
}

#[tokio::test]
async fn mysql_a_commit_after_a_dropped_read_fails_and_does_not_hang() {
    let world = World::<MySql>::new().await;
    world.database.execute(&format!("UPDATE products SET sku = '{MARK}' WHERE id = 1")).await;
    let mut link = splitter(world.database.port()).await;
    let db = node_of_one_connection(&world, link.0, Duration::from_secs(5)).await;
    let mut tx = db.begin().await.unwrap();
    tx.modify::<Product>(2, |product| product.price = 0).await.unwrap();
    drop_midway(&mut link, tx.get::<Product>(1)).await;
    assert!(in_time("it fails", tx.commit()).await.unwrap_err().is_aborted());
    assert_eq!(price(&db, 2).await, 200);
}

#[tokio::test]
async fn mysql_a_lock_timeout_is_retryable_in_any_language() {
    let world = World::<MySql>::new().await;
    let db = world.in_process_node().await;
    let (mut holder, mut waiter) = (db.begin().await.unwrap(), db.begin().await.unwrap());
    holder.delete::<Product>(1).await.unwrap();
    let settings = "SET lc_messages = 'de_DE', innodb_lock_wait_timeout = 1";
    MySql::run_script(&mut waiter, settings).await.unwrap();
    let error = waiter.delete::<Product>(1).await.unwrap_err();
    assert!(error.is_retryable() && !error.to_string().contains("try restarting"), "{error}");

    let own = "SIGNAL SQLSTATE 'HY000' SET MESSAGE_TEXT = 'try restarting transaction'";
    assert!(
        !larder::Error::from(MySql::run_script(&mut waiter, own).await.unwrap_err()).is_retryable()
    );
}
