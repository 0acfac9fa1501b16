//! What the macros generate compiles in a demanding crate, and describes what was declared.

#![forbid(unsafe_code)]
#![deny(
    missing_docs,
    missing_debug_implementations,
    unreachable_pub,
    unused,
    unused_qualifications
)]
#![deny(clippy::pedantic)]

use std::sync::Arc;
use std::time::Duration;

use larder::__private::{KeyKind, Model, Role};
use larder::{Cached, Dialect, EarlyRefresh, KeyPart, KeyText, Lookup, Policy};
use larder::{Stored, StoredLookup, Tag};
use larder_core::codec;
use larder_core::model::family::guard_of;
use larder_core::model::key_of;
use sqlx::sqlite::{SqliteArguments, SqliteConnection};
use sqlx::{Connection, Postgres, Sqlite};

use self::shadowed::{Bestsellers, Item, ItemBySku, ItemByTypeAndShelf, ItemRepo, Page};

larder::cache_key! {
    #[derive(Clone, Copy, PartialEq)]
    Seller(id: i64) = "seller:{id}";
}

mod shadowed {
    #[allow(dead_code)]
    mod prelude {
        pub(super) struct Result;
        pub(super) struct Option;
        pub(super) struct Vec;
        pub(super) struct Some;
        pub(super) struct None;
        pub(super) struct Ok;
        pub(super) struct Err;
        pub(super) trait Clone {}
    }
    #[allow(unused_imports, clippy::wildcard_imports)]
    use prelude::*;

    larder::cache_key! {
        /// Has documentation of its own.
        pub(crate) Bestsellers -> std::vec::Vec<i64> = "best{{sellers}}", ttl = "1m", version = 2;
        pub(crate) Page(r#type: String, seller: i64) -> String = "page:{seller}:{type}",;
        #[cfg(any())]
        pub(crate) Page(id: Absent) -> Absent = "page:{id}"
    }

    #[derive(sqlx::FromRow, larder::Cached)]
    #[cache(table = "tallies")]
    pub(crate) struct Tally {
        #[cache(id)]
        id: i64,
        #[cache(write_behind(add))]
        r#type: u32,
        #[cache(write_behind(set))]
        note: std::option::Option<String>,
    }

    #[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
    #[cache(table = "items", schema = "shop", version = 3, ttl = "1h 30m", missing_ttl = "5s")]
    #[cache(jitter = 0, early_refresh = "10s", lock = false, write_through)]
    #[cache(stale_while_reloading = "1s", stale_if_error = "2 minutes")]
    #[cache(invalidates(Bestsellers, super::Seller(seller_id), Page(r#type, id)))]
    #[cache(index(r#type, shelf, order_by(desc(weight), sku)))]
    #[sqlx(rename_all = "camelCase")]
    pub(crate) struct Item {
        #[cache(id, generated)]
        pub(crate) id: i64,
        #[cache(unique)]
        #[sqlx(rename = "SKU")]
        pub(crate) sku: std::option::Option<String>,
        pub(crate) r#type: String,
        #[cache(index(name = "on_shelf"))]
        pub(crate) shelf: std::option::Option<String>,
        pub(crate) seller_id: std::option::Option<i64>,
        #[sqlx(default)]
        pub(crate) weight: f64,
        #[cache(version)]
        pub(crate) revision: i32,
        #[cache(soft_delete)]
        pub(crate) is_gone: bool,
    }
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, sqlx::Type, KeyPart)]
#[sqlx(transparent)]
struct ListId(i64);

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
struct Code(String);

impl From<String> for Code {
    fn from(text: String) -> Self {
        Self(text.to_lowercase())
    }
}

impl From<Code> for String {
    fn from(code: Code) -> Self {
        code.0.to_uppercase()
    }
}

impl KeyPart for Code {
    const KIND: KeyKind = KeyKind::Text;

    fn spell(&self, out: &mut KeyText) {
        out.text(&self.0);
    }
}

