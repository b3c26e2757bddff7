//! The things that get mapped, each known once however many processes map it.

use crate::build_id::BuildId;
use crate::sources::jitdump::JitDump;
use crate::sources::overview::FileKey;
use crate::sources::perf::simpleperf::{Embedded, file_kind};
use crate::sources::{DeclaredBuildId, Mmap, Mode};
use crate::text::{path_from, printable};
use foldhash::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

const KERNEL_NAME: &[u8] = b"[kernel.kallsyms]";
const LOST_NAME: &str = "[lost mapping]";
const PRECOMPILED_SUFFIX: &str = ".dll";
const ANONYMOUS_PREFIXES: [&str; 8] =
    ["//anon", "/dev/zero", "/anon_hugepage", "[heap]", "[stack", "/SYSV", "[anon:", "/memfd:"];

/// Modules are numbered from 0 in the order in which the recording names them.
pub type ModuleId = u32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ModuleKind {
    File,
    /// A vdso's class follows its program's, so each program has its own.
    Vdso {
        size: u64,
        program: Option<ModuleId>,
        is_above_4_gib: bool,
    },
    /// Other code that the kernel maps into processes, such as a signal page.
    KernelPage,
    /// Executable memory that a process filled itself.
    Anonymous {
        pid: u32,
        /// The time of the process's fork or exec; 0 if that was before the recording.
        start_time: u64,
        /// For memory that a fork copied, the module that it was in the parent.
        parent: Option<ModuleId>,
    },
    /// The code that a jitdump holds. Offsets are in the dump's own address space.
    JitDump {
        pid: u32,
        program: Option<ModuleId>,
    },
    /// JIT code whose symbols simpleperf has put in the recording.
    SymbolFile,
    /// A dex file, in which simpleperf reports interpreted frames.
    Bytecode,
    /// `anchor` is the symbol that stood at `anchor_address` while it ran; 0 if that was hidden.
    Kernel {
        anchor: String,
        anchor_address: u64,
        size: u64,
    },
    KernelModule {
        start: u64,
    },
    /// One function that the kernel compiled, such as a BPF program. The module bears its name.
    KernelFunction {
        start: u64,
    },
    /// Stands in for addresses that are in no mapping, or in none that can be believed.
    Unknown,
}

/// An offset in a file, a vdso or a kernel page counts from its start. In the other kinds, which
/// have no start, it is the address itself.
#[derive(Debug)]
pub struct Module {
    pub id: ModuleId,
    pub kind: ModuleKind,
    /// As recorded, made printable.
    pub name: String,
    pub path: PathBuf,
    /// Whether a JIT compiler wrote its code.
    pub is_jit: bool,
    pub first_mapping: FirstMapping,
    pub jitdump: OnceLock<Arc<JitDump>>,
    /// How often a table of build ids had listed its path, if its mapping came without an id. perf
    /// reads those ids when the recording ends, from whatever is at the path by then.
    pub declarations: u32,
    /// A pipe may declare it after the mapping.
    build_id: OnceLock<BuildId>,
}

/// How a module was first seen, which helps to tell its file from others when no build id does.
#[derive(Clone, Copy, Debug, Default)]
pub struct FirstMapping {
    pub offset: u64,
    pub size: u64,
    /// 0 if it is not known.
    pub inode: u64,
    /// Tells apart the files that have had this inode number. 0 if it is not known.
    pub generation: u64,
    /// 0 if it was found in a running process.
    pub time: u64,
}

impl FirstMapping {
    /// Whether it was recorded as it was made.
    pub fn is_as_loaded(&self) -> bool {
        self.time != 0
    }
}

/// When, and in what process, something is mapped.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub time: u64,
    pub start_time: u64,
    pub program: Option<&'a Module>,
}

impl Module {
    pub fn build_id(&self) -> Option<&BuildId> {
        self.build_id.get()
    }

    pub fn is_kernel(&self) -> bool {
        use ModuleKind::{Kernel, KernelFunction, KernelModule};
        matches!(self.kind, Kernel { .. } | KernelModule { .. } | KernelFunction { .. })
    }

    /// Whether it stands for a library that lost records may have replaced.
    pub fn is_lost(&self) -> bool {
        self.kind == ModuleKind::Unknown && self.name == LOST_NAME
    }

