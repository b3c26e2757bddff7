//! What a binary's symbols and debug information say about an address.

use super::{Scope, SourceLine, Symbolized, Symbolizer};
use crate::images::Binary;
use crate::processes::Module;
use std::num::NonZeroU32;
use std::sync::Arc;
use xunwind_debuginfo::dwarf::{DebugInfo, Detail, DieId, Identity, Line, Qualifier};
use xunwind_debuginfo::function::plain_function;
use xunwind_debuginfo::pclntab::{GoFunction, GoScope};
use xunwind_model::text::printable;
use xunwind_plugin_api::Function;

impl Symbolizer {
    /// Resolves an address that the module's binary states.
    pub fn resolve_in(&self, module: &Module, binary: &Binary, address: u64) -> Symbolized {
        self.resolve_as(module, binary, address, None)
    }

    /// Where several functions are folded at the address, `called` may give the symbol of the one
    /// that was called.
    pub(super) fn resolve_as(
        &self,
        module: &Module,
        binary: &Binary,
        address: u64,
        called: Option<&[u8]>,
    ) -> Symbolized {
        if let Some(function) = binary.symbols().go_function_at(address) {
            return self.resolve_go(&function, address);
        }
        let symbol = function_or_stub(binary, address);
        let folded = symbol.and_then(|symbol| self.folded_name(module, binary, symbol.start));
        let own = symbol.map(|symbol| symbol.name.as_slice()).filter(|name| !name.is_empty());
        let name = match (called, folded) {
            (None, Some(names)) => Some(names.clone()),
            // JIT functions are many and have few addresses each, so their names are not remembered.
            _ if binary.jit.is_some() => own.map(|name| self.render(name)),
            _ => called.or(own).map(|name| self.name(name)),
        };
        let is_one_function = self.options.qualify && folded.is_none();
        let file = if is_one_function { binary.symbols().file_of_local(address) } else { None };
        let declared_in = file.map(|file| self.name(file));
        let mut symbolized = Symbolized {
            address,
            function_start: symbol.map(|symbol| symbol.start),
            function_size: symbol.and_then(|symbol| size_between(symbol.start, symbol.end)),
            function: Scope { name, line: None, declared_in },
            inlined: Vec::new(),
        };
        if let Some(dwarf) = self.wanted_debug_info(module, binary) {
            let is_called = |&entry: &DieId| {
                called.is_none_or(|called| dwarf.identify(entry).has_symbol(called))
            };
            match dwarf.functions_at(address, symbol).find(is_called) {
                Some(function) => self.add_scopes(module, dwarf, function, &mut symbolized),
                // An assembler may describe lines, but no functions.
                None if self.wants_lines() && called.is_none() => {
                    symbolized.function.line = dwarf
                        .units_at(address)
                        .find_map(|unit| dwarf.line_at(unit, address))
                        .map(source_line);
                }
                None => {}
            }
        } else if let Some(jit) = binary.jit.as_ref().filter(|_| self.wants_lines()) {
            let line = |(file, line)| SourceLine { file: printable(file).into(), line };
            symbolized.function.line = jit.dump.line_at(address).map(line);
        }
        symbolized
    }

    fn wants_lines(&self) -> bool {
        self.options.detail >= Detail::Lines
    }

    fn resolve_go(&self, function: &GoFunction<'_>, address: u64) -> Symbolized {
        let scope = |GoScope { name, address }| {
            let line = if self.wants_lines() { function.line(address) } else { None };
            let line = line.map(|(file, line)| SourceLine { file: self.name(file), line });
            Scope { name: Some(self.name(name)), line, declared_in: None }
        };
        let mut scopes = function.scopes(address);
        let outermost = scopes.pop().map(scope).unwrap_or_default();
        let inlined = scopes.into_iter().filter(|_| self.options.inline).map(scope).collect();
        Symbolized {
            address,
            function_start: Some(function.start),
            function_size: size_between(function.start, function.end),
            function: outermost,
            inlined,
        }
    }