#[derive(Debug, Default, PartialEq)]
struct Scratch(u8);

#[derive(Debug, PartialEq, sqlx::FromRow, Cached)]
#[cache(table = "entries", unique(code, digest), early_refresh = "probabilistic")]
struct Entry {
    #[cache(id, index)]
    list: ListId,
    #[cache(id)]
    #[sqlx(try_from = "i64")]
    position: u64,
    #[sqlx(try_from = "String")]
    code: Code,
    digest: Vec<u8>,
    #[sqlx(json)]
    tags: Vec<String>,
    #[sqlx(json(nullable))]
    sizes: Option<Vec<i32>>,
    #[sqlx(default)]
    extra: Option<serde_json::Value>,
    #[cache(soft_delete)]
    deleted_at: Option<chrono::NaiveDateTime>,
    #[sqlx(skip)]
    scratch: Scratch,
}

#[derive(sqlx::FromRow, Cached)]
#[cache(table = "wide", index(a, b, c, d, e, f, g, id, name = "by_all"))]
struct WidestIndex {
    #[cache(id)]
    id: i64,
    a: i32,
    b: i32,
    c: i32,
    d: i32,
    e: i32,
    f: i32,
    g: Option<Vec<u8>>,
}

fn entry() -> Entry {
    Entry {
        list: ListId(7),
        position: 2,
        code: Code("ab".into()),
        digest: vec![0, 255],
        tags: vec!["new".into()],
        sizes: None,
        extra: Some(serde_json::Value::Null),
        deleted_at: None,
        scratch: Scratch(0),
    }
}

fn kinds(model: &Model) -> Vec<KeyKind> {
    model.columns.iter().map(|column| column.kind).collect()
}

fn spelled(part: &impl KeyPart) -> String {
    KeyText::spelled(|out| part.spell(out)).as_str().to_owned()
}

#[test]
fn a_model_describes_its_table_and_columns() {
    use KeyKind::{Integer, Opaque, Text};

    let model = Item::model();
    assert_eq!((model.name, model.schema, model.table), ("Item", Some("shop"), "items"));
    let names: Vec<_> = model.columns.iter().map(|column| column.name).collect();
    assert_eq!(names, ["id", "SKU", "type", "shelf", "sellerId", "weight", "revision", "isGone"]);
    assert_eq!(kinds(model), [Integer, Text, Text, Text, Integer, Opaque, Opaque, Opaque]);
    let roles = [0, 1, 6, 7].map(|column| model.columns[column].role);
    assert_eq!(roles, [Role::Generated, Role::Plain, Role::Version, Role::DeletedFlag]);
    assert!(!model.columns[5].optional, "an index is ordered by it");
    assert!(Model::all().any(|listed| std::ptr::eq(listed, model)));

    let model = Entry::model();
    assert_eq!(model.id, [0, 1]);
    let optional = model.columns.iter().filter(|column| column.optional);
    assert_eq!(optional.map(|column| column.name).collect::<Vec<_>>(), ["extra"]);
    assert_eq!(kinds(model)[..4], [Integer, Integer, Opaque, KeyKind::Bytes]);
    assert_eq!(model.columns[5].shape, "Option<Vec<i32>> json(nullable)");
    assert_eq!(model.columns.last().map(|column| column.role), Some(Role::DeletedAt));
    assert_eq!(entry().id(), (ListId(7), 2));
    assert_eq!(key_of(&entry(), &[3, 0, 2]).as_str(), ":00ff:7:ab");
}

