//! From the sampled instructions and data addresses of each binary to types and fields.

use super::binary::TypedBinary;
use super::collect::{Key, Samples};
use super::dwarf::{Catalog, Die, Entries, Field, Precision, Space, TypeId, TypeLayout};
use super::{Place, Reason, Selection, Storage, Touch, TypeName, tracker};
use crate::address::FileOffset;
use crate::engine::Engine;
use crate::images::{Binary, PluginAbi};
use crate::memo::Memo;
use crate::pipeline::Analysis;
use crate::processes::{Module, ModuleId, ModuleKind};
use crate::symbols::demangle;
use crate::unwind::SiteId;
use foldhash::HashMap;
use parking_lot::Mutex;
use rayon::prelude::*;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use xunwind_plugin_api::Operation;

/// How many binaries a warning names.
const MAX_NAMED: usize = 5;

/// What is asked of one module: instructions by their offsets in it, and data addresses.
#[derive(Default)]
struct Questions {
    offsets: BTreeSet<u64>,
    data: BTreeSet<u64>,
}

/// The answers of one module. Instructions outside the selected function have none.
#[derive(Default)]
struct Answers {
    sampled: HashMap<u64, Touch>,
    listed: Vec<Touch>,
    /// The place is `None` where it is not of the selected type. A vague one yields to the code's.
    data: HashMap<u64, (Option<Place>, Precision)>,
    layouts: BTreeMap<TypeName, TypeLayout>,
    lack: Option<Reason>,
}

pub struct Attributed<'a> {
    analysis: &'a Analysis,
    selection: &'a Selection,
    modules: BTreeMap<ModuleId, Answers>,
    pub layouts: BTreeMap<TypeName, TypeLayout>,
}

pub fn all<'a>(
    analysis: &'a Analysis,
    samples: &Samples,
    selection: &'a Selection,
) -> Attributed<'a> {
    let mut questions: BTreeMap<ModuleId, Questions> = BTreeMap::new();
    for key in samples.keys() {
        if let Some(site) = key.site {
            let (module, offset) =
                (analysis.engine.module_of(site), analysis.engine.offset_of(site));
            questions.entry(module.id).or_default().offsets.insert(offset.0);
        }
        if let Some((module, address)) = key.data {
            questions.entry(module).or_default().data.insert(address);
        }
    }
    let answer = |(id, questions): (ModuleId, Questions)| {
        let module = &analysis.engine.images.modules[id as usize];
        (
            id,
            Inquiry { analysis, selection, module, name: module.name.as_str().into(), questions }
                .answer(),
        )
    };
    let mut modules: BTreeMap<_, _> = questions.into_par_iter().map(answer).collect();
    warn_of_lacks(analysis, &modules);
    let layouts =
        modules.values_mut().flat_map(|answers| std::mem::take(&mut answers.layouts)).collect();
    Attributed { analysis, selection, modules, layouts }
}

fn warn_of_lacks(analysis: &Analysis, modules: &BTreeMap<ModuleId, Answers>) {
    for (reason, problem) in [
        (Reason::BinaryMissing, "no binary (see --symfs and --vmlinux)"),
        (Reason::NoDecoder, "no plugin with a decoder"),
        (Reason::NoDebugInfo, "no debug information (build with -g)"),
    ] {
        let lacking = modules.iter().filter(|(_, answers)| answers.lack == Some(reason));
        let names: BTreeSet<_> =
            lacking.map(|(&id, _)| &*analysis.engine.images.modules[id as usize].name).collect();
        let named: Vec<_> = names.iter().copied().take(MAX_NAMED).collect();
        let rest = if names.len() > MAX_NAMED {
            format!(" and {} more", names.len() - MAX_NAMED)
        } else {
            String::new()
        };
        if !names.is_empty() {
            analysis
                .engine
                .warnings
                .add(format!("{problem}, so no types, for {}{rest}", named.join(", ")));
        }
    }
}

