//! The derives and macros of [Larder](https://docs.rs/larder). Depend on `larder` instead.
//!
//! Each macro parses, validates and expands. A mistake is reported and then stepped over, so the
//! rest still expands and the code that uses it gets no errors of its own.

mod cache_key;
mod cached;
mod checked_query;
mod errors;
mod key_part;
mod policy;
mod setting;
mod sqlx_attributes;
mod tuple_struct;
mod types;

use proc_macro::TokenStream;
use syn::{DeriveInput, parse_macro_input};

/// Makes a struct a cached model of a table. It must also implement `sqlx::FromRow`.
///
/// For `Product` this declares the repository `ProductRepo<DB>`. Each index adds a finder such as
/// `by_sku`, its batch form `by_sku_many`, and a lookup type such as `ProductBySku`.
///
/// ```
/// #[derive(sqlx::FromRow, larder::Cached)]
/// #[cache(table = "reviews", ttl = "10m")]
/// struct Review {
///     #[cache(id, generated)]
///     id: i64,
///     #[cache(index(order_by(desc(stars))))]
///     product_id: i64,
///     stars: i32,
/// }
///
/// # larder_docs::run(async |db| {
/// # sqlx::raw_sql("CREATE TABLE reviews (id INTEGER PRIMARY KEY, product_id INT, stars INT)").execute(db.pool()).await?;
/// let best_first = db.repo::<Review>().by_product_id(1).await?;
/// # Ok(()) });
/// ```
///
/// # On the struct, in `#[cache(..)]`
///
/// | Attribute | Meaning |
/// |---|---|
/// | `table = "products"` | The table, unquoted. Required |
/// | `schema = "shop"` | Its schema, unless the connection's default finds it |
/// | `unique(a, b)` | A unique index of several fields |
/// | `index(a, b, order_by(c, desc(d)), name = "by_x")` | Any other index |
/// | `order_by(a, desc(b))` | The order of `page_all` |
/// | `belongs_to(author = User)`, with `key(field)` unless that is `author_id` | A relation: `load_author` |
/// | `has_one(profile = ProfileByUserId)`, `has_many(comments = CommentByPostId)` | The same, by an index of the other model |
/// | `many_to_many(tags = Tag, through = PostTagByPostId)`, with `key(field)` unless that is `tag_id` | The same, through a link's model |
/// | `insertable(NewProduct)`, `insertable(NewProduct, derive(Debug))` | A struct without the `generated` fields |
/// | `invalidates(Key, Other(field))` | Keys and tags that every write invalidates |
/// | `version = 2` | Raise it to stop reading the entries of earlier releases |
/// | `ttl`, `missing_ttl`, `stale_while_reloading`, `stale_if_error` | Durations, such as `"5m"` |
/// | `jitter = 0.1` | The share by which a TTL is shortened at random |
/// | `early_refresh` | A duration, `"probabilistic"` or `"off"` |
/// | `lock = false` | A miss takes no lock in Redis |
/// | `local_only` | Nothing from its table goes to Redis |
/// | `write_through` | A commit caches the rows that it wrote |
///
/// # On a field, in `#[cache(..)]`
///
/// | Attribute | Meaning |
/// |---|---|
/// | `id` | The primary key. Several make a tuple, in the order of the fields |
/// | `generated` | The database writes it |
/// | `unique` | A finder that gives one row or none |
/// | `index`, `index(order_by(..), name = "..")` | A finder that gives a list |
/// | `version` | An integer for optimistic locking |
/// | `soft_delete` | A `bool` or an optional time that marks the row as deleted |
/// | `write_behind(add)` | A buffered counter: `add_views` and `views_with_pending` |
/// | `write_behind(set)` | A buffered column whose last write wins: `set_seen` and `seen_with_pending` |
/// | `with = module` | The module's `serialize` and `deserialize` carry it, as with serde's `with` |
///
/// sqlx's `rename`, `rename_all`, `json`, `try_from`, `default` and `skip` are honoured, and
/// `flatten` is refused. Each column's type needs serde's `Serialize` and `Deserialize`, unless it is
/// sqlx's own or has a `with` module. The model itself does not, and its serde attributes play no part.
#[proc_macro_derive(Cached, attributes(cache, sqlx))]
pub fn derive_cached(input: TokenStream) -> TokenStream {
    cached::derive(&parse_macro_input!(input as DeriveInput)).into()
}

