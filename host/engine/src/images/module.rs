//! The things that get mapped, each known once however many processes map it.

use crate::description::overview::FileKey;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use xunwind_debuginfo::jitdump::JitDump;
use xunwind_model::build_id::BuildId;
use xunwind_model::change::{Inode, Mmap};
use xunwind_model::text::path_from;

/// The name of a mapping whose file is not known, because records were lost.
pub const LOST_NAME: &str = "[lost mapping]";
const PRECOMPILED_SUFFIX: &str = ".dll";
const ANONYMOUS_PREFIXES: [&str; 8] =
    ["//anon", "/dev/zero", "/anon_hugepage", "[heap]", "[stack", "/SYSV", "[anon:", "/memfd:"];

/// Modules are numbered from 0 in the order in which the recording names them.
pub type ModuleId = u32;

/// Every module so far, by id. It can be read while it grows.
pub type ModuleList = Arc<boxcar::Vec<Arc<Module>>>;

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
        /// As for anonymous memory.
        start_time: u64,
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
    /// Holds the two frames that stand for weight which was counted but not sampled.
    Unsampled,
    /// Holds the frames that say who ended a wait.
    Wakers,
    /// Holds a language's own frames. Their offsets are their ids.
    Language {
        number: u8,
    },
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
    pub build_id: OnceLock<BuildId>,
    pub part: Part,
}

/// Tells apart what one path stands for: files that replaced each other, or the libraries in an APK.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Part {
    pub inode: Inode,
    pub offset: u64,
    pub version: u64,
    /// Whether its build id came with its mapping.
    pub has_own_id: bool,
}

/// How a module was first seen, which helps to tell its file from others when no build id does.
#[derive(Clone, Copy, Debug, Default)]
pub struct FirstMapping {
    pub offset: u64,
    pub size: u64,
    pub inode: Inode,
    /// 0 if it was found in a running process.
    pub time: u64,
}

impl FirstMapping {
    /// Whether it was recorded as it was made.
    pub fn is_as_loaded(&self) -> bool {
        self.time != 0
    }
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

    /// Whether it is named as the dynamic loader is.
    pub fn is_loader(&self) -> bool {
        let name = self.short_name();
        name.starts_with("ld") && name.contains(".so")
    }

    pub fn is_unsampled(&self) -> bool {
        self.kind == ModuleKind::Unsampled
    }

    /// Whether its frames stand for no code, but say something about their stack.
    pub fn holds_marks(&self) -> bool {
        matches!(self.kind, ModuleKind::Unsampled | ModuleKind::Wakers)
    }

    /// The number of the language whose own frames it holds.
    pub fn language(&self) -> Option<u8> {
        match self.kind {
            ModuleKind::Language { number } => Some(number),
            _ => None,
        }
    }

    /// Whether it is named as .NET's precompiled code is. Only its file shows whether it is that.
    pub fn may_be_precompiled(&self) -> bool {
        self.name.ends_with(PRECOMPILED_SUFFIX)
    }

    /// Itself and, for memory that forks have copied, what that was in each ancestor.
    pub fn with_parents<'a>(&'a self, all: &'a ModuleList) -> impl Iterator<Item = &'a Self> {
        std::iter::successors(Some(self), |module| match module.kind {
            ModuleKind::Anonymous { parent, .. } => Some(&**all.get(parent? as usize)?),
            _ => None,
        })
    }

    pub fn file_key(&self) -> FileKey {
        (self.path.clone(), self.first_mapping.inode)
    }

    /// The name without its folders.
    pub fn short_name(&self) -> &str {
        xunwind_model::text::base_name(&self.name)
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
pub fn is_jitdump(path: &[u8]) -> bool {
    let rest = file_name(path).strip_prefix(b"jit-").filter(|rest| rest.ends_with(b".dump"));
    rest.is_some_and(|rest| rest[0].is_ascii_digit())
}

/// `perf inject --jit` makes a file of each function, and .NET maps code that it compiled earlier.
pub fn is_jit(kind: &ModuleKind, path: &[u8]) -> bool {
    use ModuleKind::{Anonymous, JitDump, SymbolFile};
    matches!(kind, Anonymous { .. } | JitDump { .. } | SymbolFile)
        || (file_name(path).starts_with(b"jitted-") && path.ends_with(b".so"))
        || path.ends_with(PRECOMPILED_SUFFIX.as_bytes())
}

fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}
