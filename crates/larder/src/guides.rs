//! Compiles the examples in the README and the guides as tests.

macro_rules! guides {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../../", $path))]
        mod $name {}
    )*};
}

guides! {
    readme: "README.md",
    models: "docs/models.md",
    operations: "docs/operations.md",
    patterns: "docs/patterns.md",
    promise: "docs/promise.md",
    redis: "docs/redis.md",
    transactions: "docs/transactions.md",
}
