//! Where a site's rules come from, in the order in which they are tried.

use super::Origin;
use super::operand::Operand;
use super::rule::{RuleList, UnwindRule};
use super::site::Site;
use crate::images::{Images, PluginAbi};
use crate::processes::ModuleKind;
use crate::runtimes::{self, Boundary, NativeCode, RuntimeSet};
use std::ops::ControlFlow::{self, Break, Continue};
use xunwind_debuginfo::cfi::{CfaRule, Row};
use xunwind_model::stop::Stop;
use xunwind_plugin_api::{Code, Evidence, Image, NoImage, Rule, RuleQuery, Stage};

/// A source adds to the list. It breaks if the sources after it must not be asked.
type RuleSource = fn(&Question<'_>, &mut RuleList) -> ControlFlow<()>;

/// These are asked about every site.
const PRIMARY: &[RuleSource] = &[runtime_boundary, runtime_rules, plugin_rules, cfi];

/// These are asked only once a sample has found no caller by the first.
const FALLBACK: &[RuleSource] = &[
    runtime_boundary,
    runtime_rules,
    cfi_alternatives,
    plugin_rules,
    cfi_from_stack_pointer,
    jit_frame_pointer,
];

/// The site that the sources are asked about, with all that they need to answer.
pub struct Question<'a> {
    pub site: &'a Site,
    pub abi: &'a PluginAbi,
    /// `None` if the site's binary is not at hand.
    pub code: Option<NativeCode<'a>>,
    /// Those whose code may be in that binary.
    pub runtimes: &'a RuntimeSet,
    pub images: &'a Images,
    pub big_endian: bool,
    /// `BEFORE_CFI` asks for the primary rules, and `WITHOUT_CFI` for the fallback.
    pub stage: Stage,
}

pub fn rules(question: &Question<'_>) -> RuleList {
    let sources = if question.stage == Stage::BEFORE_CFI { PRIMARY } else { FALLBACK };
    let mut list = RuleList::default();
    for source in sources {
        if source(question, &mut list).is_break() {
            break;
        }
    }
    if question.code.as_ref().is_some_and(|code| question.runtimes.raises_exception(code)) {
        for rule in &mut list.rules {
            rule.may_return_to_landing_pad = true;
        }
    }
    list
}

impl<'a> Question<'a> {
    fn compile(&self, rule: &Rule) -> UnwindRule {
        UnwindRule::from_rule(rule, &self.abi.sheet)
    }

    fn root(&self) -> UnwindRule {
        self.compile(&Rule::root(Evidence::FRAME_CHAIN))
    }

    fn row(&self) -> Option<(&NativeCode<'a>, Row<'a>)> {
        let code = self.code.as_ref()?;
        let row = code.binary.row_at(code.site.inside(), &self.abi.sheet).ok().flatten()?;
        Some((code, row))
    }
}

/// A runtime knows that the function has no caller, or none that can be found.
fn runtime_boundary(question: &Question<'_>, list: &mut RuleList) -> ControlFlow<()> {
    let Question { code, runtimes, stage, .. } = question;
    match code.as_ref().and_then(|code| runtimes.boundary(code, *stage)) {
        None => return Continue(()),
        Some(Boundary::Root | Boundary::InitialReturnAddress) => list.rules.push(question.root()),
        Some(Boundary::Stop(stop)) => list.stop = Some(stop),
    }
    Break(())
}

/// A runtime has tables of its own, or knows how one of its functions lays out its frame.
fn runtime_rules(question: &Question<'_>, list: &mut RuleList) -> ControlFlow<()> {
    let Question { code, runtimes, stage, .. } = question;
    let Some(code) = code else { return Continue(()) };
    let Some(rule) = runtimes.rule(code, *stage) else { return Continue(()) };
    let caller_has_no_frame = runtimes.caller_has_no_frame(code);
    list.rules.push(UnwindRule { caller_has_no_frame, ..question.compile(&rule) });
    Break(())
}

/// Before CFI, the plugin knows signal trampolines and linker stubs. Without CFI, it has tables of
/// the architecture's own and the analysis of instructions.
fn plugin_rules(question: &Question<'_>, list: &mut RuleList) -> ControlFlow<()> {
    let Question { site, abi, ref code, images, big_endian, stage, .. } = *question;
    let no_image = NoImage { big_endian };
    let (image, place) = match code {
        Some(code) => (code.binary.image(), code.site),
        None => (Image::new(&no_image), site.for_plugin(site.offset.0)),
    };
    let at_hand = match (&site.module.kind, code) {
        _ if site.module.is_jit => Code::GENERATED,
        (_, Some(_)) => Code::AT_HAND,
        (ModuleKind::Vdso { .. } | ModuleKind::KernelPage, None) => Code::MISSING_VDSO,
        (_, None) => Code::MISSING_FILE,
    };
    let query = RuleQuery { site: place, stage, code: at_hand };
    let Ok(mut rules) = abi.plugin.rules(&abi.sheet, &image, &query) else {
        *list = RuleList { stop: Some(Stop::PluginFailed), ..RuleList::default() };
        return Break(());
    };
    // For JIT code that cannot be read, a plugin may offer the rule of a stub. That holds only if the
    // perf map shows the function to be as short as one.
    if stage == Stage::WITHOUT_CFI && at_hand == Code::GENERATED && code.is_none() {
        let bounds = site.listed_function(images).map(|(_, bounds)| bounds);
        if !bounds.is_some_and(|bounds| runtimes::jit::is_trampoline(bounds.end - bounds.start)) {
            rules.retain(|rule| rule.evidence != Evidence::STUB);
        }
    }
    list.rules.extend(rules.iter().map(|rule| question.compile(rule)));
    Continue(())
}

