//! Writes of many rows, inserts that may do nothing, and restores.

use sqlx::{MySql, Sqlite};

use super::*;
use crate::schemas::site::assert_refused;

#[derive(Debug, PartialEq, FromRow, Cached)]
#[cache(table = "attachments")]
struct Attachment {
    #[cache(id)]
    name: String,
    #[cache(index)]
    size: i64,
    content: Vec<u8>,
}

/// Sets `size` after each insert.
fn attachments<DB: Backend>() -> String {
    let table = format!(
        "CREATE TABLE attachments (name {{text_nocase}} PRIMARY KEY, size BIGINT NOT NULL, content {} NOT NULL);",
        by_dialect::<DB>("BYTEA", "LONGBLOB", "BLOB")
    );
    table + by_dialect::<DB>(
        "CREATE FUNCTION measure() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.size := length(NEW.content); RETURN NEW; END $$;
         CREATE TRIGGER measure BEFORE INSERT ON attachments FOR EACH ROW EXECUTE FUNCTION measure()",
        "CREATE TRIGGER measure BEFORE INSERT ON attachments FOR EACH ROW SET NEW.size = length(NEW.content)",
        "CREATE TRIGGER measure AFTER INSERT ON attachments BEGIN UPDATE attachments SET size = length(content) WHERE name = NEW.name; END",
    )
}

#[derive(Debug, FromRow, Cached)]
#[cache(table = "threads")]
struct Thread {
    #[cache(id)]
    id: i64,
}