    /// Whether it is named as .NET's precompiled code is. Only its file shows whether it is that.
    pub fn may_be_precompiled(&self) -> bool {
        self.name.ends_with(PRECOMPILED_SUFFIX)
    }

    pub fn file_key(&self) -> FileKey {
        (self.path.clone(), (self.first_mapping.inode, self.first_mapping.generation))
    }

    /// The name without its folders.
    pub fn short_name(&self) -> &str {
        crate::text::base_name(&self.name)
    }
}

/// Every module so far, by id. It can be read while it grows.
pub type ModuleList = Arc<boxcar::Vec<Arc<Module>>>;

#[derive(Default)]
pub struct Modules {
    pub list: ModuleList,
    pub embedded: Arc<Embedded>,
    by_name: HashMap<Box<[u8]>, Named>,
}

#[derive(Default)]
struct Named {
    declared_id: Option<BuildId>,
    declarations: u32,
    /// Whether it was declared with several ids. Nothing then says which mapping has which.
    is_disputed: bool,
    modules: HashMap<(ModuleKind, Option<BuildId>, Part), Arc<Module>>,
}

/// Tells apart what one path stands for: files that replaced each other, or the libraries in an APK.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Part {
    inode: (u64, u64),
    offset: u64,
    version: u64,
}

impl Modules {
    pub fn declare(&mut self, declared: DeclaredBuildId<'_>) {
        let named = self.by_name.entry(declared.path.into()).or_default();
        let is_other = |id: &BuildId| !id.matches(&declared.build_id);
        named.declarations = named.declarations.saturating_add(1);
        named.is_disputed |=
            declared.path.starts_with(b"/") && named.declared_id.as_ref().is_some_and(is_other);
        if named.is_disputed {
            named.declared_id = None;
            return;
        }
        for module in named.modules.values() {
            module.build_id.get_or_init(|| declared.build_id.clone());
        }
        named.declared_id = Some(declared.build_id);
    }

    /// Takes over the wanted ones of `old`, and returns each by its old id.
    pub fn take_over(
        &mut self,
        old: Self,
        is_wanted: impl Fn(ModuleId) -> bool,
    ) -> HashMap<ModuleId, Arc<Module>> {
        let mut renumbered = HashMap::default();
        for (name, named) in old.by_name {
            for (mut key, module) in
                named.modules.into_iter().filter(|(_, module)| is_wanted(module.id))
            {
                // The parent's id is void.
                if let ModuleKind::Anonymous { parent, .. } = &mut key.0 {
                    *parent = None;
                }
                renumbered.insert(module.id, self.intern_part(&name, key, module.first_mapping));
            }
        }
        renumbered
    }

    pub fn unknown(&mut self) -> Arc<Module> {
        self.intern(b"[unknown]", ModuleKind::Unknown, None)
    }

    pub fn lost(&mut self) -> Arc<Module> {
        self.intern(LOST_NAME.as_bytes(), ModuleKind::Unknown, None)
    }

    /// What a parent's anonymous code becomes in a child that writes a perf map of its own.
    pub fn forked_jit_code(&mut self, pid: u32, start_time: u64, parent: &Module) -> Arc<Module> {
        let kind = ModuleKind::Anonymous { pid, start_time, parent: Some(parent.id) };
        self.intern(perf_map_name(pid).as_bytes(), kind, None)
    }

