//! What whole applications ask of repositories: pages, counts, relations, bulk writes and the like.

mod bulk;
mod counts;
mod exact_keys;
mod fields;
mod other_code;
mod pages;
mod privacy;
mod races;
mod relations;
mod retries;

use std::sync::Arc;

use larder::{Cached, Db, Dialect, Origin, Paging, Result, observe};
use larder_tests::{Backend, each_database};
use sqlx::FromRow;

use crate::schemas::site::{Site, by_dialect, ids, swept};

const PRESS: &str = "
CREATE TABLE writers (id BIGINT PRIMARY KEY, name {text} NOT NULL);
CREATE TABLE bios (id BIGINT PRIMARY KEY, writer_id BIGINT NOT NULL UNIQUE);
CREATE TABLE stories (id {id}, writer_id BIGINT, stars BIGINT, title {text} NOT NULL UNIQUE, hidden BOOLEAN NOT NULL DEFAULT FALSE);
CREATE INDEX stories_writer ON stories (writer_id, stars, title);
CREATE TABLE topics (id INTEGER PRIMARY KEY, name {text} NOT NULL);
CREATE TABLE story_topics (story_id BIGINT NOT NULL, topic_id SMALLINT NOT NULL, PRIMARY KEY (story_id, topic_id));
INSERT INTO writers VALUES (1, 'a'), (2, 'b'), (3, 'c');
INSERT INTO bios VALUES (10, 2);
INSERT INTO stories (writer_id, stars, title) VALUES (1, 5, 'one'), (1, 3, 'two'), (2, NULL, 'three'), (NULL, 4, 'four');
INSERT INTO topics VALUES (1, 'x'), (2, 'y');
INSERT INTO story_topics VALUES (1, 1), (1, 2), (2, 2), (2, 9);";

#[derive(Clone, Debug, PartialEq, FromRow, Cached)]
#[cache(table = "writers", has_one(bio = BioByWriterId), has_many(stories = StoryByWriterId))]
struct Writer {
    #[cache(id)]
    id: i64,
    name: String,
}

#[derive(Debug, PartialEq, FromRow, Cached)]
#[cache(table = "bios", belongs_to(subject = Writer, key(writer_id)))]
struct Bio {
    #[cache(id)]
    id: i64,
    #[cache(unique)]
    writer_id: i64,
}

#[derive(Clone, Debug, PartialEq, FromRow, Cached)]
#[cache(table = "stories", order_by(stars), insertable(NewStory, derive(Clone, Debug)))]
#[cache(belongs_to(writer = Writer), many_to_many(topics = Topic, through = StoryTopicByStoryId))]
struct Story {
    #[cache(id, generated)]
    id: i64,
    #[cache(index(order_by(desc(stars), title)))]
    writer_id: Option<i64>,
    stars: Option<i64>,
    #[cache(unique)]
    title: String,
    #[cache(soft_delete)]
    hidden: bool,
}

#[derive(Debug, PartialEq, FromRow, Cached)]
#[cache(table = "topics")]
struct Topic {
    #[cache(id)]
    id: i32,
    name: String,
}

#[derive(Clone, Debug, PartialEq, FromRow, Cached)]
#[cache(table = "story_topics")]
struct StoryTopic {
    #[cache(id, index)]
    story_id: i64,
    #[cache(id)]
    topic_id: i16,
}

fn story(writer_id: i64, title: impl ToString) -> NewStory {
    NewStory { writer_id: Some(writer_id), stars: None, title: title.to_string(), hidden: false }
}

fn of_writer(id: i64) -> StoryByWriterId {
    StoryByWriterId(Some(id))
}

async fn press<DB: Backend + Dialect>() -> Site<DB> {
    Site::new(PRESS).await
}

async fn is_hit<T>(read: impl Future<Output = Result<T>>) -> bool {
    let (read, observed) = observe(read).await;
    read.map(drop).unwrap();
    observed.origin() <= Some(Origin::Redis)
}

/// The ids of every page in turn.
async fn walk<M: Cached>(
    limit: usize,
    page: impl AsyncFn(Paging) -> Result<larder::Page<M>>,
) -> Result<Vec<M::Id>> {
    let (mut all, mut after) = (Vec::new(), None::<String>);
    for _ in 0..1_000 {
        let page = page(Paging::limit(limit).after(after.as_deref())).await?;
        assert!(page.rows.len() == limit || page.next.is_none() && page.rows.len() < limit);
        assert!(after.is_none() || !page.rows.is_empty(), "a cursor led to no rows");
        all.extend(ids(&page.rows));
        after = page.next;
        if after.is_none() {
            return Ok(all);
        }
    }
    panic!("the pages do not end");
}
