//! Counts, and whether there is a row.

use sqlx::Postgres;

use super::*;

#[derive(Debug, FromRow, Cached)]
#[cache(table = "votes")]
struct Vote {
    #[cache(id)]
    id: i64,
    #[cache(index)]
    voter: String,
}

/// Has no list but the whole table's, which then has no guard of its own.
#[derive(Debug, FromRow, Cached)]
#[cache(table = "drafts")]
struct Draft {
    #[cache(id)]
    id: i64,
    #[cache(soft_delete)]
    gone: bool,
}

each_database!(
    #[tokio::test]
    async fn they_follow_every_write() {
        let site = press::<DB>().await;
        let writers = || [Some(1), Some(2), Some(3), None, Some(1)].map(StoryByWriterId);
        let read = async |db: &Db<DB>| {
            let stories = db.repo::<Story>();
            let counts = stories.count_many(writers()).await?;
            assert_eq!(
                stories.exists_many(writers()).await?,
                Vec::from_iter(counts.iter().map(|&it| it > 0))
            );
            let titled = stories.exists(StoryByTitle("three".into())).await?;
            assert_eq!(stories.contains_many([3, 99]).await?, [titled, false]);
            Ok((counts, stories.count_all().await?, titled))
        };
        let stories = site.writer.repo::<Story>();
        assert_eq!(site.read(read).await, (vec![2, 1, 0, 1, 2], 4, true));
        stories.insert_new(&story(3, "five")).await.unwrap();
        assert_eq!(site.read(read).await, (vec![2, 1, 1, 1, 2], 5, true));
        stories.modify(1, |it| it.writer_id = None).await.unwrap();
        assert_eq!(site.read(read).await, (vec![1, 1, 1, 2, 1], 5, true));
        stories.delete(3).await.unwrap();
        assert_eq!(site.read(read).await, (vec![1, 0, 1, 2, 1], 4, false));
    }

    #[tokio::test]
    async fn the_database_says_what_is_equal_and_a_batch_may_be_long() {
        let site = Site::<DB>::new(
            "CREATE TABLE votes (id BIGINT PRIMARY KEY, voter {text_nocase} NOT NULL);
             INSERT INTO votes VALUES (1, 'ann'), (2, 'ANN'), (3, '700');
             CREATE TABLE drafts (id BIGINT PRIMARY KEY, gone BOOLEAN NOT NULL); INSERT INTO drafts VALUES (1, FALSE)",
        )
        .await;
        let voters = || ["Ann".into()].into_iter().chain((1..=1_100).map(|it| it.to_string()));
        let read = async |db: &Db<DB>| {
            let counts = db.repo::<Vote>().count_many(voters().map(VoteByVoter)).await?;
            Ok((
                counts[0],
                counts[700],
                counts.iter().sum::<u64>(),
                db.repo::<Draft>().count_all().await?,
            ))
        };
        assert_eq!(site.read(read).await, (2, 1, 3, 1));
        site.writer.repo::<Vote>().insert(&Vote { id: 4, voter: "aNN".into() }).await.unwrap();
        site.writer.repo::<Draft>().delete(1).await.unwrap();
        assert_eq!(site.read(read).await, (3, 1, 4, 0));
    }
);

#[tokio::test]
async fn twenty_counts_take_one_query() {
    let site = press::<Postgres>().await;
    let (db, proxy) = races::behind_proxy(&site).await;
    db.repo::<Story>().count_many((1..=20).map(of_writer)).await.unwrap();
    db.repo::<Story>().exists_many((1..=20).map(of_writer)).await.unwrap();
    assert_eq!((proxy.requests("AS larder_0"), db.stats().loads), (2, 2));
}