each_database!(
    #[tokio::test]
    async fn a_row_counts_as_deleted_though_a_cascade_took_it_first() {
        let site = Site::<DB>::new(
            "CREATE TABLE threads (id BIGINT PRIMARY KEY, parent BIGINT, FOREIGN KEY (parent) REFERENCES threads (id) ON DELETE CASCADE);
             INSERT INTO threads VALUES (1, NULL), (2, 1), (3, 2)",
        )
        .await;
        let count = async |db: &Db<DB>| db.repo::<Thread>().count_all().await;
        assert_eq!(site.read(count).await, 3);
        assert_eq!(site.writer.repo::<Thread>().delete_many([1, 2]).await.unwrap(), 2);
        assert_eq!(site.read(count).await, 0);
    }

    #[tokio::test]
    async fn many_rows_come_back_in_order_and_invalidate_only_their_own_guards() {
        let site = press::<DB>().await;
        let read = async |db: &Db<DB>| {
            let (stories, links) = (db.repo::<Story>(), db.repo::<StoryTopic>());
            let titled = stories.by_title("6").await?.map(|it| it.id);
            Ok((
                stories.count(of_writer(3)).await?,
                titled,
                stories.contains(6).await?,
                links.by_story_id(3).await?.len(),
            ))
        };
        assert_eq!(site.read(read).await, (0, None, false, 0));

        let given = Vec::from_iter((0..7).rev().map(|at| story(3, at)));
        let links = [9, 2, 5].map(|topic_id| StoryTopic { story_id: 3, topic_id });
        let mut tx = site.writer.begin().await.unwrap();
        let stored = tx.insert_many(&given).await.unwrap();
        assert!(stored.iter().map(|it| &it.title).eq(given.iter().map(|it| &it.title)));
        assert_eq!(tx.insert_many(&links).await.unwrap(), links);
        assert_eq!(tx.insert_many(&links[..0]).await.unwrap(), []);
        let committed = tx.commit().await.unwrap();
        assert!(!swept(&committed, "stories") && !swept(&committed, "story_topics"));
        assert_eq!(site.read(read).await, (7, Some(5), true, 3));

        let mut tx = site.writer.begin().await.unwrap();
        assert_eq!(tx.delete_many::<Story>([5, 6, 6, 99, 7]).await.unwrap(), 3);
        assert_eq!(tx.delete_many::<Story>([5, 8]).await.unwrap(), 1);
        assert_eq!(tx.delete_many::<StoryTopic>([(3, 9), (3, 2), (3, 1)]).await.unwrap(), 2);
        let committed = tx.commit().await.unwrap();
        assert!(!swept(&committed, "stories") && !swept(&committed, "story_topics"));
        assert_eq!(site.read(read).await, (3, None, false, 1));
    }

    #[tokio::test]
    async fn more_arguments_than_a_statement_takes_are_written_whole_or_not_at_all() {
        let site = press::<DB>().await;
        let stories = site.writer.repo::<Story>();
        let count = async |db: &Db<DB>| db.repo::<Story>().count(of_writer(3)).await;
        let mut given = Vec::from_iter((0..17_001).map(|at| story(3, at)));
        assert_eq!(site.read(count).await, 0);
        let stored = stories.insert_many(&given).await.unwrap();
        assert!(stored.iter().map(|it| &it.title).eq(given.iter().map(|it| &it.title)));
        assert_eq!(site.read(count).await, 17_001);
        assert_eq!(
            stories.delete_many(stored[..1_501].iter().map(|it| it.id)).await.unwrap(),
            1_501
        );

        given.truncate(600);
        given[..599].iter_mut().for_each(|it| it.title.push('!'));
        assert!(stories.insert_many(&given).await.unwrap_err().is_unique_violation());
        assert_eq!(site.read(count).await, 15_500);
    }

    #[tokio::test]
    async fn large_rows_fit_the_protocol_and_come_back_as_their_triggers_left_them() {
        let site = Site::<DB>::new(&attachments::<DB>()).await;
        let repo = site.writer.repo::<Attachment>();
        let count =
            async |db: &Db<DB>| db.repo::<Attachment>().count(AttachmentBySize(600_000)).await;
        assert_eq!(site.read(count).await, 0);
        let given = (0..32).rev().map(|at| Attachment {
            name: format!("f{at}"),
            size: 0,
            content: vec![at; 600_000],
        });
        let stored = repo.insert_many(&Vec::from_iter(given)).await.unwrap();
        assert!(
            stored
                .iter()
                .map(|it| (it.size, it.content[0]))
                .eq((0..32).rev().map(|at| (600_000, at)))
        );
        assert_eq!(site.read(count).await, 32);
        assert_eq!(repo.delete_many(["F1", "f2", "f3", "g"]).await.unwrap(), 3);
        assert_eq!(site.read(count).await, 29);
    }

    #[tokio::test]
    async fn a_duplicate_is_ignored_invalidates_nothing_and_leaves_the_transaction_open() {
        let site = press::<DB>().await;
        let mut tx = site.writer.begin().await.unwrap();
        assert_eq!(tx.insert_or_ignore(&story(3, "one")).await.unwrap(), None);
        assert_eq!(
            tx.insert_or_ignore(&StoryTopic { story_id: 1, topic_id: 1 }).await.unwrap(),
            None
        );
        assert_eq!(tx.commit().await.unwrap().guards().len(), 0);

        let read = async |db: &Db<DB>| db.repo::<Story>().by_writer_id(Some(3)).await;
        assert_eq!(site.read(read).await, []);
        let stored = site.writer.repo::<Story>().insert_or_ignore(&story(3, "five")).await.unwrap();
        assert_eq!(site.read(read).await, [Arc::new(stored.unwrap())]);
    }

    #[tokio::test]
    async fn a_hidden_row_is_restored_and_a_repository_may_refuse_a_change() {
        let site = press::<DB>().await;
        let stories = site.writer.repo::<Story>();
        let read = async |db: &Db<DB>| {
            let stories = db.repo::<Story>();
            Ok((
                stories.get(1).await?.and_then(|it| it.stars),
                stories.by_title("one").await?.is_some(),
            ))
        };
        stories.delete(1).await.unwrap();
        assert_eq!(site.read(read).await, (None, false));
        for (id, was_hidden) in [(1, true), (1, false), (99, false)] {
            assert_eq!(stories.restore(id).await.unwrap(), was_hidden);
        }
        assert_refused(site.writer.repo::<Writer>().restore(1).await, "no `soft_delete` field");

        let refuse = |story: &mut Story| {
            story.stars = Some(0);
            Err(larder::Error::other("no"))
        };
        assert_eq!(stories.try_modify(1, refuse).await.unwrap_err().to_string(), "no");
        assert_eq!(site.read(read).await, (Some(5), true));
        let accept = |story: &mut Story| {
            story.stars = Some(1);
            Result::<()>::Ok(())
        };
        stories.try_modify(1, accept).await.unwrap();
        assert_eq!(site.read(read).await, (Some(1), true));
    }
);

#[tokio::test]
async fn generated_ids_need_not_be_one_apart() {
    let site = press::<MySql>().await;
    let mut tx = site.writer.begin().await.unwrap();
    sqlx::query("SET auto_increment_increment = 10").execute(&mut tx).await.unwrap();
    let stored = tx.insert_many(&[story(3, "a"), story(3, "b")]).await.unwrap();
    assert_eq!(Vec::from_iter(stored.iter().map(|it| (it.id, &*it.title))), [(11, "a"), (21, "b")]);
}

#[tokio::test]
async fn a_table_is_invalidated_by_name_and_a_repository_tells_of_a_deferred_write() {
    let mut site = press::<Sqlite>().await;
    let name = async |db: &Db<Sqlite>| Ok(db.repo::<Writer>().get(1).await?.unwrap().name.clone());
    assert_eq!(site.read(name).await, "a");
    site.database.execute("UPDATE writers SET name = 'e'").await;
    site.writer.invalidate_table("writers").await.unwrap();
    assert_eq!(site.read(name).await, "e");
    assert_refused(site.writer.invalidate_table_in("main", "nobody").await, "nobody");

    let writers = site.writer.repo::<Writer>();
    assert!(!observe(writers.delete(2)).await.1.is_deferred());
    site.redis.kill();
    let (deleted, observed) = observe(writers.delete(3)).await;
    assert!(deleted.unwrap() && observed.is_deferred());
}
