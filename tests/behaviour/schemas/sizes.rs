//! Large values are compressed, and those past the limit are returned uncached.

use larder_tests::each_database;

use super::site::{Site, by_dialect};

const LIMIT: usize = 4 << 20;

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "sized_pages")]
struct Page {
    #[cache(id)]
    id: i64,
    body: String,
}

each_database!(
    async fn site_with_page_of(bytes: usize) -> (Site<DB>, Page) {
        let text = by_dialect::<DB>("TEXT", "LONGTEXT", "TEXT");
        let table = format!("CREATE TABLE sized_pages (id BIGINT PRIMARY KEY, body {text})");
        let site = Site::<DB>::new(&table).await;
        let page = Page { id: 1, body: "<p>text</p>".repeat(bytes / 11) };
        site.writer.repo::<Page>().insert(&page).await.unwrap();
        (site, page)
    }

    #[tokio::test]
    async fn a_large_row_takes_a_fraction_of_its_size_in_redis() {
        let (site, page) = site_with_page_of(LIMIT / 4).await;
        assert!(*site.read(async |db| db.repo::<Page>().get(1).await).await.unwrap() == page);
        let mut largest = 0;
        for key in site.redis.keys("*").await {
            largest = site.redis.query::<usize>(("STRLEN", key)).await.max(largest);
        }
        assert!((1_000..page.body.len() / 50).contains(&largest), "{largest}");
    }

    #[tokio::test]
    async fn a_row_past_the_limit_is_returned_uncached_and_counted() {
        let (site, page) = site_with_page_of(LIMIT + 100).await;
        for reads in 1..=2 {
            assert!(*site.local.repo::<Page>().get(1).await.unwrap().unwrap() == page);
            let stats = site.local.stats();
            assert_eq!((stats.uncacheable, stats.loads, stats.hits()), (reads, reads, 0));
        }
    }
);
