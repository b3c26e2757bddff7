//! Finding the tail calls that must lie between a call and the function that is running.

use crate::code::{Decoder, Flow};
use crate::images::Binary;
use crate::processes::Module;
use crate::symbols::Symbolizer;
use object::elf;
use xunwind_debuginfo::dwarf::{CallSite, DebugInfo, Definition, DieId};

/// An interpreter's handlers all reach each other by tail calls, and then no path is certain.
const MAX_FUNCTIONS: usize = 128;

/// An address as a module's binary states it.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub module: &'a Module,
    pub binary: &'a Binary,
    pub address: u64,
}

impl PartialEq for Place<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.module.id, self.address) == (other.module.id, other.address)
    }
}

impl Place<'_> {
    pub fn at(self, address: u64) -> Self {
        Self { address, ..self }
    }

    /// The start of the function that holds this.
    pub fn function(self) -> Option<Self> {
        Some(self.at(self.binary.function_at(self.address)?.start))
    }

    /// The function that a name stands for here, if it is not chosen at run time.
    fn function_named(self, name: &[u8], may_be_local: impl Fn(Self) -> bool) -> Option<Self> {
        let symbols = self.binary.symbols().named(name);
        let (local, global): (Vec<_>, _) = symbols
            .filter(|(_, symbol)| !symbol.is_compatibility_symbol())
            .partition(|(_, symbol)| symbol.binding == elf::STB_LOCAL);
        let local = local.into_iter().filter(|&(start, _)| may_be_local(self.at(start)));
        let found = if global.is_empty() { local.collect() } else { global };
        let [(start, symbol)] = found[..] else { return None };
        (symbol.kind != elf::STT_GNU_IFUNC).then_some(self.at(start))
    }
}

/// A call that DWARF describes.
#[derive(Clone, Copy)]
struct Edge<'a> {
    /// The return address.
    from: Place<'a>,
    /// The start of the function that it calls.
    to: Place<'a>,
    /// If that is the callee, which of the functions that are folded there.
    folded_index: Option<usize>,
}

/// A function, and all the tail calls that it makes.
struct Node<'a> {
    start: Place<'a>,
    tail_calls: Vec<Edge<'a>>,
}

#[derive(Default)]
pub struct Path<'a> {
    /// Just past each jump, outermost first.
    pub tail_calls: Vec<Place<'a>>,
    /// Which of the functions that are folded at the callee was called.
    pub folded_index: Option<usize>,
}

pub struct CallGraph<'a> {
    pub symbolizer: &'a Symbolizer,
    /// The start of the function that is running.
    pub callee: Place<'a>,
}

impl<'a> CallGraph<'a> {
    /// Whether a call to `target` goes straight to the callee, and that has one name.
    pub fn is_callee_and_not_folded(&self, target: Place<'_>) -> bool {
        let is_callee = target == self.callee
            || target.function() == Some(self.callee)
            || self.is_stub_of_callee(target);
        is_callee && !self.is_folded(self.callee)
    }

    fn is_stub_of_callee(&self, target: Place<'_>) -> bool {
        let Place { binary, address, .. } = self.callee;
        let stub = target.binary.stub_at(target.address);
        let Some(name) = stub.and_then(|stub| stub.name.strip_suffix("@plt")) else { return false };
        let Some(callee) = binary.function_at(address) else { return false };
        let mut aliases = binary.symbols().aliases(address);
        callee.name.as_slice() == name.as_bytes()
            || aliases.any(|alias| alias.name() == name.as_bytes())
    }