    /// Adds what DWARF says of `function` at the address: its line, and the calls inlined there.
    fn add_scopes(
        &self,
        module: &Module,
        dwarf: &DebugInfo,
        function: DieId,
        symbolized: &mut Symbolized,
    ) {
        let address = symbolized.address;
        let unit = self.wants_lines().then_some(function.unit);
        // The innermost function is at the address's own line, and each other at that of its call.
        let mut line = unit.and_then(|unit| dwarf.line_at(unit, address));
        for call in dwarf.inlined_at(function, address).into_iter().rev() {
            if self.options.inline {
                let callee = call.callee.map(|callee| self.scope(module, dwarf, callee).clone());
                symbolized
                    .inlined
                    .push(Scope { line: line.map(source_line), ..callee.unwrap_or_default() });
            }
            line = unit.and_then(|unit| dwarf.source_line(unit, call.site.file, call.site.line));
        }
        let own = &mut symbolized.function;
        own.line = line.map(source_line);
        if own.name.is_none() && symbolized.function_start.is_some() {
            *own = Scope { line: own.line.take(), ..self.scope(module, dwarf, function).clone() };
        } else if own.declared_in.is_some() {
            // The symbol table names only the unit's main file, but the function may be in a header.
            own.declared_in = self.declared_in(dwarf, &dwarf.identify(function));
        }
    }

    fn scope(&self, module: &Module, dwarf: &DebugInfo, function: DieId) -> &Scope {
        self.scopes.get((module.id, function), || {
            let identity = dwarf.identify(function);
            let declaration =
                identity.unqualified.filter(|_| self.options.demangle && self.options.qualify);
            let name = identity.name.map(|name| match declaration {
                Some(declaration) => self.qualified_name(dwarf, declaration, name),
                None => self.name(name),
            });
            Scope { name, line: None, declared_in: self.declared_in(dwarf, &identity) }
        })
    }

    fn declared_in(&self, dwarf: &DebugInfo, identity: &Identity<'_>) -> Option<Arc<str>> {
        let (unit, file) =
            identity.file.filter(|_| self.options.qualify && !identity.is_external)?;
        dwarf.path(unit, file).map(without_dots)
    }

    /// Spells the scopes as a demangled name has them.
    fn qualified_name(&self, dwarf: &DebugInfo, declaration: DieId, name: &[u8]) -> Arc<str> {
        let parts = dwarf.qualifiers(declaration).into_iter().rev().map(|part| match part {
            Qualifier::Name(name) => self.name(name),
            Qualifier::AnonymousNamespace => "(anonymous namespace)".into(),
            Qualifier::Unnamed(rank) => {
                let kind = if name.starts_with(b"operator()") { "lambda" } else { "unnamed" };
                let number = rank.checked_sub(2).map(|number| number.to_string());
                format!("'{kind}{}'", number.unwrap_or_default()).into()
            }
        });
        parts.chain([self.name(name)]).collect::<Vec<_>>().join("::").into()
    }
}

fn size_between(start: u64, end: u64) -> Option<NonZeroU32> {
    NonZeroU32::new(end.checked_sub(start)?.try_into().ok()?)
}

fn source_line(line: Line<'_>) -> SourceLine {
    SourceLine { file: line.file.clone(), line: line.number }
}

fn function_or_stub(binary: &Binary, address: u64) -> Option<Function<'_>> {
    let sized = binary.symbols().at(address).filter(|symbol| !symbol.is_unsized);
    // An unsized symbol, such as `_init`, may seem to reach over the stubs that follow it.
    let stub = || {
        let stub = binary.stub_at(address)?;
        Some(plain_function(stub.start..stub.end, stub.name.as_bytes()))
    };
    sized.map(|symbol| symbol.function).or_else(stub).or_else(|| binary.function_at(address))
}

/// Resolves `.` and `..`, since units in different folders reach one header by different paths.
fn without_dots(path: &Arc<str>) -> Arc<str> {
    if !path.contains("./") {
        return path.clone();
    }
    let mut parts: Vec<&str> = Vec::new();
    for part in path.split('/') {
        let can_go_up = parts.last().is_some_and(|last| !["", ".."].contains(last));
        match part {
            "." => {}
            ".." if can_go_up => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.join("/").into()
}
