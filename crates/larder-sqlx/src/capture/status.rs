//! How Larder's triggers are named and recognised, in every database.
//!
//! Triggers outlive the release that wrote them. They are judged by text that they must hold, never by
//! equality, so that those of another release, which may report more columns, still count.

use std::collections::BTreeSet;

use larder_core::guard::Guard;

use crate::catalog::Catalog;
use crate::dialect::{Syntax, TriggerStatus, Watched};

/// In the text of every trigger. The number is the format of the triggers.
const SIGNATURE: &str = "larder capture 1";

/// The [`SIGNATURE`], then the family of each declared key, for nodes whose models lack it.
pub(super) fn signature(catalog: &Catalog) -> String {
    let families: BTreeSet<String> = catalog
        .table_name()
        .declared_families()
        .map(|family| format!(" {}", family.name()))
        .collect();
    format!("{SIGNATURE}{}", String::from_iter(families))
}

/// The families that follow the signatures in the table's triggers.
fn signed_families(catalog: &Catalog) -> impl Iterator<Item = Guard> {
    let lists = catalog.capture_source.iter().filter_map(|source| source.split_once(SIGNATURE));
    let lists = lists.filter_map(|(_, rest)| rest.split(['\n', '\'']).next());
    let names: BTreeSet<&str> = lists.flat_map(str::split_whitespace).collect();
    names.into_iter().map(Guard::named)
}

fn names_dropped_column<DB: Syntax>(catalog: &Catalog) -> bool {
    let columns = Vec::from_iter(catalog.columns.iter().map(|column| DB::quote(&column.name)));
    let mut after_new =
        catalog.capture_source.iter().flat_map(|source| source.split("NEW.").skip(1));
    after_new
        .any(|rest| rest.starts_with(['"', '`']) && !columns.iter().any(|it| rest.starts_with(it)))
}

/// A name for the table's triggers that needs no quotes and fits every database's limit.
pub(super) fn object_name(catalog: &Catalog) -> String {
    let legible = catalog.name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(24);
    let hash = xxhash_rust::xxh3::xxh3_64(catalog.name.as_bytes()) as u32;
    format!("larder_{}_{hash:08x}", legible.collect::<String>().to_lowercase())
}

/// What the text of a table's triggers should hold.
pub(super) struct Expected {
    /// All of these, if no write escapes them.
    pub if_complete: Vec<String>,
    /// This too, if they report every row that a write pushes out.
    pub if_precise: Option<String>,
    /// And this, if they report as many single rows as a commit can use.
    pub if_patient: Option<String>,
    /// Whether it holds the SQL that reports a column. Takes the column's name and that SQL.
    pub reports: fn(&Catalog, &str, &str) -> bool,
}

impl Expected {
    pub fn new(if_complete: Vec<String>) -> Self {
        Self {
            if_complete,
            if_precise: None,
            if_patient: None,
            reports: |catalog, _, sql| catalog.capture_has(sql),
        }
    }

    pub fn check<DB: Syntax>(self, table: Watched<'_>) -> TriggerStatus {
        let catalog = table.catalog;
        if catalog.capture_source.is_empty() {
            let fault = Some("the capture triggers are missing".into());
            return TriggerStatus { fault, ..TriggerStatus::default() };
        }
        let sees_every_write = catalog.capture_has(SIGNATURE)
            && !catalog.has_disabled_capture
            && self.if_complete.iter().all(|text| catalog.capture_has(text));
        let declared: Vec<Guard> = catalog.table_name().declared_families().collect();
        let (known, foreign_families): (Vec<_>, _) =
            signed_families(catalog).partition(|family| declared.contains(family));
        let member = |column: usize| table.member_sql::<DB>("NEW.", column);
        let unreported = table.columns.iter().find_map(|&column| {
            let name = &catalog.columns[column].name;
            (!(self.reports)(catalog, name, &member(column))).then_some(name)
        });
        let fault = if !sees_every_write {
            Some("incomplete, disabled or out of date".into())
        } else if declared.iter().any(|family| !known.contains(family)) {
            Some("out of date: they lack a declared key".into())
        } else {
            unreported.map(|name| format!("out of date: they do not report `{name}`"))
        };
        let in_full = |&column: &usize| {
            let more = DB::spell_more("NEW.", &catalog.columns[column], catalog);
            (!more.is_empty()).then(|| member(column) + &more)
        };
        let mut precise = table.columns.iter().filter_map(in_full).chain(self.if_precise);
        TriggerStatus {
            sees_every_write,
            names_dropped_column: names_dropped_column::<DB>(catalog),
            lacks_column: unreported.is_some(),
            fault: fault.map(|fault| format!("the capture triggers are {fault}")),
            is_imprecise: precise.any(|text| !catalog.capture_has(&text)),
            gives_up_early: self.if_patient.is_some_and(|text| !catalog.capture_has(&text)),
            foreign_families,
        }
    }
}