    /// `None` if no direct call is described there.
    pub fn path_from(&self, return_address: Place<'a>) -> Option<Path<'a>> {
        let inside = return_address.at(return_address.address.checked_sub(1)?);
        self.in_function(inside, |dwarf, function| {
            let call = dwarf.call_sites(function)?.returning_to(return_address.address)?;
            let name = dwarf.identify(call.callee?).name;
            Some(match self.edge(inside, dwarf, call) {
                Some(first) => self.follow(first).unwrap_or_default(),
                // A name is enough to choose among folded functions.
                None => Path { folded_index: self.folded_index(inside, name), ..Path::default() },
            })
        })
    }

    /// Takes the tail calls after `first` for as long as only one can lead to the callee.
    fn follow(&self, first: Edge<'a>) -> Option<Path<'a>> {
        let entry = self.callee_entry();
        let functions = self.reachable_from(first.to, entry)?;
        let reaching = leading_to(entry, &functions);
        let (mut path, mut last) = (Path::default(), first);
        while let Some(function) = functions.iter().find(|function| function.start == last.to) {
            let mut onward = function.tail_calls.iter().filter(|edge| reaching.contains(&edge.to));
            let (Some(only), None) = (onward.next(), onward.next()) else { return Some(path) };
            path.tail_calls.push(only.from);
            last = *only;
        }
        Some(Path { folded_index: last.folded_index, ..path })
    }

    /// The functions that tail calls can lead to from `first`, short of `entry`. `None` if there are
    /// too many, or one of them may make a tail call that is not known.
    fn reachable_from(&self, first: Place<'a>, entry: Place<'a>) -> Option<Vec<Node<'a>>> {
        let mut functions: Vec<Node<'a>> = Vec::new();
        let mut pending = vec![first];
        while let Some(start) = pending.pop() {
            if start == entry || functions.iter().any(|known| known.start == start) {
                continue;
            }
            if functions.len() >= MAX_FUNCTIONS {
                return None;
            }
            let tail_calls = self.tail_calls(start)?;
            pending.extend(tail_calls.iter().map(|edge| edge.to));
            functions.push(Node { start, tail_calls });
        }
        Some(functions)
    }

    /// The callee's entry point, which is elsewhere if its symbol is that of a cold part.
    fn callee_entry(&self) -> Place<'a> {
        let Place { binary, address, .. } = self.callee;
        let is_cold = |name: &[u8]| memchr::memmem::find(name, b".cold").is_some();
        let entry = || {
            binary.function_at(address).filter(|function| is_cold(&function.name))?;
            match self.in_function(self.callee, |dwarf, function| dwarf.definition(function))? {
                Definition::At(entry) => self.callee.at(entry).function(),
                _ => None,
            }
        };
        entry().unwrap_or(self.callee)
    }

    /// `None` unless every one of a function's tail calls is known, and where it leads.
    fn tail_calls(&self, start: Place<'a>) -> Option<Vec<Edge<'a>>> {
        self.in_function(start, |dwarf, function| {
            let sites = dwarf.call_sites(function).filter(|sites| sites.has_all_tail_calls)?;
            if dwarf.may_omit_indirect_calls(function) && may_jump_indirectly(start) {
                return None;
            }
            sites.tail_calls.iter().map(|&call| self.edge(start, dwarf, call)).collect()
        })
    }

    fn edge(&self, caller: Place<'a>, dwarf: &DebugInfo, call: CallSite) -> Option<Edge<'a>> {
        let identity = dwarf.identify(call.callee?);
        let to = match dwarf.definition(call.callee?)? {
            Definition::At(entry) => caller.at(entry).function()?,
            Definition::Elsewhere => {
                // The linker makes a hidden function local, but another unit's static one is not meant.
                let is_meant = |start| {
                    let is_external =
                        |dwarf: &DebugInfo, function| Some(dwarf.identify(function).is_external);
                    !identity.is_external || self.in_function(start, is_external) != Some(false)
                };
                let own = caller.function_named(identity.name?, is_meant);
                own.or_else(|| self.callee.function_named(identity.name?, |_| false))?
            }
            Definition::Unknown => return None,
        };
        let name = identity.name.filter(|_| to == self.callee);
        let from = caller.at(call.return_address);
        Some(Edge { from, to, folded_index: self.folded_index(caller, name) })
    }

    /// A folded caller's call sites are those of just one of its functions, so they prove no name.
    fn folded_index(&self, caller: Place<'_>, name: Option<&[u8]>) -> Option<usize> {
        let name = name.filter(|_| self.is_folded(self.callee))?;
        if self.is_folded(caller.function()?) {
            return None;
        }
        self.symbolizer.folded_index(self.callee.binary, self.callee.address, name)
    }

    fn is_folded(&self, start: Place<'_>) -> bool {
        self.symbolizer.folded_name(start.module, start.binary, start.address).is_some()
    }

    fn in_function<T>(
        &self,
        Place { module, binary, address }: Place<'_>,
        read: impl FnOnce(&DebugInfo, DieId) -> Option<T>,
    ) -> Option<T> {
        let dwarf = self.symbolizer.debug_info(module, binary)?;
        let function = dwarf.functions_at(address, binary.function_at(address)).next()?;
        read(dwarf, function)
    }
}

/// `entry`, and those of the functions from which tail calls lead to it.
fn leading_to<'a>(entry: Place<'a>, functions: &[Node<'a>]) -> Vec<Place<'a>> {
    let mut reaching = vec![entry];
    let mut searched = 0;
    while let Some(&target) = reaching.get(searched) {
        for function in functions {
            let calls_target = function.tail_calls.iter().any(|edge| edge.to == target);
            if calls_target && !reaching.contains(&function.start) {
                reaching.push(function.start);
            }
        }
        searched += 1;
    }
    reaching
}

/// True also for a function whose code cannot be read.
fn may_jump_indirectly(start: Place<'_>) -> bool {
    let Some(function) = start.binary.function_at(start.address) else { return true };
    let Some(decoder) = Decoder::of(start.binary) else { return true };
    decoder.range(function.start..function.end).any(|decoded| decoded.flow == Flow::IndirectJump)
}