#[test]
fn a_model_describes_its_indexes_and_declared_keys() {
    let Model { indexes, invalidates, .. } = Item::model();
    let described: Vec<_> = indexes.iter().map(|it| (it.name, it.columns, it.unique)).collect();
    let expected: [(_, &[usize], _); 4] = [
        ("Item.by_sku", &[1], true),
        ("Item.on_shelf", &[3], false),
        ("Item.by_type_and_shelf", &[2, 3], false),
        ("Item.all", &[], false),
    ];
    assert_eq!(described, expected);
    let order = indexes[ItemByTypeAndShelf::INDEX].order.iter();
    assert_eq!(
        order.map(|it| (it.column, it.descending)).collect::<Vec<_>>(),
        [(5, true), (1, false)]
    );
    assert_eq!(ItemByTypeAndShelf("a".into(), None).into_key(), ("a".to_owned(), None));
    assert_eq!(ItemBySku::found(vec![1]), Some(1));
    assert_eq!(WidestIndex::model().indexes[0].columns, [1, 2, 3, 4, 5, 6, 7, 0]);
    assert_eq!(format!("{:?}", ItemBySku("a".into()).clone()), r#"ItemBySku("a")"#);

    let declared: Vec<_> = invalidates.iter().map(|it| ((it.family)().name, it.columns)).collect();
    let expected: [(_, &[usize]); 3] = [("Bestsellers", &[]), ("Seller", &[4]), ("Page", &[2, 0])];
    assert_eq!(declared, expected);
}

#[test]
fn options_become_a_policy() {
    let seconds = Duration::from_secs;
    let expected = Policy::new()
        .ttl(seconds(5400))
        .missing_ttl(seconds(5))
        .jitter(0.0)
        .early_refresh(EarlyRefresh::Before(seconds(10)))
        .stale_while_reloading(seconds(1))
        .stale_if_error(seconds(120))
        .lock(false)
        .write_through(true);
    assert_eq!((Item::model().policy, Item::model().version), (expected, 3));
    assert_eq!(
        Entry::model().policy,
        Policy::new().early_refresh(EarlyRefresh::Probabilistic(1.0))
    );
    let family = Bestsellers::family();
    assert_eq!((family.policy, family.version), (Policy::new().ttl(seconds(60)), 2));
}

#[test]
fn a_key_spells_its_arguments_in_the_order_of_its_template() {
    let family = Page::family();
    assert_eq!(family.template, "page:{}:{}");
    let arguments: Vec<_> = family.arguments.iter().map(|it| (it.field, it.kind)).collect();
    assert_eq!(arguments, [(1, KeyKind::Integer), (0, KeyKind::Text)]);
    assert!(guard_of(&Page("a:b".into(), 7)).name().ends_with(":7:a%3Ab"));
    assert_eq!(Bestsellers::family().template, "best{{sellers}}");
    assert_ne!(guard_of(&Seller(1)), guard_of(&Seller(2)));
}

#[test]
fn a_derived_key_part_has_its_fields_kind_only_if_transparent() {
    #[derive(KeyPart)]
    struct Unmarked(Option<i64>);

    #[derive(KeyPart)]
    #[key(transparent)]
    struct Marked<T> {
        value: T,
    }

    #[derive(KeyPart)]
    #[key(transparent)]
    #[sqlx(type_name = "wrapper")]
    struct Named(i64);

    #[derive(KeyPart)]
    enum Status {
        Draft,
        InReview = 5,
    }

    // Neither `Clone` nor `Debug`.
    larder::cache_key!(WithStatus(status: Status) = "status:{status}");

    assert_eq!([ListId::KIND, Marked::<String>::KIND], [KeyKind::Integer, KeyKind::Text]);
    assert_eq!([Unmarked::KIND, Named::KIND, Status::KIND], [KeyKind::Opaque; 3]);
    assert_ne!(spelled(&Some(Unmarked(None))), spelled(&None::<Unmarked>));
    assert_eq!([spelled(&Marked { value: 4 }), spelled(&Named(4))], [":4", ":4"]);
    assert_eq!(spelled(&Status::InReview), ":InReview");
    assert!(guard_of(&WithStatus(Status::Draft)).name().ends_with(":Draft"));
}

#[test]
fn a_row_is_read_back_from_its_columns() {
    let row = Entry { scratch: Scratch(9), ..entry() };
    let columns =
        (0..Entry::model().columns.len()).map(|at| larder_core::model::encode_column(&row, at));
    assert_eq!(columns.len(), 8);
    // MessagePack's header for an array of eight.
    let bytes = [vec![0x98], columns.into_iter().flatten().flatten().collect()].concat();
    let columns: Vec<serde_json::Value> = codec::decode(&bytes).unwrap();
    let mut columns = serde::de::value::SeqDeserializer::new(columns.into_iter());
    assert_eq!(Entry::deserialize_columns(&mut columns).unwrap(), entry());
}

#[tokio::test]
async fn columns_are_bound_the_way_that_sqlx_reads_them() {
    let sql = "SELECT ? list, ? position, ? code, ? digest, ? tags, ? sizes, ? extra, ? deleted_at";
    let mut connection = SqliteConnection::connect("sqlite::memory:").await.unwrap();
    for row in [entry(), Entry { sizes: Some(vec![4]), ..entry() }] {
        let mut arguments = SqliteArguments::default();
        for column in 0..8 {
            larder::Insertable::<_, Sqlite>::bind_column(&row, column, &mut arguments).unwrap();
        }
        let read = sqlx::query_as_with(sql, arguments).fetch_one(&mut connection).await;
        assert_eq!(read.ok(), Some(row));
    }

    let mut arguments = SqliteArguments::default();
    let key = (Code("ab".into()), vec![1]);
    <EntryByCodeAndDigest as StoredLookup<Sqlite>>::bind_key(&key, 0, &mut arguments).unwrap();
    <Entry as Stored<Sqlite>>::bind_id(&(ListId(7), 2), 1, &mut arguments).unwrap();
    let bound = sqlx::query_as_with("SELECT ?, ?", arguments).fetch_one(&mut connection).await;
    assert_eq!(bound.ok(), Some(("AB".to_owned(), 2_i64)));
}

#[test]
fn what_cannot_be_bound_is_an_error() {
    let bind = |row: &Entry, column| {
        let bound = larder::Insertable::<_, Sqlite>::bind_column(
            row,
            column,
            &mut SqliteArguments::default(),
        );
        bound.unwrap_err().to_string()
    };
    let huge = Entry { position: u64::MAX, ..entry() };
    assert_eq!(bind(&huge, 1), "`Entry.position` cannot be converted to `i64`");
    assert_eq!(bind(&huge, 8), "there is no column at position 8");
}

/// Compiles if every method can be used in a spawned task, by code that is generic over the dialect.
fn handler<DB: Dialect>(
    items: ItemRepo<DB>,
    sku: String,
) -> impl Future<Output = larder::Result<()>> + Send
where
    Item: Stored<DB, Repo = ItemRepo<DB>>,
    ItemBySku: StoredLookup<DB>,
    ItemByTypeAndShelf: StoredLookup<DB>,
{
    #[allow(unused_imports, reason = "the inherent methods must win over the trait's")]
    use larder::CachedRepository;

    let items = Arc::new(items);
    async move {
        let items = ItemRepo::clone(&items);
        let found: Option<Arc<Item>> = items.by_sku(&sku).await?;
        let skus = vec![sku.clone()];
        let _: Vec<Option<Arc<Item>>> = items.by_sku_many(&skus).await?;
        items.by_sku_many(skus.iter().map(String::as_str)).await?;
        let listed: Vec<Arc<Item>> = items.by_type_and_shelf(&sku, Some(&sku)).await?;
        items.by_type_and_shelf_many([("a", Some("b")), ("a", None)]).await?;
        items.get_many(listed.iter().map(|item| item.id)).await?;
        if let Some(item) = found.or(items.get(1).await?) {
            items.update(&items.insert(&item).await?).await?;
            items.delete(item.id).await?;
            items.invalidate(item.id).await?;
        }
        Ok(())
    }
}

const _: () = {
    let _ = (handler::<Postgres>, handler::<sqlx::MySql>, handler::<Sqlite>);
};
