//! A failover behind one address, which the old primary does not notice.

use larder_tests::world::World;
use larder_tests::{RedisServer, eventually};
use sqlx::Sqlite;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::shortcuts::{price, set_price, without_outbox};
use crate::stores::{Client, assert_lost, idle, row, single};

#[tokio::test]
async fn a_node_that_moves_invalidates_what_it_deleted_on_the_old_primary() {
    let (world, new) = (World::<Sqlite>::new().await, RedisServer::start().await);
    let (address, pool) = (world.redis.proxy().await, world.database.pool(2).await);
    let node = || without_outbox(pool.clone(), World::<Sqlite>::cache_at(&address.redis_url()));
    let late = node().await;
    address.retarget(new.port());
    let early = node().await;
    price(&early, 1).await;
    set_price(&late, 1, 101).await;

    world.redis.run(("CLIENT", "KILL", "TYPE", "pubsub")).await;
    eventually("the commit is seen", async || price(&early, 1).await == 101).await;
}

/// A proxy that moves its open connections, but for subscribers, to the port that it is given.
async fn moving_proxy(port: u16) -> (String, watch::Sender<u16>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let (target, targets) = watch::channel(port);
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(forward(client, targets.clone()));
        }
    });
    (url, target)
}

async fn forward(mut client: TcpStream, mut target: watch::Receiver<u16>) -> std::io::Result<()> {
    let port = *target.borrow_and_update();
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    tokio::select! {
        ended = copy_bidirectional(&mut client, &mut server) => return ended.map(drop),
        _ = target.changed() => {}
    }
    if !ask(&mut server, "CLIENT INFO", "\n\r\n").await?.contains(" sub=1") {
        let port = *target.borrow();
        server = TcpStream::connect(("127.0.0.1", port)).await?;
        ask(&mut server, "HELLO 3\r\nPING", "+PONG\r\n").await?;
    }
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

async fn ask(server: &mut TcpStream, command: &str, end: &str) -> std::io::Result<String> {
    server.write_all(format!("{command}\r\n").as_bytes()).await?;
    let mut reply = String::new();
    while !reply.ends_with(end) {
        reply.push(server.read_u8().await?.into());
    }
    Ok(reply)
}

#[tokio::test]
async fn no_call_is_trusted_once_the_commands_have_moved_away_from_the_bus() {
    let (old, new) = (RedisServer::start().await, RedisServer::start().await);
    let (url, target) = moving_proxy(old.port()).await;
    let to = single(url);
    let (prober, reader, writer) =
        (Client::connect(&to).await, Client::connect(&to).await, Client::connect(&to).await);
    target.send_replace(new.port());
    idle().await;
    assert_lost(prober.probe().await);
    assert_lost(reader.try_token(&row(1)).await);
    assert_lost(writer.invalidate(vec![row(1)], Vec::new(), Vec::new()).await);
    assert!(prober.cut().await.contains("another Redis server"));
}
