//! Compiles the examples in the README and the guides as tests.

macro_rules! guides {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../../", $path))]
        mod $name {}
    )*};
}

guides! {
    readme: "README.md",
    adopting: "docs/adopting.md",
    capture: "docs/capture.md",
    databases: "docs/databases.md",
    faults: "docs/faults.md",
    formats: "docs/formats.md",
    models: "docs/models.md",
    operations: "docs/operations.md",
    patterns: "docs/patterns.md",
    promise: "docs/promise.md",
    redis: "docs/redis.md",
    transactions: "docs/transactions.md",
    write_behind: "docs/write-behind.md",
}
