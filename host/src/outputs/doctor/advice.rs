//! What to do about a module, in the light of what is already in use and of the flags that were given.

use xunwind_engine::images::{Binary, Images, Missing};
use xunwind_engine::processes::{Module, ModuleKind};
use xunwind_engine::runtimes::jit::JitRuntime;
use xunwind_model::stop::Stop;

/// How the advice starts where nothing would help.
pub const NO_CURE: &str = "there is none";

/// The cures for the stacks that end in `module`, or whose unwinding went wrong there.
pub fn for_stacks(images: &Images, stop: Stop, module: &Module) -> Vec<String> {
    if !is_about_module(stop) {
        return Vec::new();
    }
    let name = described(module);
    let is_rule_at_fault = matches!(stop, Stop::NoUnwindInfo | Stop::ImplausibleCaller);
    let cure = match (&module.kind, images.binary(module)) {
        (ModuleKind::Vdso { .. }, Err(_)) => for_vdso(images, module),
        (ModuleKind::KernelPage, _) => {
            format!("{NO_CURE} for {name}: the kernel made this code, and perf keeps no copy")
        }
        (ModuleKind::File, Err(problem)) => {
            let first = match problem {
                Missing::NotFound => format!("copy {name} from the recorded machine"),
                problem => format!("find the {name} that was recorded: {problem}"),
            };
            return vec![first, where_files_go(images)];
        }
        _ if !is_rule_at_fault && stop != Stop::CorruptUnwindInfo => return Vec::new(),
        (ModuleKind::JitDump { .. }, _) => {
            "have the JIT compiler keep frame pointers, or put unwind tables in its jitdump".into()
        }
        (ModuleKind::Language { .. }, _) => {
            format!("{NO_CURE} for {name}: the runtime was building or rebuilding a frame there")
        }
        _ if module.is_jit => {
            "have the JIT compiler keep frame pointers and write a jitdump, which holds its code; \
             `xunwind record --jit` asks the common runtimes for what they can do"
                .into()
        }
        (_, Err(_)) => return Vec::new(),
        _ if !is_rule_at_fault => format!("copy {name} again, or rebuild it"),
        (_, Ok(binary)) if binary.file.section(".go.buildinfo").is_some() => {
            "Go's runtime moves between stacks, and its assembly does not describe all its frames. \
             Go keeps frame pointers, so use `perf record --call-graph fp`"
                .into()
        }
        (_, Ok(binary)) if stop == Stop::NoUnwindInfo => format!(
            "{}build {name} with -fasynchronous-unwind-tables; assembly needs .cfi directives",
            if has_debug_info(binary) { "" } else { "supply its debug file, or " }
        ),
        (_, Ok(binary)) => {
            let is_recorded_build =
                module.build_id().is_some() || images.is_unchanged_in_place(module, binary);
            let doubt = if is_recorded_build {
                ""
            } else {
                "; or the file is another build, since no build id was recorded"
            };
            format!(
                "the unwind information of {name} is wrong there or reads below the stack pointer, \
                 which perf does not dump{doubt}. `xunwind cfa BINARY FUNCTION` shows the rules"
            )
        }
    };
    vec![cure]
}

pub fn is_about_module(stop: Stop) -> bool {
    use Stop::{BinaryMissing, BuildIdDiffers, CorruptUnwindInfo, ImplausibleCaller, NoUnwindInfo};
    matches!(
        stop,
        BinaryMissing | BuildIdDiffers | CorruptUnwindInfo | ImplausibleCaller | NoUnwindInfo
    )
}

/// The cure for the frames of `module` that have no name. `runtime` is its process's JIT compiler.
pub fn for_names(images: &Images, module: &Module, runtime: Option<&JitRuntime>) -> Option<String> {
    let paths = images.search_paths();
    Some(match (&module.kind, images.binary(module)) {
        (ModuleKind::Anonymous { .. }, _) if images.perf_map(module).is_some() => return None,
        (ModuleKind::Anonymous { .. }, _) => match runtime {
            Some(runtime) => for_runtime(runtime),
            None => "have the JIT compiler write this map or a jitdump, and keep it beside the \
                     recording"
                .into(),
        },
        (ModuleKind::Kernel { .. } | ModuleKind::KernelModule { .. }, _) => match paths.kallsyms {
            Some(_) => "the list that was given lacks these addresses: copy it again as root, in \
                        the boot that recorded"
                .into(),
            None => {
                "give the recorded machine's /proc/kallsyms, copied as root, to `--kallsyms`".into()
            }
        },
        (ModuleKind::Vdso { .. }, Err(_)) => for_vdso(images, module),
        (ModuleKind::File, Ok(binary)) if has_debug_info(binary) => return None,
        (ModuleKind::File, Ok(_)) => {
            let local = if paths.binaries.is_empty() {
                "give its debug file to `--binaries`"
            } else {
                "add its debug file to the binaries that were given"
            };
            let remote = if paths.debuginfod.is_empty() { ", or try `--debuginfod`" } else { "" };
            format!("{local}{remote}")
        }
        (ModuleKind::File, Err(_)) => where_files_go(images),
        _ => return None,
    })
}

