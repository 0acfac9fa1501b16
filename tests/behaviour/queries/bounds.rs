//! Guards that come from a query's arguments.

use larder_tests::world::{Product, World};
use larder_tests::{each_database, eventually};
use sqlx::Postgres;
use sqlx::postgres::PgBindIterExt;
use sqlx::postgres::types::{PgInterval, PgRange};

use super::*;

each_database!(
    #[tokio::test]
    async fn only_a_write_to_a_row_with_the_given_value_invalidates() {
        let site = blog::<DB>().await;
        assert_eq!(ask(&site.local, SCORES, &[1]).await, miss(&[1]));
        write(&site.writer, "UPDATE articles SET score = 7 WHERE id = 2").await;
        for node in [&site.local, &site.remote] {
            assert_eq!(ask(node, SCORES, &[1]).await, hit(&[1]));
        }
        for (change, expected) in [
            ("UPDATE articles SET score = 5 WHERE id = 1", &[5][..]),
            ("UPDATE articles SET author_id = 1 WHERE id = 2", &[5, 7]),
            ("UPDATE articles SET author_id = NULL WHERE id = 1", &[7]),
            ("INSERT INTO articles VALUES (4, 1, 9)", &[7, 9]),
            ("DELETE FROM articles WHERE id = 2", &[9]),
        ] {
            write(&site.writer, change).await;
            assert_eq!(ask(&site.remote, SCORES, &[1]).await, miss(expected));
            assert_eq!(ask(&site.local, SCORES, &[1]).await, hit(expected));
        }
        site.database.execute("UPDATE articles SET score = 0 WHERE id = 4").await;
        eventually("outside SQL is seen", async || ask(&site.local, SCORES, &[1]).await.0 == [0])
            .await;
    }

    #[tokio::test]
    async fn without_capture_typed_writes_are_precise_and_the_rest_are_safe() {
        const PRICES: &str = "SELECT price FROM products WHERE category_id = ? ORDER BY id";
        let world = World::<DB>::new().await;
        let node = world.in_process_node().await;
        assert_eq!(ask(&node, PRICES, &[1]).await, miss(&[100, 200]));
        node.repo::<Product>().modify(3, |it| it.price = 3).await.unwrap();
        assert_eq!(ask(&node, PRICES, &[1]).await, hit(&[100, 200]));
        node.repo::<Product>().modify(3, |it| it.category_id = 1).await.unwrap();
        assert_eq!(ask(&node, PRICES, &[1]).await, miss(&[100, 200, 3]));
        write(&node, "UPDATE products SET price = 1 WHERE id = 1").await;
        assert_eq!(ask(&node, PRICES, &[1]).await, miss(&[1, 200, 3]));
        world.database.execute("UPDATE products SET price = 2 WHERE id = 2").await;
        node.repo::<Product>().invalidate(2).await.unwrap();
        assert_eq!(ask(&node, PRICES, &[1]).await, miss(&[1, 2, 3]));
    }

    #[tokio::test]
    async fn text_bytes_flags_and_narrow_integers_bound_as_sqlx_sends_them() {
        let schema = "CREATE TABLE parcels (id SMALLINT PRIMARY KEY, label {text}, seal {bytes}, sent BOOLEAN, n BIGINT);
            CREATE INDEX by_label ON parcels (label); CREATE INDEX by_seal ON parcels (seal); CREATE INDEX by_sent ON parcels (sent);
            INSERT INTO parcels (id, n) VALUES (9, 0)";
        let site = Site::<DB>::capturing(schema, &["parcels"]).await;
        let (label, seal) = ("it's é ".repeat(36), vec![0xfc_u8; 252]);
        let counts = async || {
            let by = |column: &str| {
                let sql = format!("SELECT count(*) FROM parcels WHERE {column} = ?");
                site.local.query_scalar::<i64>(DB::sql(&sql))
            };
            let queries = [
                by("id").bind(-2_i16),
                by("label").bind(&label),
                by("seal").bind(&seal),
                by("sent").bind(true),
            ];
            let (loads, mut counts) = (site.local.stats().loads, Vec::new());
            for query in queries {
                counts.push(*query.fetch_one().await.unwrap());
            }
            (counts, site.local.stats().loads - loads)
        };
        assert_eq!(counts().await, (vec![0; 4], 4));
        write(&site.writer, "UPDATE parcels SET n = 1").await;
        assert_eq!(counts().await, (vec![0; 4], 0));
        let mut tx = site.writer.begin().await.unwrap();
        let insert = sqlx::query(DB::sql("INSERT INTO parcels VALUES (-2, ?, ?, TRUE, 0)"));
        insert.bind(&label).bind(&seal).execute(&mut tx).await.unwrap();
        tx.commit().await.unwrap();
        assert_eq!(counts().await, (vec![1; 4], 4));
    }

    #[tokio::test]
    async fn a_null_argument_lifts_an_optional_condition_and_too_many_values_any() {
        let site = blog::<DB>().await;
        let optional = async |author: Option<i64>| {
            let sql = DB::sql("SELECT count(*) FROM articles WHERE (? IS NULL OR author_id = ?)");
            *site
                .local
                .query_scalar::<i64>(sql)
                .bind(author)
                .bind(author)
                .fetch_one()
                .await
                .unwrap()
        };
        let among = |count: usize| {
            let list = Vec::from_iter((100..100 + count).map(|id| id.to_string())).join(", ");
            format!("SELECT count(*) FROM articles WHERE author_id IN ({list})")
        };
        assert_eq!((optional(None).await, optional(Some(1)).await), (3, 1));
        for count in [200, 201] {
            ask(&site.local, &among(count), &[]).await;
        }
        write(&site.writer, "INSERT INTO articles VALUES (4, 2, 0)").await;
        let loads = site.local.stats().loads;
        assert_eq!((optional(None).await, optional(Some(1)).await), (4, 1));
        assert_eq!(site.local.stats().loads, loads + 1);
        assert_eq!(ask(&site.local, &among(200), &[]).await, hit(&[0]));
        assert_eq!(ask(&site.local, &among(201), &[]).await, miss(&[0]));
    }

    #[tokio::test]
    async fn an_index_that_is_made_while_nodes_run_comes_to_bound_queries() {
        const BY_SCORE: &str = "SELECT id FROM articles WHERE score = ? ORDER BY id";
        let site = blog::<DB>().await;
        ask(&site.local, BY_SCORE, &[1]).await;
        write(&site.writer, "UPDATE articles SET author_id = 1 WHERE id = 3").await;
        assert_eq!(ask(&site.local, BY_SCORE, &[1]).await, miss(&[1]));
        site.database.execute("CREATE INDEX articles_score ON articles (score)").await;
        larder::Capture::new().table("articles").install(site.writer.pool()).await.unwrap();
        eventually("an unrelated write costs no miss", async || {
            write(&site.writer, "UPDATE articles SET author_id = author_id + 1 WHERE id = 3").await;
            ask(&site.local, BY_SCORE, &[1]).await == hit(&[1])
        })
        .await;
        write(&site.writer, "UPDATE articles SET score = 1 WHERE id = 3").await;
        assert_eq!(ask(&site.local, BY_SCORE, &[1]).await.0, [1, 3]);
    }
);

