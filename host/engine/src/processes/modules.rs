//! The table of modules, in which each is entered once however many processes map it.

use super::LOST_NAME;
use super::process::ProcessKey;
use crate::description::embedded::{Embedded, file_kind};
use crate::images::module::{
    FirstMapping, Module, ModuleId, ModuleKind, ModuleList, Part, is_anonymous, is_jit, is_jitdump,
    perf_map_name,
};
use crate::runtimes::language::Language;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};
use xunwind_model::build_id::BuildId;
use xunwind_model::change::{DeclaredBuildId, Mmap};
use xunwind_model::sample::Mode;
use xunwind_model::text::{path_from, printable};

const KERNEL_NAME: &[u8] = b"[kernel.kallsyms]";

/// When, and in what process, something is mapped.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub time: u64,
    pub start_time: u64,
    pub program: Option<&'a Module>,
}

#[derive(Default)]
pub struct Modules {
    pub list: ModuleList,
    pub embedded: Arc<Embedded>,
    /// The modules hold their own keys, since a recording may have very many.
    by_key: HashTable<Arc<Module>>,
    /// By their names, those for which a pipe may still declare a build id.
    without_id: HashTable<Arc<Module>>,
    hasher: RandomState,
    declared: HashMap<Box<[u8]>, Declared>,
}

/// What tables of build ids say about a path.
struct Declared {
    /// `None` if they give several. Nothing then says which mapping has which.
    build_id: Option<BuildId>,
    count: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key<'a> {
    name: &'a [u8],
    kind: &'a ModuleKind,
    own_id: Option<&'a BuildId>,
    part: Part,
}

impl<'a> Key<'a> {
    fn of(module: &'a Module) -> Self {
        let own_id = module.build_id().filter(|_| module.part.has_own_id);
        let name = module.path.as_os_str().as_encoded_bytes();
        Self { name, kind: &module.kind, own_id, part: module.part }
    }
}

impl Modules {
    /// Notes an entry of a table of build ids, and gives the id to the modules that wait for one.
    pub fn declare(&mut self, DeclaredBuildId { path, build_id }: DeclaredBuildId<'_>) {
        let first = || Declared { build_id: Some(build_id.clone()), count: 0 };
        let declared = self.declared.entry(path.into()).or_insert_with(first);
        declared.count = declared.count.saturating_add(1);
        let agrees = declared.build_id.as_ref().is_some_and(|id| id.matches(&build_id));
        // A name that is no path, such as the kernel's, takes the latest id.
        let is_path = path.starts_with(b"/");
        declared.build_id = if agrees || !is_path { Some(build_id) } else { None };
        let Some(id) = &declared.build_id else { return };
        let hash = self.hasher.hash_one(path);
        let is_named = |module: &Arc<Module>| Key::of(module).name == path;
        while let Ok(entry) = self.without_id.find_entry(hash, is_named) {
            let (module, _) = entry.remove();
            module.build_id.get_or_init(|| id.clone());
        }
    }

    /// Enters the wanted modules of `old` in this table, and returns the new ones by their old ids.
    pub fn take_over(
        &mut self,
        old: Self,
        is_wanted: impl Fn(ModuleId) -> bool,
    ) -> HashMap<ModuleId, Arc<Module>> {
        let mut renumbered = HashMap::<ModuleId, Arc<Module>>::default();
        // A module comes after those that it refers to.
        for (_, module) in old.list.iter().filter(|(_, module)| is_wanted(module.id)) {
            let mut kind = module.kind.clone();
            match &mut kind {
                ModuleKind::Anonymous { parent: other, .. }
                | ModuleKind::Vdso { program: other, .. } => {
                    *other = other.and_then(|id| Some(renumbered.get(&id)?.id));
                }
                _ => {}
            }
            let key = Key { kind: &kind, ..Key::of(module) };
            renumbered.insert(module.id, self.intern_key(key, module.first_mapping));
        }
        renumbered
    }

    pub fn unknown(&mut self) -> Arc<Module> {
        self.intern(b"[unknown]", ModuleKind::Unknown, None)
    }

    pub fn lost(&mut self) -> Arc<Module> {
        self.intern(LOST_NAME.as_bytes(), ModuleKind::Unknown, None)
    }

    pub fn unsampled(&mut self) -> Arc<Module> {
        self.intern(b"[unsampled]", ModuleKind::Unsampled, None)
    }

    pub fn wakers(&mut self) -> Arc<Module> {
        self.intern(b"[wakers]", ModuleKind::Wakers, None)
    }

    pub fn language(&mut self, Language { name, number, .. }: &Language) -> Arc<Module> {
        self.intern(format!("[{name}]").as_bytes(), ModuleKind::Language { number: *number }, None)
    }

