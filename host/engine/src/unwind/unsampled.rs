//! The two frames that stand for weight which was counted but not sampled.
//!
//! They are sites in a module of their own, so every output treats them as it does any function.

use super::Origin;
use super::call_stack::Frame;
use super::rule::RuleListId;
use super::site::{SiteKind, SitePlace};
use super::sites::SiteTable;
use crate::processes::unsampled::{ROOT_OFFSET, offset_of};
use xunwind_model::address::{FileOffset, ProcessAddress};
use xunwind_model::stop::Unsampled;

/// The leaf, which names the cause, and the root.
#[cold]
pub fn frames(table: &SiteTable, cause: Unsampled) -> [Frame; 2] {
    [offset_of(cause), ROOT_OFFSET].map(|offset| {
        let place =
            SitePlace { offset: FileOffset(offset), kind: SiteKind::Exact, mode_bit: false };
        let site = table.intern(&table.unsampled, place, None);
        let (origin, rules) = (Origin::Recorded, RuleListId::EMPTY);
        Frame { address: ProcessAddress(0), sp: 0, site, origin, rules }
    })
}