fn for_runtime(runtime: &JitRuntime) -> String {
    let settings = runtime.environment.iter().map(|variable| {
        let (name, value) = variable.setting(|_| None);
        format!("{name}='{}'", value.display())
    });
    let (name, settings) = (runtime.name, Vec::from_iter(settings).join(" "));
    match runtime.language {
        Some(language) => format!(
            "`xunwind record` reads {language}'s frames without any setting. For perf, {name} names its code only when asked: set `{settings}`"
        ),
        None => format!(
            "{name} names its code only when asked: use `xunwind record --jit`, or set `{settings}`"
        ),
    }
}

fn for_vdso(images: &Images, module: &Module) -> String {
    let name = described(module);
    let is_compat = matches!(module.kind, ModuleKind::Vdso { is_above_4_gib: false, .. })
        && images.machine.usual_abi(true).is_some();
    if !images.has_chosen_cache() {
        format!(
            "for {name}, copy ~/.debug from the recorded machine and give it to `--buildid-dir`"
        )
    } else if is_compat {
        format!(
            "the cache has no {name} for this task: perf copies that of a 32-bit task only if \
             `perf-read-vdso32` is installed"
        )
    } else {
        format!(
            "the cache has no {name} that is known to be the recorded one: run `perf record` with \
             an empty cache and without `-N`, and copy that"
        )
    }
}

fn where_files_go(images: &Images) -> String {
    let paths = images.search_paths();
    let mut given = Vec::new();
    if !paths.symfs.is_empty() {
        given.push("sysroot");
    }
    if !paths.binaries.is_empty() {
        given.push("binaries");
    }
    if !given.is_empty() {
        return format!("add the recorded file to the {} that you gave", given.join(" or the "));
    }
    let mut cure = String::from(
        "give the files to `--symfs` (at their recorded paths) or to `--binaries` (in any layout)",
    );
    if !images.has_chosen_cache() {
        cure += ". For a recording, you can also run `perf archive` on its machine, and give its \
                 tarball to `--buildid-dir`";
    }
    cure
}

/// The cure for a reason that is not the fault of one module.
pub fn in_general(images: &Images, stop: Stop) -> Option<&'static str> {
    Some(match stop {
        Stop::BinaryMissing if images.machine.e_machine.is_none() => {
            "the recording does not name its architecture: give `--arch`"
        }
        Stop::NotMapped => {
            "if records were lost, record with a larger `-m`. Otherwise the program was in an exec, \
             or had jumped to a bad address"
        }
        Stop::StackSwitched => {
            "the kernel dumps one stack, and a signal handler, a coroutine or a language's runtime ran \
             on a stack of its own. `perf record --call-graph fp` crosses over if the code keeps frame \
             pointers, as Go does"
        }
        Stop::Skid => {
            "the processor had moved on to another frame before the stack was copied. For whole \
             stacks, record an event that is not precise, such as `-e cycles` or `-e cpu-clock`"
        }
        Stop::MemoryMissing => {
            "if the core is truncated, raise `ulimit -c` or systemd-coredump's limits. Otherwise \
             `coredump_filter` or MADV_DONTDUMP left the stack out"
        }
        Stop::InterpretedFramesMissing => {
            "if an ordinary user recorded this, record as root: otherwise only samples in user mode of the \
             first event have them, and only in a process that may be traced. A few are always lost while a \
             process starts, and a sample holds only the innermost thousand or so"
        }
        Stop::DepthLimit => "raise `--max-stack`",
        Stop::ChainLimit => "raise the sysctl `kernel.perf_event_max_stack`, and record again",
        Stop::PluginMissing => "install the architecture's plugin (see `xunwind plugins list`)",
        Stop::PluginFailed => "send the plugin's authors the message in the warning",
        _ => return None,
    })
}

fn has_debug_info(binary: &Binary) -> bool {
    binary.file_with(".debug_info").is_some()
}

fn described(module: &Module) -> String {
    let id = module.build_id().map(|id| format!(" (build id {id})")).unwrap_or_default();
    format!("{}{id}", module.name)
}
