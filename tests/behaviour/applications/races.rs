//! Writes that race with pages, counts and bulk deletes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use larder_tests::Proxy;
use larder_tests::world::World;
use sqlx::Postgres;

use super::*;

pub(super) async fn behind_proxy<DB: Backend + Dialect>(site: &Site<DB>) -> (Db<DB>, Proxy) {
    let proxy = site.database.proxy().await;
    let pool = site.database.pool_through(&proxy, 4).await;
    (World::node_on(pool, World::<DB>::cache_at(&site.redis.url())).await, proxy)
}

each_database!(
    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn each_commit_is_seen_while_others_keep_loading() {
        let (site, is_done) = (press::<DB>().await, Arc::new(AtomicBool::new(false)));
        let read = async |db: &Db<DB>, writer: i64| {
            let stories = db.repo::<Story>();
            let page = stories.page(of_writer(writer), Paging::limit(3)).await.unwrap();
            let owner = [Writer { id: writer, name: String::new() }];
            let related = db.repo::<Writer>().load_stories(&owner).await.unwrap().remove(0);
            let counts = (
                stories.count(of_writer(writer)).await.unwrap(),
                stories.count_all().await.unwrap(),
            );
            (
                ids(&page.rows),
                ids(&related),
                counts,
                stories.exists(of_writer(writer)).await.unwrap(),
            )
        };
        let keep_loading = async |db: &Db<DB>| {
            while !is_done.load(Relaxed) {
                read(db, fastrand::i64(1..3)).await;
                tokio::task::yield_now().await;
            }
        };
        let write = async {
            let (stories, mut random) = (site.writer.repo::<Story>(), fastrand::Rng::with_seed(2));
            for step in 0..60 {
                let (writer, id, other) = (random.i64(1..3), random.i64(1..12), random.i64(1..12));
                let written = match random.u8(..5) {
                    0 => stories
                        .insert_many(&[step, -1 - step].map(|it| story(writer, it)))
                        .await
                        .map(drop),
                    1 => stories.delete_many([id, other]).await.map(drop),
                    2 => stories.restore(id).await.map(drop),
                    3 => stories.modify(id, |it| it.stars = Some(other)).await.map(drop),
                    _ => stories.modify(id, |it| it.writer_id = Some(writer)).await.map(drop),
                };
                assert!(
                    written.as_ref().err().is_none_or(larder::Error::is_not_found),
                    "{written:?}"
                );
                let truth = async |sql: &str| DB::integers(site.writer.pool(), sql).await.unwrap();
                let all = truth("SELECT id FROM stories WHERE NOT hidden").await.len() as u64;
                for (db, writer) in
                    [(&site.local, 1), (&site.local, 2), (&site.remote, 1), (&site.remote, 2)]
                {
                    let list = format!(
                        "SELECT id FROM stories WHERE writer_id = {writer} AND NOT hidden ORDER BY stars DESC, title"
                    );
                    let list = truth(&list).await;
                    let (page, count) = (list[..list.len().min(3)].to_vec(), list.len() as u64);
                    assert_eq!(
                        read(db, writer).await,
                        (page, list, (count, all), count > 0),
                        "step {step}"
                    );
                }
            }
            is_done.store(true, Relaxed);
        };
        tokio::join!(write, keep_loading(&site.local), keep_loading(&site.remote));
    }
);

#[tokio::test]
async fn a_page_that_a_commit_overtakes_is_not_kept() {
    let site = press::<Postgres>().await;
    let (db, proxy) = behind_proxy(&site).await;
    let page =
        async || ids(&db.repo::<Story>().page(of_writer(1), Paging::limit(1)).await.unwrap().rows);
    let answer = proxy.hold_reply("two");
    let overtake = async {
        answer.held().await;
        site.writer.repo::<Story>().modify(2, |it| it.stars = Some(9)).await.unwrap();
        answer.release();
    };
    assert_eq!(tokio::join!(page(), overtake).0, [1]);
    assert_eq!(page().await, [2]);
}

#[tokio::test]
async fn a_page_whose_row_leaves_between_its_two_steps_is_read_by_one_query() {
    let site = press::<Postgres>().await;
    let (db, proxy) = behind_proxy(&site).await;
    let (stories, answer) = (db.repo::<Story>(), proxy.hold_reply("two"));
    let overtake = async {
        answer.held().await;
        site.writer.repo::<Story>().modify(1, |it| it.writer_id = Some(2)).await.unwrap();
        answer.release();
    };
    let page = tokio::join!(stories.page(of_writer(1), Paging::limit(1)), overtake).0.unwrap();
    assert_eq!((ids(&page.rows), page.next), (vec![2], None));
}

#[tokio::test]
async fn a_row_that_appears_after_the_locks_and_is_deleted_too_is_invalidated() {
    let site = press::<Postgres>().await;
    let (db, proxy) = behind_proxy(&site).await;
    let (writers, delete) =
        (db.repo::<Writer>(), proxy.hold_request(r#"DELETE FROM "public"."writers""#));
    let read = async |db: &Db<Postgres>| db.repo::<Writer>().contains(9).await;
    let appear = async {
        delete.held().await;
        site.writer.repo::<Writer>().insert(&Writer { id: 9, name: "late".into() }).await.unwrap();
        assert!(site.read(read).await);
        delete.release();
    };
    assert_eq!(tokio::join!(writers.delete_many([1, 9]), appear).0.unwrap(), 2);
    assert!(!site.read(read).await);
}
