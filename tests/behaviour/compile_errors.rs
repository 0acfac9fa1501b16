//! Each mistake gets one error that names the fix. `TRYBUILD=overwrite` renews the snapshots.

#[test]
fn mistakes_get_the_recorded_errors() {
    trybuild::TestCases::new().compile_fail("ui/*.rs");
}
