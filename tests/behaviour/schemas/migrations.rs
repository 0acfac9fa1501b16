//! A table changes under nodes that have already read it from the catalogue.

use larder_tests::each_database;
use larder_tests::world::World;

use super::site::{Site, assert_refused, ids};

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "migrated_notes")]
struct Note {
    #[cache(id)]
    id: i64,
    title: String,
    #[sqlx(default)]
    stars: Option<i64>,
    #[sqlx(default)]
    #[cache(generated)]
    rank: Option<i64>,
}

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "migrated_notes")]
struct Filed {
    #[cache(id)]
    id: i64,
    #[cache(index)]
    folder: i64,
}

const NOTES: &str = "
CREATE TABLE migrated_notes (id BIGINT PRIMARY KEY, title {text});
INSERT INTO migrated_notes VALUES (1, 'a');";

each_database!(
    #[tokio::test]
    async fn a_model_that_fits_only_after_a_migration_sees_writes_through_the_others() {
        let site = Site::<DB>::new(NOTES).await;
        let (notes, filed) = (site.writer.repo::<Note>(), site.writer.repo::<Filed>());
        notes.get(1).await.unwrap();
        assert_refused(filed.by_folder(7).await, "reads the column `folder`");
        site.database.execute("ALTER TABLE migrated_notes ADD folder BIGINT DEFAULT 7").await;
        let listed =
            async || ids(&site.read(async |db| db.repo::<Filed>().by_folder(7).await).await);
        assert_eq!(listed().await, [1]);
        notes.insert(&Note { id: 2, title: "b".into(), stars: None, rank: None }).await.unwrap();
        assert_eq!(listed().await, [1, 2]);
    }

    #[tokio::test]
    async fn a_node_that_knows_a_new_column_takes_no_row_from_one_that_does_not() {
        let site = Site::<DB>::new(NOTES).await;
        let earlier = site.remote.repo::<Note>();
        earlier.get(1).await.unwrap();
        site.database.execute("ALTER TABLE migrated_notes ADD stars BIGINT").await;
        let cache = World::<DB>::cache_at(&site.redis.url());
        let later = World::node_on(site.database.pool(1).await, cache).await.repo::<Note>();
        later.modify(1, |note| note.stars = Some(5)).await.unwrap();
        assert_eq!(earlier.get(1).await.unwrap().unwrap().stars, None);
        assert_eq!(later.get(1).await.unwrap().unwrap().stars, Some(5));
    }

    #[tokio::test]
    async fn a_column_that_was_renamed_is_an_error_and_not_its_old_name_as_text() {
        let site = Site::<DB>::new(NOTES).await;
        let notes = site.writer.repo::<Note>();
        notes.get(2).await.unwrap();
        site.database.execute("ALTER TABLE migrated_notes RENAME COLUMN title TO heading").await;
        let error = notes.get(1).await.unwrap_err();
        assert!(format!("{error:?}").contains("title"), "{error:?}");
    }
);
