//! Turns fields into places, which do not depend on their binary.

use super::{Place, Selection, Storage, TypeName};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use xunwind_debuginfo::dwarf::types::{Catalog, Field, TypeId, TypeLayout};
use xunwind_model::memo::Memo;

pub struct Namer<'n, 'a> {
    types: &'n Catalog<'a>,
    selection: &'n Selection,
    names: Memo<TypeId, TypeName>,
    layouts: Mutex<BTreeMap<TypeName, TypeLayout>>,
}

impl<'n, 'a> Namer<'n, 'a> {
    pub fn new(types: &'n Catalog<'a>, selection: &'n Selection) -> Self {
        Self { types, selection, names: Memo::default(), layouts: Mutex::default() }
    }

    /// The layouts of the selected types that were met.
    pub fn into_layouts(self) -> BTreeMap<TypeName, TypeLayout> {
        self.layouts.into_inner()
    }

    /// A field of the selected type is given as that type's, even where it is part of another.
    pub fn place(&self, field: &Field, storage: Storage) -> Place {
        let selected = self.in_selected_type(field);
        let Field { owner, offset, path, .. } = selected.as_ref().unwrap_or(field);
        Place { owner: self.name(*owner).clone(), offset: *offset, field: path.clone(), storage }
    }

    /// The same field as a part of the selected type, if it lies in one. This notes that type's layout.
    fn in_selected_type(&self, field: &Field) -> Option<Field> {
        self.selection.type_name.as_ref()?;
        let is_selected =
            |id| self.types.element(id) == id && self.selection.has_type(&self.name(id).name);
        let (id, offset) =
            self.types.part_at(field.owner, field.offset, |id, _| is_selected(id))?;
        let inner = if id == field.owner {
            field.clone()
        } else {
            self.types.field(id, offset as i64, 0, field.size)?
        };
        self.layouts.lock().entry(self.name(id).clone()).or_insert_with(|| self.types.layout(id));
        Some(inner)
    }

    fn name(&self, id: TypeId) -> &TypeName {
        let found = self.types.get(id);
        // Pointers to `const T` and to `T` are spelled alike, and scalars go by their names alone.
        let fingerprint = if found.is_aggregate() { found.fingerprint } else { 0 };
        self.names.get(id, || TypeName {
            name: self.types.name(id).into(),
            size: found.size,
            has_fields: found.is_aggregate(),
            fingerprint,
        })
    }
}
