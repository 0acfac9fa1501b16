//! A model that has been checked. Columns are referred to by their position.

use proc_macro2::Span;
use quote::format_ident;
use syn::ext::IdentExt;
use syn::{Ident, Meta, Path, Type, Visibility};

use crate::policy::Policy;
use crate::types;

pub(super) struct Model<'a> {
    pub name: &'a Ident,
    pub visibility: &'a Visibility,
    pub table: String,
    pub schema: Option<String>,
    pub policy: Policy,
    pub columns: Vec<Column<'a>>,
    /// The fields that are not columns.
    pub skipped: Vec<(&'a Ident, &'a Type)>,
    /// Refused, and kept so that the rest still expands.
    pub flattened: Vec<&'a Ident>,
    pub id: Vec<usize>,
    pub indexes: Vec<Index>,
    /// Of the whole table: each column, and whether it descends.
    pub order: Vec<(usize, bool)>,
    pub invalidates: Vec<Declared>,
    pub insertable: Option<Insertable>,
    pub relations: Vec<Relation>,
}

pub(super) struct Column<'a> {
    pub field: &'a Ident,
    pub ty: &'a Type,
    pub visibility: &'a Visibility,
    pub name: String,
    pub role: Role,
    pub behind: Option<Behind>,
    pub json: Option<Json>,
    pub try_from: Option<Type>,
    pub default: Option<DefaultOf>,
    /// The module that serializes it.
    pub with: Option<Path>,
}

/// Whose `Default` sqlx takes a field from if the row lacks its column.
#[derive(Clone, Copy)]
pub(super) enum DefaultOf {
    Field,
    Struct,
}

/// The variants of `larder`'s own `Role`, by name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Plain,
    Generated,
    Version,
    DeletedAt,
    DeletedFlag,
    Buffered,
}

/// How the buffered writes of a field combine.
#[derive(Clone, Copy)]
pub(super) enum Behind {
    Add,
    Set,
}

impl Behind {
    /// The names of the methods that write and read the field.
    pub fn methods(self, field: &Ident) -> [Ident; 2] {
        let verb = match self {
            Self::Add => "add",
            Self::Set => "set",
        };
        let field = field.unraw();
        [format_ident!("{verb}_{field}"), format_ident!("{field}_with_pending")]
    }
}

#[derive(Clone, Copy)]
pub(super) enum Json {
    Always,
    /// `None` is SQL's NULL, not JSON's.
    Nullable,
}

pub(super) struct Index {
    pub finder: Ident,
    pub batch_finder: Ident,
    pub lookup: Ident,
    pub unique: bool,
    pub columns: Vec<usize>,
    /// Each column, and whether it descends.
    pub order: Vec<(usize, bool)>,
}

pub(super) struct Declared {
    pub key: Path,
    /// Each field as the declaration names it, and its column.
    pub fields: Vec<(Ident, usize)>,
}

/// The struct without the generated fields.
pub(super) struct Insertable {
    pub name: Ident,
    pub attributes: Vec<Meta>,
}

pub(super) struct Relation {
    /// As the declaration names it.
    pub name: Ident,
    pub loader: Ident,
    pub kind: RelationKind,
}

pub(super) enum RelationKind {
    /// `key` is fields of this model.
    BelongsTo {
        model: Path,
        key: Vec<Ident>,
    },
    HasOne {
        lookup: Path,
    },
    HasMany {
        lookup: Path,
    },
    /// `key` is fields of the link's model.
    ManyToMany {
        model: Path,
        through: Path,
        key: Vec<Ident>,
    },
}

impl Model<'_> {
    /// The names of the methods that its declarations have added to the repository so far.
    pub fn methods(&self) -> Vec<Ident> {
        let finders =
            self.indexes.iter().flat_map(|it| [it.finder.clone(), it.batch_finder.clone()]);
        let behind = self.columns.iter().filter_map(|it| Some(it.behind?.methods(it.field)));
        finders
            .chain(behind.flatten())
            .chain(self.relations.iter().map(|it| it.loader.clone()))
            .collect()
    }

    pub fn label(&self) -> String {
        self.name.unraw().to_string()
    }

    pub fn repo(&self) -> Ident {
        format_ident!("{}Repo", self.name, span = Span::call_site())
    }

    /// Whether the column's value is spelled in the name of some guard.
    pub fn is_key(&self, column: usize) -> bool {
        self.id.contains(&column)
            || self.indexes.iter().any(|index| index.columns.contains(&column))
            || self.invalidates.iter().flat_map(|key| &key.fields).any(|field| field.1 == column)
    }

    /// Whether the table may lack the column. It must have what Larder's own SQL relies on.
    pub fn is_optional(&self, column: usize) -> bool {
        let Column { default, role, .. } = self.columns[column];
        let mut terms = self.indexes.iter().flat_map(|it| &it.order).chain(&self.order);
        let is_sorted_by = terms.any(|it| it.0 == column);
        default.is_some()
            && matches!(role, Role::Plain | Role::Generated)
            && !self.is_key(column)
            && !is_sorted_by
    }

    /// The type of each part of an index's key. NULL identifies no row, so a unique one has none.
    pub fn key_types(&self, index: &Index) -> Vec<&Type> {
        let fields = index.columns.iter().map(|&column| self.columns[column].ty);
        fields.map(|ty| types::optional(ty).filter(|_| index.unique).unwrap_or(ty)).collect()
    }
}
