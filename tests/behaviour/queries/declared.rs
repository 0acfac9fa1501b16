//! Queries that say what they depend on.

use std::time::Duration;

use larder::Db;
use larder::query::{Declared, Query};
use larder::testing::advance_clock;
use larder_tests::world::{Product, ProductByCategoryId, World};
use larder_tests::{Backend, each_database};

larder::cache_key! {
    Campaign(name: String) = "campaign:{name}";
}

const PRICES: &str = "SELECT price FROM products WHERE category_id = ? ORDER BY id";

each_database!(
    type Price = (i64,);

    fn prices(db: &Db<DB>, category: i64) -> Query<'_, Price, DB> {
        db.query_as(DB::sql(PRICES)).bind(category)
    }

    async fn all(query: Query<'_, Price, DB, Declared>) -> Vec<i64> {
        query.fetch_all().await.unwrap().iter().map(|row| row.0).collect()
    }

    async fn set_price(db: &Db<DB>, id: i64, price: i64) {
        db.repo::<Product>().modify(id, |product| product.price = price).await.unwrap();
    }

    #[tokio::test]
    async fn sql_arguments_and_the_way_of_fetching_each_make_an_entry() {
        let world = World::<DB>::new().await;
        let (first, second) = (world.node().await, world.node().await);
        for db in [&first, &first, &second] {
            let query = |category| prices(db, category).depends_on::<Product>();
            assert_eq!(all(query(1)).await, [100, 200]);
            assert_eq!(all(query(2)).await, [300, 400]);
            assert_eq!(*query(1).fetch_one().await.unwrap(), (100,));
            assert_eq!(query(9).fetch_optional().await.unwrap(), None);
            assert!(query(9).fetch_one().await.unwrap_err().is_not_found());
            let ids = db.query_as(DB::sql(&PRICES.replace("price", "id"))).bind(1_i64);
            assert_eq!(all(ids.depends_on::<Product>()).await, [1, 2]);
        }
        assert_eq!((first.stats().loads, second.stats().loads), (5, 0));
    }

    #[tokio::test]
    async fn a_query_on_a_table_follows_every_write_to_it() {
        let world = World::<DB>::new().await;
        let (writer, reader) = (world.node().await, world.node().await);
        let by_model = async || all(prices(&reader, 1).depends_on::<Product>()).await;
        let by_name = async || all(prices(&reader, 1).depends_on_table("products")).await;
        assert_eq!((by_model().await, by_name().await), (vec![100, 200], vec![100, 200]));
        set_price(&writer, 1, 1).await;
        assert_eq!((by_model().await, by_name().await), (vec![1, 200], vec![1, 200]));
        writer.repo::<Product>().delete(2).await.unwrap();
        assert_eq!((by_model().await, by_name().await), (vec![1], vec![1]));
    }

    #[tokio::test]
    async fn a_query_on_a_row_follows_that_row_and_what_its_sql_reads() {
        let world = World::<DB>::new().await;
        let (writer, reader) = (world.node().await, world.node().await);
        let first =
            async || prices(&reader, 1).depends_on_row::<Product>(3).fetch_one().await.unwrap().0;
        assert_eq!(first().await, 100);
        set_price(&writer, 4, 4).await;
        assert_eq!((first().await, reader.stats().loads), (100, 1));
        set_price(&writer, 3, 3).await;
        assert_eq!((first().await, reader.stats().loads), (100, 2));
        set_price(&writer, 1, 1).await;
        assert_eq!(first().await, 1);
    }

    #[tokio::test]
    async fn a_query_on_an_index_value_follows_the_content_of_its_rows() {
        let world = World::<DB>::new().await;
        let (writer, reader) = (world.node().await, world.node().await);
        let listed =
            async || all(prices(&reader, 1).depends_on_lookup(ProductByCategoryId(1))).await;
        assert_eq!(listed().await, [100, 200]);
        set_price(&writer, 3, 3).await;
        assert_eq!((listed().await, reader.stats().loads), (vec![100, 200], 1));
        set_price(&writer, 2, 2).await;
        assert_eq!(listed().await, [100, 2]);
        writer.repo::<Product>().modify(3, |product| product.category_id = 1).await.unwrap();
        assert_eq!(listed().await, [100, 2, 3]);
        writer.repo::<Product>().modify(1, |product| product.category_id = 2).await.unwrap();
        assert_eq!(listed().await, [2, 3]);
        world.database.execute("UPDATE products SET price = 9 WHERE id = 2").await;
        writer.repo::<Product>().invalidate(2).await.unwrap();
        assert_eq!(listed().await, [9, 3]);
    }

    #[tokio::test]
    async fn a_tagged_query_follows_its_tag_and_a_ttl_only_one_nothing() {
        let world = World::<DB>::new().await;
        let (writer, reader) = (world.node().await, world.node().await);
        let tagged = async |name: &str| all(prices(&reader, 1).tag(Campaign(name.into()))).await[0];
        let untagged = async || all(prices(&reader, 1).ttl_only()).await[0];
        assert_eq!([tagged("a").await, tagged("b").await, untagged().await], [100; 3]);
        world.database.execute("UPDATE products SET price = 1 WHERE id = 1").await;
        writer.invalidate(Campaign("a".into())).await.unwrap();
        assert_eq!([tagged("a").await, tagged("b").await, untagged().await], [1, 100, 100]);
        writer.invalidate_family::<Campaign>().await.unwrap();
        assert_eq!([tagged("b").await, untagged().await], [1, 100]);
        set_price(&writer, 1, 2).await;
        assert_eq!([tagged("b").await, untagged().await], [2, 100]);
        advance_clock(&reader, Duration::from_secs(301));
        assert_eq!(untagged().await, 2);
    }

    #[tokio::test]
    async fn depending_on_a_table_that_does_not_exist_is_an_error() {
        let world = World::<DB>::new().await;
        let db = world.in_process_node().await;
        let error = prices(&db, 1).depends_on_table("prodcuts").fetch_all().await.unwrap_err();
        assert!(error.is_setup() && error.to_string().contains("prodcuts"), "{error}");
    }
);