impl Attributed<'_> {
    /// What the samples of a key touched, if they are selected.
    pub fn touch(&self, key: &Key) -> Option<Touch> {
        let mut touch = self.instruction(key.site)?;
        if let Some((place, precision)) =
            key.data.and_then(|(module, address)| self.modules[&module].data.get(&address))
            && (*precision == Precision::Member || touch.place.is_err())
        {
            touch.place = Ok(place.clone()?);
        }
        self.is_selected(&touch).then_some(touch)
    }

    /// The selected functions' instructions that touch memory, sampled or not.
    pub fn listed(&self) -> impl Iterator<Item = &Touch> {
        self.modules
            .values()
            .flat_map(|answers| &answers.listed)
            .filter(|touch| self.is_selected(touch))
    }

    fn is_selected(&self, touch: &Touch) -> bool {
        self.selection.type_name.is_none()
            || touch.place.as_ref().is_ok_and(|place| self.layouts.contains_key(&place.owner))
    }

    fn instruction(&self, site: Option<SiteId>) -> Option<Touch> {
        let Some(site) = site else {
            return self
                .selection
                .function
                .is_none()
                .then(|| unanswered("[unknown]".into(), 0, Reason::BinaryMissing));
        };
        let engine = &self.analysis.engine;
        self.modules[&engine.module_of(site).id].sampled.get(&engine.offset_of(site).0).cloned()
    }
}

fn unanswered(module: Arc<str>, address: u64, reason: Reason) -> Touch {
    Touch {
        module,
        address,
        function: None,
        line: None,
        loads: false,
        stores: false,
        place: Err(reason),
    }
}

struct Inquiry<'a> {
    analysis: &'a Analysis,
    selection: &'a Selection,
    module: &'a Module,
    name: Arc<str>,
    questions: Questions,
}