#[tokio::test]
async fn whatever_sqlx_can_encode_is_an_argument() {
    let site = blog::<Postgres>().await;
    let sql = "SELECT concat($1::jsonb ->> 'k', $2::interval, $3::int8range, $4::int8[])";
    let shown = async |k: i64, days: i32, end: i64, list: &[Option<i64>]| {
        let query = site.local.query_scalar::<String>(sql).bind(serde_json::json!({ "k": k }));
        let query = query.bind(PgInterval { months: 0, days, microseconds: 0 });
        query.bind(PgRange::from(0..end)).bind(list).fetch_one().await.unwrap().to_string()
    };
    for _ in 0..2 {
        assert_eq!(shown(1, 1, 1, &[]).await, "11 day[0,1){}");
        assert_eq!(shown(2, 1, 1, &[]).await, "21 day[0,1){}");
        assert_eq!(shown(1, 2, 1, &[]).await, "12 days[0,1){}");
        assert_eq!(shown(1, 1, 2, &[]).await, "11 day[0,2){}");
        assert_eq!(shown(1, 1, 1, &[None]).await, "11 day[0,1){NULL}");
    }
    assert_eq!(site.local.stats().loads, 5);
    let among = site.local.query_scalar::<i64>("SELECT count(*) FROM authors WHERE id = ANY($1)");
    assert_eq!(*among.bind([1_i64, 2].iter().bind_iter()).fetch_one().await.unwrap(), 2);
}

#[tokio::test]
async fn an_array_of_uuids_bounds_and_leads_a_join() {
    let schema = "CREATE TABLE teams (id uuid PRIMARY KEY, lead uuid);
        INSERT INTO teams SELECT lpad(n::text, 32, '0')::uuid, lpad('2', 32, '0')::uuid FROM generate_series(1, 3) n";
    let site = Site::<Postgres>::capturing(schema, &["teams"]).await;
    let count = async || {
        let sql =
            "SELECT count(l.lead) FROM teams t JOIN teams l ON l.id = t.lead WHERE t.id = ANY($1)";
        let query = site.local.query_scalar::<i64>(sql).bind([uuid::Uuid::from_u128(1)]);
        let (count, observed) = observe(query.fetch_one()).await;
        (*count.unwrap(), observed.origin() == Some(Origin::Local))
    };
    for _ in 0..5 {
        count().await;
        write(&site.writer, "UPDATE teams SET lead = lead WHERE id::text LIKE '%3'").await;
    }
    assert_eq!(count().await, (1, true));
    write(&site.writer, "UPDATE teams SET lead = NULL WHERE id::text LIKE '%2'").await;
    assert_eq!(count().await, (0, false));
}