    /// The module that a record maps, and the offset in it at which the mapping starts.
    pub fn mapped_by(&mut self, mmap: &Mmap<'_>, context: Context<'_>) -> (Arc<Module>, u64) {
        let Context { time, start_time, program } = context;
        let program = program.map(|program| program.id);
        let Mmap { name, start, .. } = *mmap;
        let map_name;
        let (name, kind, offset) = if mmap.mode == Mode::Kernel {
            match name.strip_prefix(KERNEL_NAME) {
                Some(anchor) => {
                    let anchor = printable(anchor).into_owned();
                    (
                        KERNEL_NAME,
                        ModuleKind::Kernel { anchor, anchor_address: mmap.offset, size: mmap.size },
                        start,
                    )
                }
                None => (name, ModuleKind::KernelModule { start }, start),
            }
        } else if mmap.is_symbol_file || self.embedded.kind_of(name) == Some(file_kind::SYMBOL_MAP)
        {
            (name, ModuleKind::SymbolFile, start)
        } else if self.embedded.is_bytecode(name) {
            (name, ModuleKind::Bytecode, mmap.offset)
        } else if is_jitdump(name) {
            (name, ModuleKind::JitDump { pid: mmap.pid, program }, 0)
        } else if is_anonymous(name) && mmap.build_id.is_none() {
            map_name = perf_map_name(mmap.pid);
            (
                map_name.as_bytes(),
                ModuleKind::Anonymous { pid: mmap.pid, start_time, parent: None },
                start,
            )
        } else if name.starts_with(b"[vdso") {
            let is_above_4_gib = start > u32::MAX.into();
            (name, ModuleKind::Vdso { size: mmap.size, program, is_above_4_gib }, 0)
        } else if name.starts_with(b"[") {
            (name, ModuleKind::KernelPage, 0)
        } else {
            (name, ModuleKind::File, mmap.offset)
        };
        let (inode, generation) = mmap.inode;
        let first = FirstMapping { offset, size: mmap.size, inode, generation, time };
        let mut part = Part { version: mmap.version, ..Part::default() };
        if kind == ModuleKind::File {
            part.inode = mmap.inode;
            part.offset = if name.ends_with(b".apk") { offset } else { 0 };
        }
        (self.intern_part(name, (kind, mmap.build_id.clone(), part), first), offset)
    }

    pub fn intern(&mut self, name: &[u8], kind: ModuleKind, id: Option<BuildId>) -> Arc<Module> {
        self.intern_part(name, (kind, id, Part::default()), FirstMapping::default())
    }

    fn intern_part(
        &mut self,
        name: &[u8],
        key: (ModuleKind, Option<BuildId>, Part),
        first_mapping: FirstMapping,
    ) -> Arc<Module> {
        let named = self.by_name.entry(name.into()).or_default();
        let module = named.modules.entry(key).or_insert_with_key(|(kind, id, _)| {
            let build_id = id.as_ref().or(named.declared_id.as_ref());
            let module = Arc::new(Module {
                id: self.list.count() as ModuleId,
                kind: kind.clone(),
                name: printable(name).into_owned(),
                path: path_from(name),
                is_jit: is_jit(kind, name),
                first_mapping,
                jitdump: OnceLock::new(),
                declarations: if id.is_some() { 0 } else { named.declarations },
                build_id: build_id.cloned().map_or_else(OnceLock::new, OnceLock::from),
            });
            self.list.push(module.clone());
            module
        });
        module.clone()
    }
}

/// The file in which a JIT compiler would describe what a record maps.
pub fn jit_log_of(mmap: &Mmap<'_>) -> Option<PathBuf> {
    match mmap.name {
        name if is_jitdump(name) => Some(path_from(name)),
        name => (mmap.is_code && is_anonymous(name)).then(|| perf_map_name(mmap.pid).into()),
    }
}

pub fn perf_map_name(pid: u32) -> String {
    format!("/tmp/perf-{pid}.map")
}

pub fn is_file(name: &[u8]) -> bool {
    name.starts_with(b"/") && !is_anonymous(name) && !is_jitdump(name)
}

/// A library that is loaded from a memfd has such a name too, but with a build id.
pub fn is_anonymous(name: &[u8]) -> bool {
    name.is_empty() || ANONYMOUS_PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

/// A JIT compiler maps its dump only to have the name recorded.
fn is_jitdump(path: &[u8]) -> bool {
    let rest = file_name(path).strip_prefix(b"jit-").filter(|rest| rest.ends_with(b".dump"));
    rest.is_some_and(|rest| rest[0].is_ascii_digit())
}

/// `perf inject --jit` makes a file of each function, and .NET maps code that it compiled earlier.
fn is_jit(kind: &ModuleKind, path: &[u8]) -> bool {
    use ModuleKind::{Anonymous, JitDump, SymbolFile};
    matches!(kind, Anonymous { .. } | JitDump { .. } | SymbolFile)
        || (file_name(path).starts_with(b"jitted-") && path.ends_with(b".so"))
        || path.ends_with(PRECOMPILED_SUFFIX.as_bytes())
}

fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}
