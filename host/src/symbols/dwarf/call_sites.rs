//! The calls that a function makes, as `DW_TAG_call_site` and its GNU forerunner describe them.

use super::entries::CodeEntry;
use super::{EntryId, Index};
use gimli::{AttributeValue, constants as dw};

#[derive(Default)]
pub struct CallSites {
    /// By return address.
    calls: Vec<CallSite>,
    pub tail_calls: Vec<CallSite>,
    /// Whether the function says that it makes no other tail call.
    pub has_all_tail_calls: bool,
}

#[derive(Clone, Copy)]
pub struct CallSite {
    /// Just past the call. For a tail call, at least past its first byte.
    pub return_address: u64,
    /// `None` for an indirect call.
    pub callee: Option<EntryId>,
}

/// What the entry of a call's callee says about its code.
pub enum Definition {
    At(u64),
    /// It is in another unit, or the linker has put another copy in its place.
    Elsewhere,
    /// An abstract instance does not say which of its concrete ones is meant.
    Unknown,
}

impl CallSites {
    pub fn returning_to(&self, address: u64) -> Option<CallSite> {
        let index = self.calls.binary_search_by_key(&address, |call| call.return_address).ok()?;
        Some(self.calls[index])
    }
}

impl Index<'_> {
    pub fn call_sites(&self, function: EntryId) -> Option<&CallSites> {
        Some(self.contents(function)?.call_sites.get_or_init(|| {
            let mut found = Box::<CallSites>::default();
            if self.read_call_sites(function, &mut found).is_none() {
                found.has_all_tail_calls = false;
            }
            found.calls.sort_by_key(|call| call.return_address);
            found
        }))
    }

    fn read_call_sites(&self, (id, function): EntryId, found: &mut CallSites) -> Option<()> {
        let unit = self.unit(id)?;
        let mut entries = unit.entries_raw(Some(function)).ok()?;
        let own = entries.read_abbreviation().ok()??.attributes();
        found.has_all_tail_calls = own.iter().any(|attribute| {
            matches!(
                attribute.name(),
                dw::DW_AT_call_all_calls
                    | dw::DW_AT_call_all_tail_calls
                    | dw::DW_AT_GNU_all_call_sites
                    | dw::DW_AT_GNU_all_tail_call_sites
            )
        });
        entries.skip_attributes(own).ok()?;
        let mut nested_function_depth = None;
        while let depth @ 1.. = entries.next_depth() {
            nested_function_depth.take_if(|nested| depth <= *nested);
            let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
            let tag = abbreviation.tag();
            if tag == dw::DW_TAG_subprogram {
                nested_function_depth.get_or_insert(depth);
            }
            let is_call = matches!(tag, dw::DW_TAG_call_site | dw::DW_TAG_GNU_call_site);
            if !is_call || nested_function_depth.is_some() {
                entries.skip_attributes(abbreviation.attributes()).ok()?;
                continue;
            }
            let (mut after, mut start, mut callee, mut is_tail_call) = (None, None, None, false);
            for &specification in abbreviation.attributes() {
                let attribute = entries.read_attribute(specification).ok()?;
                let address = || unit.attr_address(attribute.value()).ok().flatten();
                match attribute.name() {
                    dw::DW_AT_call_return_pc | dw::DW_AT_low_pc => after = address(),
                    dw::DW_AT_call_pc => start = address(),
                    dw::DW_AT_call_origin | dw::DW_AT_abstract_origin => {
                        callee = self.follow(id, attribute.value())
                    }
                    dw::DW_AT_call_tail_call | dw::DW_AT_GNU_tail_call => {
                        is_tail_call = attribute.value() != AttributeValue::Flag(false)
                    }
                    _ => {}
                }
            }
            let return_address = after.or_else(|| start?.checked_add(1))?;
            let list = if is_tail_call { &mut found.tail_calls } else { &mut found.calls };
            list.push(CallSite { return_address, callee });
        }
        Some(())
    }

    pub fn definition(&self, (id, function): EntryId) -> Option<Definition> {
        let unit = self.unit(id)?;
        let mut entries = unit.entries_raw(Some(function)).ok()?;
        let abbreviation = entries.read_abbreviation().ok()??;
        let has = |name| abbreviation.attributes().iter().any(|attribute| attribute.name() == name);
        let mut first = None;
        let code = CodeEntry::read(&mut entries, abbreviation)?;
        code.for_each_range(unit, |range| _ = first.get_or_insert(range.begin));
        // Link-time optimisation refers to the declarations that it had at first.
        let origin_is_declaration = || {
            let (id, origin) = self.follow(id, code.origin?)?;
            Some(self.unit(id)?.entry(origin).ok()?.attr(dw::DW_AT_declaration).is_some())
        };
        Some(match first {
            Some(entry @ 2..) => Definition::At(entry),
            _ if has(dw::DW_AT_declaration) || has(dw::DW_AT_low_pc) => Definition::Elsewhere,
            _ if origin_is_declaration() == Some(true) => Definition::Elsewhere,
            _ => Definition::Unknown,
        })
    }

    /// LLVM leaves out the indirect tail calls that it cannot describe, yet says that it has them all.
    pub fn may_omit_indirect_calls(&self, (id, _): EntryId) -> bool {
        let is_from_gcc = || {
            let unit = self.unit(id)?;
            let producer =
                unit.entry(unit.header.root_offset()).ok()?.attr_value(dw::DW_AT_producer)?;
            Some(unit.attr_string(producer).ok()?.starts_with(b"GNU "))
        };
        is_from_gcc() != Some(true)
    }
}