/// Lets a newtype, or an enum without fields, be an id, an indexed column or a key's argument.
///
/// An enum is spelled by the names of its variants, and a newtype as its field.
///
/// A write invalidates single values of such a column only if the database is known to store the
/// field as it is. `#[sqlx(transparent)]` says so. So does `#[key(transparent)]`, for a newtype
/// that never meets sqlx or that has a hand-written `Encode`. Without either, a write may
/// invalidate more, which is always safe.
///
/// ```
/// #[derive(Clone, sqlx::Type, larder::KeyPart)]
/// #[sqlx(transparent)]
/// struct ProductId(i64);
/// ```
#[proc_macro_derive(KeyPart, attributes(key, sqlx))]
pub fn derive_key_part(input: TokenStream) -> TokenStream {
    key_part::derive(&parse_macro_input!(input as DeriveInput)).into()
}

/// Declares typed keys and tags.
///
/// ```
/// larder::cache_key! {
///     pub Bestsellers -> Vec<i64> = "products:bestsellers", ttl = "1m";
///     pub ProductPage(id: i64) -> String = "product:{id}:page";
///     pub Tenant(id: i64) = "tenant:{id}";
/// }
/// ```
///
/// | Declaration | Declares |
/// |---|---|
/// | `pub Name -> Value = "template";` | A unit struct: the key of one value |
/// | `pub Name(id: i64) -> Value = "name:{id}";` | A tuple struct: a key for each `id` |
/// | `pub Name(id: i64) = "name:{id}";` | A tag, which holds no value and can be invalidated |
///
/// There are at most eight arguments. Each implements `KeyPart` and appears in the template once.
/// `{{` and `}}` are literal braces. Doc comments and attributes go to the struct, which is `Clone`
/// and `Debug` if its arguments are.
///
/// Options follow a key's template, as in `= "template", ttl = "1m", version = 2;`. They are
/// `version`, `ttl`, `missing_ttl`, `stale_while_reloading`, `stale_if_error`, `jitter`,
/// `early_refresh`, `lock` and `local_only`, and mean what they do for [`Cached`].
#[proc_macro]
pub fn cache_key(input: TokenStream) -> TokenStream {
    cache_key::declare(input.into()).into()
}

/// Like `sqlx::query_as!`, with its check at compile time, and cached like `Db::query_as`.
///
/// It takes what sqlx's macro takes, and needs `DATABASE_URL` or sqlx's offline data as that does. The
/// struct needs no `FromRow`, but `Serialize` and `Deserialize`.
///
/// ```ignore
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Price {
///     sku: String,
///     price_cents: i64,
/// }
///
/// let prices = larder::query_as!(Price, "SELECT sku, price_cents FROM products WHERE category_id = $1", 7_i64)
///     .fetch_all(&db)
///     .await?;
/// ```
#[proc_macro]
pub fn query_as(input: TokenStream) -> TokenStream {
    let checked_query::WithRecord(record, statement) = parse_macro_input!(input);
    checked_query::expand(Some(&record), &statement).into()
}

/// Like `sqlx::query_scalar!`, and cached. See [`query_as!`].
///
/// ```ignore
/// let count = larder::query_scalar!(r#"SELECT count(*) AS "count!" FROM products"#).fetch_one(&db).await?;
/// ```
#[proc_macro]
pub fn query_scalar(input: TokenStream) -> TokenStream {
    checked_query::expand(None, &parse_macro_input!(input)).into()
}