impl Inquiry<'_> {
    fn answer(&self) -> Answers {
        let Engine { images, symbolizer, .. } = &self.analysis.engine;
        let binary = images.binary(self.module).ok();
        let sampled = self.questions.offsets.par_iter().filter_map(|&offset| {
            let touch = match images.place(self.module, FileOffset(offset)) {
                Some((binary, address)) => self.decoded(binary, address.0)?,
                None => unanswered(self.name.clone(), offset, Reason::BinaryMissing),
            };
            (self.selection.function.is_none() || binary.is_some()).then_some((offset, touch))
        });
        let mut answers = Answers { sampled: sampled.collect(), ..Answers::default() };
        let debug_info = binary.and_then(|binary| symbolizer.debug_info(self.module, binary));
        let all_are = |reason| {
            !answers.sampled.is_empty()
                && answers.sampled.values().all(|touch| touch.place == Err(reason))
        };
        let is_file = matches!(self.module.kind, ModuleKind::File | ModuleKind::Kernel { .. });
        answers.lack =
            [Reason::BinaryMissing, Reason::NoDecoder].into_iter().find(|&reason| all_are(reason));
        answers.lack = answers
            .lack
            .or((debug_info.is_none() && !answers.sampled.is_empty())
                .then_some(Reason::NoDebugInfo))
            .filter(|_| is_file);
        if let (Some(binary), Some(debug_info)) = (binary, debug_info)
            && let Some(abi) = &binary.abi
        {
            let index = debug_info.new_index();
            self.track(binary, abi, Entries(&index), &mut answers);
        }
        answers
    }

    /// What an instruction says by itself, unless it is outside the selected function.
    fn decoded(&self, binary: &Binary, address: u64) -> Option<Touch> {
        let symbolizer = &self.analysis.engine.symbolizer;
        let mut touch = unanswered(self.name.clone(), address, Reason::NoDecoder);
        if self.selection.function.is_some() {
            let found = symbolizer.resolve_in(self.module, binary, address);
            let scopes = || found.inlined.iter().chain([&found.function]);
            scopes().find(|scope| {
                scope.name.as_ref().is_some_and(|name| self.selection.has_function(name))
            })?;
            touch.line = scopes().next().and_then(|scope| scope.line.clone());
        }
        touch.function = binary
            .symbols()
            .at(address)
            .map(|symbol| symbolizer.name(symbol.function.name.as_slice()));
        let decoded = binary
            .abi
            .as_ref()
            .and_then(|abi| abi.plugin.decode(&abi.sheet, &binary.image(), address).ok()?);
        if let Some(instruction) = decoded {
            touch.loads =
                instruction.operations.iter().any(|it| matches!(it, Operation::Load { .. }));
            touch.stores =
                instruction.operations.iter().any(|it| matches!(it, Operation::Store { .. }));
            touch.place = Err(if touch.loads || touch.stores {
                Reason::NoDebugInfo
            } else {
                Reason::NoMemoryAccess
            });
        }
        Some(touch)
    }

    fn track<'a>(
        &self,
        binary: &'a Binary,
        abi: &'a PluginAbi,
        entries: Entries<'a>,
        answers: &mut Answers,
    ) {
        let typed = TypedBinary::new(binary, abi, entries);
        let namer = Namer {
            types: &typed.types,
            selection: self.selection,
            names: Memo::default(),
            layouts: Mutex::default(),
        };
        let lists_all = self.selection.function.is_some();
        let open = answers
            .sampled
            .values()
            .filter(|touch| lists_all || touch.place == Err(Reason::NoDebugInfo));
        let mut addresses: Vec<_> = open.map(|touch| touch.address).collect();
        addresses.sort_unstable();
        let starts = if lists_all && addresses.is_empty() {
            self.selected_symbols(binary)
        } else {
            Vec::new()
        };
        let functions: BTreeSet<Die> = addresses
            .par_iter()
            .chain(&starts)
            .filter_map(|&address| entries.function_at(address))
            .collect();

        let is_sampled = |address| addresses.binary_search(&address).is_ok();
        let track = |&die: &Die| {
            let Some(function) = typed.types.function(die) else { return Vec::new() };
            let Some(accesses) =
                tracker::accesses(&typed, &function, &|address| lists_all || is_sampled(address))
            else {
                let inside = addresses
                    .iter()
                    .filter(|address| function.ranges.iter().any(|range| range.contains(address)));
                return inside.map(|&address| (address, (None, Err(Reason::TooComplex)))).collect();
            };
            let named = accesses.into_iter().map(|access| {
                let place =
                    access.touched.map(|touched| namer.place(&touched.field, touched.storage));
                (access.address, (Some((access.loads, access.stores)), place))
            });
            named.collect()
        };
        let found: Vec<_> = functions.par_iter().flat_map_iter(track).collect();
        let found: BTreeMap<_, _> = found.into_iter().collect();
        let complete = |touch: &mut Touch| {
            if let Some((direction, place)) =
                found.get(&touch.address).filter(|_| touch.loads || touch.stores)
            {
                (touch.loads, touch.stores) = direction.unwrap_or((touch.loads, touch.stores));
                touch.place = place.clone();
            }
        };
        answers.listed = found
            .keys()
            .filter(|_| lists_all)
            .filter_map(|&address| self.decoded(binary, address))
            .collect();
        answers.sampled.values_mut().chain(&mut answers.listed).for_each(complete);

        let data = self.questions.data.par_iter().filter_map(|&address| {
            let (variable, offset) = typed.variable_at(None, Space::File, address)?;
            let field = typed.types.field_of_any_element(variable, offset)?;
            let place = namer.place(&field, Storage::Global);
            let is_selected =
                self.selection.type_name.is_none() || self.selection.has_type(&place.owner.name);
            Some((address, (is_selected.then_some(place), field.precision)))
        });
        answers.data = data.collect();
        answers.layouts = namer.layouts.into_inner();
    }

    /// Where the selected function starts, for when it has no samples.
    fn selected_symbols(&self, binary: &Binary) -> Vec<u64> {
        let wanted = self.selection.function.as_deref().unwrap_or_default();
        // Demangling is slow, and a mangled name holds each word as it is.
        let word = wanted
            .split(|it: char| !it.is_alphanumeric() && it != '_')
            .find(|word| !word.is_empty())
            .unwrap_or_default();
        let is_it = |name: &[u8]| {
            memchr::memmem::find(name, word.as_bytes()).is_some()
                && self.selection.has_function(&demangle(name))
        };
        binary.symbols().starts_of(is_it).collect()
    }
}

/// Turns fields into places, which no longer depend on their binary.
struct Namer<'n, 'a> {
    types: &'n Catalog<'a>,
    selection: &'n Selection,
    names: Memo<TypeId, TypeName>,
    layouts: Mutex<BTreeMap<TypeName, TypeLayout>>,
}

impl Namer<'_, '_> {
    /// A field of the selected type is given as that type's, even where it is part of another.
    fn place(&self, field: &Field, storage: Storage) -> Place {
        let is_selected =
            |id| self.types.element(id) == id && self.selection.has_type(&self.name(id).name);
        let selected = self.selection.type_name.as_ref().and_then(|_| {
            let (id, offset) =
                self.types.part_at(field.owner, field.offset, |id, _| is_selected(id))?;
            let inner = if id == field.owner {
                field.clone()
            } else {
                self.types.field(id, offset as i64, 0, field.size)?
            };
            self.layouts
                .lock()
                .entry(self.name(id).clone())
                .or_insert_with(|| self.types.layout(id));
            Some(inner)
        });
        let Field { owner, offset, path, .. } = selected.as_ref().unwrap_or(field);
        Place { owner: self.name(*owner).clone(), offset: *offset, field: path.clone(), storage }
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
