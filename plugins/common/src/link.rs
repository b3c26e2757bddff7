//! Rules for code that is taken to have no frame, or whose bytes cannot be read.

use xunwind_plugin_api::{Abi, Column, Evidence, Image, Rule, Site, Value};

/// The return address is in the link register and the stack pointer has not moved.
pub fn frameless(abi: &Abi, evidence: Evidence) -> Rule {
    let cfa = Value::register(abi.sp_column).plus(-abi.sp_from_cfa);
    Rule::new(evidence, cfa, Value::register(abi.return_column))
}

/// The frame pointer holds the CFA, below which lie the return address and the last frame pointer.
pub fn record_below(frame_pointer: Column, word: u8) -> Rule {
    let word = i64::from(word);
    Rule::new(Evidence::FRAME_POINTER, Value::register(frame_pointer), Value::at_cfa(-word))
        .recover(frame_pointer, Value::at_cfa(-2 * word))
        .losing_others()
}

/// The start of the first of these sections that holds `address`.
pub fn section_holding(image: &Image<'_>, names: &[&str], address: u64) -> Option<u64> {
    let mut sections = names.iter().filter_map(|&name| image.section(name.into()).into_option());
    let holding =
        sections.find(|section| address.wrapping_sub(section.address) < section.bytes.len() as u64);
    holding.map(|section| section.address)
}

/// The rule for a sample in one of these sections, whose stubs leave the stack pointer alone.
pub fn in_stub(abi: &Abi, image: &Image<'_>, site: &Site, sections: &[&str]) -> Option<Rule> {
    let is_inside = site.interrupted && section_holding(image, sections, site.address).is_some();
    is_inside.then(|| frameless(abi, Evidence::STUB))
}

/// The candidates for a site in a vdso whose bytes are missing, after any for its trampolines.
///
/// The frame-pointer rule comes first where the frame record repeats the link register, which
/// shows that the record is this function's own. A rule that ends in the vdso's caller with a
/// wrong stack pointer would spoil the frames beyond it, so callers get only the frame pointer.
pub fn missing_vdso(abi: &Abi, site: &Site) -> Vec<Rule> {
    if site.interrupted {
        sample_in_unknown_code(abi)
    } else {
        Vec::from_iter(abi.frame_pointer.clone().into_option())
    }
}

/// The rules, or else the candidates for a sample in JIT code, which may have no frame.
pub fn or_frameless(rules: Vec<Rule>, abi: &Abi, site: &Site) -> Vec<Rule> {
    if rules.is_empty() && site.interrupted { sample_in_unknown_code(abi) } else { rules }
}

fn sample_in_unknown_code(abi: &Abi) -> Vec<Rule> {
    let link = Value::register(abi.return_column);
    let own_record = abi.frame_pointer.clone().into_option().and_then(|rule| {
        let saved = rule.return_address.into_option()?;
        Some(rule.only_if(saved, link, !0))
    });
    own_record.into_iter().chain([frameless(abi, Evidence::LINK_REGISTER)]).collect()
}

/// Candidates for a sample in missing code that has pushed the link register, still intact, as the
/// top word of a frame of up to `words` words. Each candidate assumes one size, and holds only
/// if the top word of a frame of that size equals the link register.
pub fn pushed_link(abi: &Abi, words: i64) -> impl Iterator<Item = Rule> {
    let (word, link) = (i64::from(abi.register_size), Value::register(abi.return_column));
    let sp = Value::register(abi.sp_column);
    (1..=words).map(move |size| {
        let cfa = sp.plus(size * word);
        let rule = Rule::new(Evidence::LINK_REGISTER, cfa, link).losing_others();
        rule.only_if(cfa.plus(-word).load(), link, !0)
    })
}
