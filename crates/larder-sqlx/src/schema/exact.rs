//! Which parts of a model's key tell its guards apart.
//!
//! A part is exact if Larder knows how an image spells every value that equals it. A key with other parts
//! too is guarded by the exact ones alone, and one with none by a coarse guard.

use larder_core::guard::{ExactPart, Labels};
use larder_core::model::{Model, Variant};
use larder_core::{KeyKind, KeyText};

use super::keys::{self, TableKey};
use crate::catalog::{Catalog, CatalogColumn};
use crate::dialect::Dialect;

/// Those among these columns of the model.
pub(super) fn parts<DB: Dialect>(
    catalog: &Catalog,
    model: &Model,
    columns: &[usize],
) -> Vec<ExactPart> {
    let mut variants = Vec::new();
    (model.variants)(&mut variants);
    let exact = |(at, &column): (usize, &usize)| {
        let (field, stored) = (&model.columns[column], catalog.find(model.columns[column].name)?);
        let stored = &catalog.columns[stored];
        if field.kind != KeyKind::Opaque && field.kind == stored.kind {
            return Some(ExactPart { at, labels: None });
        }
        let labels: Labels = if field.kind == KeyKind::Text {
            stored
                .labels
                .iter()
                .flatten()
                .map(|(label, image)| (text(label), text(image)))
                .collect()
        } else {
            let own = variants.iter().filter(|it| it.database == DB::NAME && it.column == column);
            own.filter_map(|it| Some((it.spelled.clone(), text(image_of(it, stored)?)))).collect()
        };
        (!labels.is_empty()).then_some(ExactPart { at, labels: Some(labels) })
    };
    columns.iter().enumerate().filter_map(exact).collect()
}

/// What the table's models need for those of their keys that are exact in part.
pub(super) fn partial_keys<DB: Dialect>(catalog: &Catalog) -> Vec<TableKey> {
    let mut keys = Vec::new();
    for model in catalog.table_name().models() {
        let indexes = model.indexes.iter().map(|index| (index.columns, Some(index)));
        for (columns, index) in indexes.chain([(model.id, None)]) {
            let exact = Vec::from_iter(
                parts::<DB>(catalog, model, columns).iter().map(|it| columns[it.at]),
            );
            if (1..columns.len()).contains(&exact.len()) {
                keys.push(keys::of_rows(model, &exact));
                keys.extend(index.map(|index| keys::of_list(model, index, &exact)));
            }
        }
    }
    keys
}

fn image_of<'a>(variant: &'a Variant, column: &'a CatalogColumn) -> Option<&'a str> {
    match &column.labels {
        Some(labels) if variant.kind == KeyKind::Text => {
            labels.get(&variant.sent).map(String::as_str)
        }
        _ => (variant.kind == column.kind).then_some(&variant.sent),
    }
}

fn text(part: &str) -> KeyText {
    KeyText::spelled(|out| out.text(part))
}
