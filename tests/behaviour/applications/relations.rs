//! Relations, loaded for many rows at once.

use sqlx::Postgres;

use super::*;

fn id_of<M: Cached>(rows: &[Option<Arc<M>>]) -> Vec<Option<M::Id>> {
    rows.iter().map(|row| row.as_ref().map(|row| row.id())).collect()
}

fn ids_of<M: Cached>(lists: &[Vec<Arc<M>>]) -> Vec<Vec<M::Id>> {
    lists.iter().map(|rows| ids(rows)).collect()
}

each_database!(
    #[tokio::test]
    async fn each_kind_follows_writes_on_both_sides() {
        let site = press::<DB>().await;
        let of_stories = async |db: &Db<DB>| {
            let stories = db.repo::<Story>();
            let rows = stories.get_many([1, 2, 3, 4, 1]).await?;
            let writers = stories.load_writer(rows.iter().flatten()).await?;
            Ok((id_of(&writers), ids_of(&stories.load_topics(rows.iter().flatten()).await?)))
        };
        let of_writers = async |db: &Db<DB>| {
            let (writers, rows) =
                (db.repo::<Writer>(), [1, 2, 3].map(|id| Writer { id, name: String::new() }));
            let bios = writers.load_bio(&rows).await?;
            let subjects = db.repo::<Bio>().load_subject(bios.iter().flatten()).await?;
            Ok((id_of(&bios), id_of(&subjects), ids_of(&writers.load_stories(&rows).await?)))
        };
        let topics = vec![vec![1, 2], vec![2], vec![], vec![], vec![1, 2]];
        assert_eq!(
            site.read(of_stories).await,
            (vec![Some(1), Some(1), Some(2), None, Some(1)], topics)
        );
        let stories = vec![vec![1, 2], vec![3], vec![]];
        assert_eq!(
            site.read(of_writers).await,
            (vec![None, Some(10), None], vec![Some(2)], stories)
        );

        let mut tx = site.writer.begin().await.unwrap();
        tx.modify::<Story>(2, |it| it.writer_id = Some(3)).await.unwrap();
        tx.modify::<Bio>(10, |it| it.writer_id = 1).await.unwrap();
        tx.delete::<Writer>(2).await.unwrap();
        tx.delete::<StoryTopic>((1, 1)).await.unwrap();
        tx.insert(&Topic { id: 9, name: "z".into() }).await.unwrap();
        tx.commit().await.unwrap();
        let topics = vec![vec![2], vec![2, 9], vec![], vec![], vec![2]];
        assert_eq!(
            site.read(of_stories).await,
            (vec![Some(1), Some(3), None, None, Some(1)], topics)
        );
        let stories = vec![vec![1], vec![3], vec![2]];
        assert_eq!(
            site.read(of_writers).await,
            (vec![Some(10), None, None], vec![Some(1)], stories)
        );
    }
);

larder::cache_key! { Byline -> Vec<String> = "stories:byline"; }

#[tokio::test]
async fn many_rows_take_as_many_loads_as_few_and_a_loader_depends_on_them() {
    let site = press::<Postgres>().await;
    let more = Vec::from_iter((0..200).map(|at| story(at, at)));
    let stored = site.writer.repo::<Story>().insert_many(&more).await.unwrap();
    let links = stored.iter().map(|it| StoryTopic { story_id: it.id, topic_id: it.id as i16 });
    site.writer.repo::<StoryTopic>().insert_many(&Vec::from_iter(links)).await.unwrap();
    let stories = site.local.repo::<Story>();
    tokio::spawn(async move {
        stories.load_writer(&stored).await.unwrap();
        stories.load_topics(&stored).await.unwrap();
    })
    .await
    .unwrap();
    // The writers; the links' ids, the links and the topics.
    assert_eq!(site.local.stats().loads, 4);

    let byline = async |db: &Db<Postgres>| {
        let load = async |cx: larder::Cx<Postgres>| {
            let page = cx.repo::<Story>().page(of_writer(2), Paging::limit(1)).await?;
            let writers = cx.repo::<Story>().load_writer(&page).await?;
            Ok(writers.iter().flatten().map(|it| it.name.clone()).collect())
        };
        db.fetch(Byline, load).await
    };
    assert_eq!(*site.read(byline).await, ["b"]);
    site.writer.repo::<Writer>().modify(2, |it| it.name = "e".into()).await.unwrap();
    assert_eq!(*site.read(byline).await, ["e"]);
}

#[tokio::test]
async fn code_can_be_generic_over_lookups() {
    async fn how_many<L: larder::StoredLookup<Postgres>>(db: &Db<Postgres>, lookup: L) -> usize {
        db.repo::<L::Model>().find(lookup).await.unwrap().into_iter().count()
    }
    let db = &press::<Postgres>().await;
    assert_eq!(
        (how_many(&db.local, of_writer(1)).await, how_many(&db.local, BioByWriterId(2)).await),
        (2, 1)
    );
}
