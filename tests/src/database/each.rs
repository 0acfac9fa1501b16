/// Repeats tests in the modules `postgres`, `mysql` and `sqlite`, each with its own `type DB`.
///
/// The tests see everything that the enclosing file has in scope. Call it with parentheses, so
/// that rustfmt formats them.
///
/// ```ignore
/// each_database!(
///     #[tokio::test]
///     async fn reads_what_was_written() {
///         let database = TestDatabase::<DB>::new().await;
///     }
/// );
/// ```
///
/// For only some databases, or for a second group in one file, name a module:
///
/// ```ignore
/// each_database!(
///     #[on(postgres, mysql)]
///     mod behind_a_proxy {
///         #[tokio::test]
///         async fn survives_a_cut() {}
///     }
/// );
/// ```
#[macro_export]
macro_rules! each_database {
    (@module postgres $items:tt) => { $crate::each_database!(@module postgres Postgres $items); };
    (@module mysql $items:tt) => { $crate::each_database!(@module mysql MySql $items); };
    (@module sqlite $items:tt) => { $crate::each_database!(@module sqlite Sqlite $items); };
    (@module $dialect:ident $database:ident { $($items:tt)* }) => {
        mod $dialect {
            #[allow(unused_imports)]
            use super::*;

            #[allow(dead_code, clippy::upper_case_acronyms)]
            type DB = ::sqlx::$database;

            $($items)*
        }
    };
    (#[on($($dialect:ident),+)] mod $name:ident $items:tt) => {
        mod $name {
            #[allow(unused_imports)]
            use super::*;

            $($crate::each_database!(@module $dialect $items);)+
        }
    };
    ($($items:tt)*) => {
        $crate::each_database!(@module postgres { $($items)* });
        $crate::each_database!(@module mysql { $($items)* });
        $crate::each_database!(@module sqlite { $($items)* });
    };
}