    /// A process's anonymous code, by one version of its perf map. `parent` is what that memory was
    /// before a fork.
    pub fn jit_code(
        &mut self,
        ProcessKey { pid, start_time }: ProcessKey,
        parent: Option<ModuleId>,
        version: u64,
    ) -> Arc<Module> {
        let name = perf_map_name(pid);
        let kind = ModuleKind::Anonymous { pid, start_time, parent };
        let part = Part { version, ..Part::default() };
        let key = Key { name: name.as_bytes(), kind: &kind, own_id: None, part };
        self.intern_key(key, FirstMapping::default())
    }

    /// The module that a record maps, and the offset in it at which the mapping starts.
    pub fn mapped_by(&mut self, mmap: &Mmap<'_>, context: Context<'_>) -> (Arc<Module>, u64) {
        let Context { time, start_time, program } = context;
        let program = program.map(|program| program.id);
        let Mmap { name, start, .. } = *mmap;
        if mmap.mode == Mode::User && name == LOST_NAME.as_bytes() {
            return (self.lost(), start);
        }
        let map_name;
        let (name, kind, offset) = if mmap.mode == Mode::Kernel {
            match name.strip_prefix(KERNEL_NAME) {
                Some(anchor) => {
                    let anchor = printable(anchor).into_owned();
                    let kind =
                        ModuleKind::Kernel { anchor, anchor_address: mmap.offset, size: mmap.size };
                    (KERNEL_NAME, kind, start)
                }
                None => (name, ModuleKind::KernelModule { start }, start),
            }
        } else if mmap.is_symbol_file || self.embedded.kind_of(name) == Some(file_kind::SYMBOL_MAP)
        {
            (name, ModuleKind::SymbolFile, start)
        } else if self.embedded.is_bytecode(name) {
            (name, ModuleKind::Bytecode, mmap.offset)
        } else if is_jitdump(name) {
            (name, ModuleKind::JitDump { pid: mmap.pid, start_time, program }, 0)
        } else if is_anonymous(name) && mmap.build_id.is_none() {
            map_name = perf_map_name(mmap.pid);
            let kind = ModuleKind::Anonymous { pid: mmap.pid, start_time, parent: None };
            (map_name.as_bytes(), kind, start)
        } else if name.starts_with(b"[vdso") {
            let is_above_4_gib = start > u32::MAX.into();
            (name, ModuleKind::Vdso { size: mmap.size, program, is_above_4_gib }, 0)
        } else if name.starts_with(b"[") {
            (name, ModuleKind::KernelPage, 0)
        } else {
            (name, ModuleKind::File, mmap.offset)
        };
        let first = FirstMapping { offset, size: mmap.size, inode: mmap.inode, time };
        let mut part = Part { version: mmap.version, ..Part::default() };
        if kind == ModuleKind::File {
            part.inode = mmap.inode;
            // An APK holds several libraries, which only their offsets tell apart.
            part.offset = if name.ends_with(b".apk") { offset } else { 0 };
        }
        part.has_own_id = mmap.build_id.is_some();
        let key = Key { name, kind: &kind, own_id: mmap.build_id.as_ref(), part };
        (self.intern_key(key, first), offset)
    }

    pub fn intern(&mut self, name: &[u8], kind: ModuleKind, id: Option<BuildId>) -> Arc<Module> {
        let part = Part { has_own_id: id.is_some(), ..Part::default() };
        let key = Key { name, kind: &kind, own_id: id.as_ref(), part };
        self.intern_key(key, FirstMapping::default())
    }

    fn intern_key(&mut self, key: Key<'_>, first_mapping: FirstMapping) -> Arc<Module> {
        let (Key { name, kind, own_id, part }, hasher) = (key, &self.hasher);
        let hash = hasher.hash_one(key);
        if let Some(known) = self.by_key.find(hash, |module| Key::of(module) == key) {
            return known.clone();
        }
        let declared = self.declared.get(name).filter(|_| own_id.is_none());
        let build_id = own_id.or_else(|| declared?.build_id.as_ref());
        let module = Arc::new(Module {
            id: self.list.count() as ModuleId,
            kind: kind.clone(),
            name: printable(name).into_owned(),
            path: path_from(name),
            is_jit: is_jit(kind, name),
            first_mapping,
            jitdump: OnceLock::new(),
            declarations: declared.map_or(0, |declared| declared.count),
            build_id: build_id.cloned().map_or_else(OnceLock::new, OnceLock::from),
            part,
        });
        self.list.push(module.clone());
        self.by_key.insert_unique(hash, module.clone(), |other| hasher.hash_one(Key::of(other)));
        if build_id.is_none() && !module.is_jit {
            let rehash = |other: &Arc<Module>| hasher.hash_one(Key::of(other).name);
            self.without_id.insert_unique(hasher.hash_one(name), module.clone(), rehash);
        }
        module
    }
}