/// The row of `.eh_frame` or `.debug_frame`.
fn cfi(question: &Question<'_>, list: &mut RuleList) -> ControlFlow<()> {
    let (Some(code), sheet) = (&question.code, &question.abi.sheet) else { return Continue(()) };
    if list.is_signal_trampoline() {
        return Break(());
    }
    let mut row = code.binary.row_at(code.site.inside(), sheet);
    let is_inside_function = matches!(&row, Ok(Some(row)) if code.site.address < row.function.end);
    // A return address is looked up just before itself. If it is a function's start, that row is of
    // whatever the linker has put before the function, so the function's own row is taken.
    if !is_inside_function
        && !list.rules.first().is_some_and(UnwindRule::is_signal_frame)
        && question.site.is_function_pointer(question.images)
    {
        row = code.binary.row_at(code.site.address, sheet);
        if !matches!(&row, Ok(Some(row)) if row.is_signal_frame) {
            list.rules.clear();
            if runtimes::ends_coroutine(code) {
                list.rules.push(question.root());
            }
            return Break(());
        }
    }
    match row {
        // The kernel's saved registers are there, but neither the CFI nor the plugin says where.
        Ok(Some(row)) if row.is_signal_frame && row.is_blank => {
            list.stop = Some(Stop::NoUnwindInfo);
        }
        Ok(Some(row)) if !question.runtimes.is_cfi_wrong(code, &row) => {
            let rule = UnwindRule::from_row(&row, sheet);
            // Analysis assumes an ordinary function, and such CFI says that this is none.
            if rule.return_address.is_none() || row.return_column != sheet.return_column {
                list.rules.retain(|rule| rule.origin != Origin::Analysis);
            }
            list.rules.push(rule);
        }
        Ok(_) => {}
        Err(_) => list.stop = Some(Stop::CorruptUnwindInfo),
    }
    Continue(())
}

/// The CFI needs something that the sample lacks, but that has few possible values.
fn cfi_alternatives(question: &Question<'_>, list: &mut RuleList) -> ControlFlow<()> {
    let Some((code, row)) = question.row() else { return Continue(()) };
    let PluginAbi { sheet, facts, .. } = question.abi;
    let unsampled =
        facts.inferred_registers.iter().filter(|register| row.cfa_reads(register.column));
    for register in unsampled {
        let rows = register.values.iter().map(|&value| row.assuming(register.column, value));
        list.alternatives.extend(rows.map(|row| UnwindRule::from_row(&row, sheet)));
    }
    for cfa in question.runtimes.cfa_copies(code, &row) {
        list.alternatives.push(UnwindRule { cfa: cfa.into(), ..UnwindRule::from_row(&row, sheet) });
    }
    for rule in &mut list.alternatives {
        rule.is_trusted = false;
    }
    Continue(())
}

/// The CFI counts from a frame pointer, which a sample may lack. Where the instructions give the CFA
/// by the stack pointer, the CFI still knows best where the registers are saved.
fn cfi_from_stack_pointer(question: &Question<'_>, list: &mut RuleList) -> ControlFlow<()> {
    let Some((code, row)) = question.row() else { return Continue(()) };
    let sheet = &question.abi.sheet;
    let is_by_sp = |column| column == sheet.sp_column;
    let has_frame_pointer = matches!(row.cfa, CfaRule::Offset { column, .. } if !is_by_sp(column));
    if !has_frame_pointer || row.is_signal_frame || question.runtimes.is_cfi_wrong(code, &row) {
        return Continue(());
    }
    let by_cfi = UnwindRule::from_row(&row, sheet);
    for rule in &mut list.rules {
        // A row that has the return address elsewhere lags behind the code.
        if rule.origin == Origin::Analysis
            && matches!(rule.cfa, Operand::Register { column, .. } if is_by_sp(column))
            && rule.return_address == by_cfi.return_address
            && rule.guards.is_empty()
        {
            rule.saves = by_cfi.saves.clone();
            rule.recoveries = by_cfi.recoveries.clone();
        }
    }
    Continue(())
}

/// JIT compilers keep a frame pointer, or can be told to. Other code need not.
fn jit_frame_pointer(question: &Question<'_>, list: &mut RuleList) -> ControlFlow<()> {
    if question.site.module.is_jit
        && let Some(rule) = question.abi.sheet.frame_pointer.as_ref().into_option()
    {
        list.rules.push(question.compile(rule));
    }
    Continue(())
}
