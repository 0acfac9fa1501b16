//! A table changes under nodes that have already read it from the catalogue.

use larder_tests::world::World;
use larder_tests::{Backend, each_database};

use super::site::{Site, assert_refused, by_dialect, ids};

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

#[derive(Debug, sqlx::FromRow, larder::Cached)]
#[sqlx(default)]
#[cache(table = "migrated_notes")]
struct Draft {
    #[cache(id)]
    id: i64,
    pages: i64,
}

impl Default for Draft {
    fn default() -> Self {
        Self { id: 0, pages: 1 }
    }
}

#[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize, sqlx::Type)]
#[sqlx(type_name = "stage", rename_all = "lowercase")]
enum Stage {
    Open,
}

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "migrated_jobs")]
struct Job {
    #[cache(id)]
    id: i64,
    stage: Stage,
    #[cache(version)]
    revision: i64,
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
    async fn a_node_that_started_before_a_new_column_reads_what_is_written_to_it() {
        let site = Site::<DB>::new(NOTES).await;
        let earlier = site.remote.repo::<Note>();
        earlier.get(1).await.unwrap();
        site.database.execute("ALTER TABLE migrated_notes ADD stars BIGINT").await;
        let cache = World::<DB>::cache_at(&site.redis.url());
        let later = World::node_on(site.database.pool(1).await, cache).await.repo::<Note>();
        later.modify(1, |note| note.stars = Some(5)).await.unwrap();
        assert_eq!(earlier.get(1).await.unwrap().unwrap().stars, Some(5));
        assert_eq!(later.get(1).await.unwrap().unwrap().stars, Some(5));
    }

    #[tokio::test]
    async fn a_write_to_a_missing_column_is_refused_and_lands_after_the_migration() {
        let site = Site::<DB>::new(NOTES).await;
        let notes = site.writer.repo::<Note>();
        let note = |id, stars| Note { id, title: "b".into(), stars, rank: Some(9) };
        let refused = "no column `stars` yet";
        assert_refused(notes.modify(1, |note| note.stars = Some(4)).await, refused);
        assert_refused(notes.update(&note(1, Some(4))).await, refused);
        assert_refused(notes.insert(&note(2, Some(4))).await, refused);
        assert_refused(notes.upsert(&note(2, Some(4))).await, refused);
        notes.insert(&note(2, None)).await.unwrap();

        // Each of these nodes last saw the table without the column.
        let (modifier, inserter) = (site.local.repo::<Note>(), site.remote.repo::<Note>());
        assert!(modifier.get(3).await.unwrap().is_none() && inserter.get(3).await.is_ok());
        site.database.execute("ALTER TABLE migrated_notes ADD stars BIGINT DEFAULT 7").await;
        modifier.modify(1, |note| note.stars = note.stars.map(|it| it + 1)).await.unwrap();
        notes.update(&note(2, None)).await.unwrap();
        inserter.insert(&note(3, Some(3))).await.unwrap();
        let stars = "SELECT coalesce(stars, 0) FROM migrated_notes ORDER BY id";
        assert_eq!(DB::integers(site.writer.pool(), stars).await.unwrap(), [8, 0, 3]);
    }

    #[tokio::test]
    async fn the_default_of_a_whole_struct_may_be_written_without_its_column() {
        let site = Site::<DB>::new(NOTES).await;
        let drafts = site.writer.repo::<Draft>();
        drafts.insert(&Draft { id: 2, ..Draft::default() }).await.unwrap();
        assert_refused(drafts.insert(&Draft { id: 3, pages: 0 }).await, "no column `pages` yet");
    }

    #[tokio::test]
    async fn a_row_with_a_value_of_a_later_release_can_be_overwritten_and_deleted() {
        let site = Site::<DB>::new(&format!(
            "{} CREATE TABLE migrated_jobs (id BIGINT PRIMARY KEY, stage {}, revision BIGINT);
             INSERT INTO migrated_jobs VALUES (1, 'parked', 0), (2, 'parked', 0), (3, 'parked', 0)",
            by_dialect::<DB>("CREATE TYPE stage AS ENUM ('open', 'parked');", "", ""),
            by_dialect::<DB>("stage", "ENUM('open', 'parked')", "TEXT"),
        ))
        .await;
        let jobs = site.writer.repo::<Job>();
        let job = |id, revision| Job { id, stage: Stage::Open, revision };
        assert!(jobs.get(1).await.is_err());
        assert!(jobs.delete(1).await.unwrap());
        assert!(jobs.update(&job(2, 5)).await.unwrap_err().is_conflict());
        assert_eq!(jobs.update(&job(2, 0)).await.unwrap(), job(2, 1));
        assert_eq!(jobs.upsert(&job(3, 0)).await.unwrap(), job(3, 1));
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
