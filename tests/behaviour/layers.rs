//! Each crate's `lib.rs` lists its modules in groups, lowest first. Imports point only downwards.

use std::fs;
use std::path::{Path, PathBuf};

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|it| it != "rs") => Vec::new(),
        Err(_) => vec![path.with_extension("rs")].into_iter().filter(|it| it.exists()).collect(),
    }
}

fn modules_of(group: &str) -> Vec<&str> {
    let declared = group.lines().map(|line| line.trim_start_matches("pub "));
    declared.filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect()
}

/// The first segment of each path from the crate's root.
fn imports(file: &Path) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap();
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    let paths = paths.flat_map(|path| match path.strip_prefix('{') {
        Some(several) => several.split(", ").collect(),
        None => vec![path],
    });
    paths
        .map(|path| path.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect())
        .collect()
}

#[test]
fn no_module_imports_from_its_own_layer_or_a_higher_one() {
    for name in ["larder-axum", "larder-core", "larder-redis", "larder-sqlx"] {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates").join(name).join("src");
        let (list, mut lower) = (fs::read_to_string(root.join("lib.rs")).unwrap(), Vec::new());
        let mut checked = 1;
        for layer in list.split("\n\n").map(modules_of) {
            for &module in &layer {
                for file in sources(root.join(module)) {
                    checked += 1;
                    for import in imports(&file).into_iter().filter(|import| import != module) {
                        assert!(lower.contains(&&*import), "{file:?} imports `crate::{import}`");
                    }
                }
            }
            lower.extend(layer);
        }
        assert_eq!(checked, sources(root).len(), "some files of {name} are in no layer");
    }
}
