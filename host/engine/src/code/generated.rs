//! The plugin's analysis of code that was read out of a process, and is in no binary.

use crate::images::PluginAbi;
use xunwind_plugin_api::{Code, Evidence, Image, ImageView, RSlice, Rule, RuleQuery, Site, Stage};

/// The code around a site, in the form in which plugins read a binary.
struct Window {
    address: u64,
    bytes: Vec<u8>,
    big_endian: bool,
}

impl ImageView for Window {
    fn big_endian(&self) -> bool {
        self.big_endian
    }

    fn bytes_at(&self, address: u64) -> RSlice<'_, u8> {
        let distance = usize::try_from(address.wrapping_sub(self.address)).ok();
        distance.and_then(|distance| self.bytes.get(distance..)).unwrap_or_default().into()
    }
}

/// The rule that the instructions at `site` give. `bytes` has the code from `address` on.
pub fn analyse_generated(
    abi: &PluginAbi,
    (address, bytes): (u64, Vec<u8>),
    big_endian: bool,
    site: Site,
) -> Option<Rule> {
    let window = Window { address, bytes, big_endian };
    let query = RuleQuery { site, stage: Stage::WITHOUT_CFI, code: Code::GENERATED };
    let rules = abi.plugin.rules(&abi.sheet, &Image::new(&window), &query).ok()?;
    rules.into_iter().find(|rule| rule.evidence == Evidence::ANALYSIS)
}

/// The rule of the signal trampoline that starts at `address`, if `bytes` are one.
pub fn signal_rule(
    abi: &PluginAbi,
    (address, bytes): (u64, Vec<u8>),
    big_endian: bool,
) -> Option<Rule> {
    let window = Window { address, bytes, big_endian };
    let site = Site { address, interrupted: false, mode_bit: false };
    let query = RuleQuery { site, stage: Stage::BEFORE_CFI, code: Code::AT_HAND };
    let rules = abi.plugin.rules(&abi.sheet, &Image::new(&window), &query).ok()?;
    rules.into_iter().find(|rule| rule.evidence == Evidence::SIGNAL_FRAME)
}
