//! The closing sections of the man pages. Each entry names the flags that make it matter, so a
//! page lists only what concerns its command.

pub struct Note {
    pub term: &'static str,
    pub text: &'static str,
    /// Long names. The note is for the commands that have one of them, or for all if there is none.
    pub flags: &'static [&'static str],
}

const fn note(term: &'static str, flags: &'static [&'static str], text: &'static str) -> Note {
    Note { term, text, flags }
}

pub const SECTIONS: [(&str, &[Note]); 3] =
    [("FILES", FILES), ("ENVIRONMENT", ENVIRONMENT), ("EXIT STATUS", EXIT_STATUS)];

const FILES: &[Note] = &[
    note("perf.data", &["input", "freq", "fail-above"], "The recording, unless another is named."),
    note("perf.data.old", &["freq", "fail-above"], "The recording before it, which record keeps."),
    note(
        "~/.debug",
        &["buildid-dir", "no-buildid-cache"],
        "perf's build-id cache: copies of the binaries that were recorded.",
    ),
    note("/usr/lib/debug", &["symfs"], "Separate debug files; with --symfs, under that folder."),
    note(
        "/tmp/perf-PID.map, jit-PID.dump",
        &["kallsyms", "jit"],
        "The names that a JIT compiler gives to its code.",
    ),
    note(
        "~/.cache/xunwind",
        &["symfs"],
        "At most 100 MiB that make compressed debug files faster to read. It may be deleted.",
    ),
    note(
        "~/.cache/debuginfod_client",
        &["debuginfod"],
        "What was fetched from debuginfod servers. elfutils and gdb share it.",
    ),
    note(
        "~/.config/xunwind/, /etc/xunwind/, PREFIX/lib/xunwind/",
        &["registry"],
        "Each may hold registry.toml and registry.d/*.toml, which name the plugin of each \
         architecture. The first folder is the strongest.",
    ),
    note("PREFIX/share/doc/xunwind/", &[], "The manual, which starts at README.md."),
];

const ENVIRONMENT: &[Note] = &[
    note("XUNWIND_REGISTRY", &["registry"], "As --registry."),
    note("XDG_CONFIG_HOME", &["registry"], "Takes the place of ~/.config."),
    note("XDG_CACHE_HOME", &["symfs"], "Takes the place of ~/.cache."),
    note(
        "DEBUGINFOD_URLS",
        &["debuginfod"],
        "The servers that --debuginfod asks. Without that flag, none is asked.",
    ),
    note(
        "DEBUGINFOD_CACHE_PATH, DEBUGINFOD_TIMEOUT, DEBUGINFOD_MAXTIME, DEBUGINFOD_MAXSIZE, \
         DEBUGINFOD_HEADERS_FILE",
        &["debuginfod"],
        "As in debuginfod-client-config(7).",
    ),
    note(
        "NODE_OPTIONS, JAVA_TOOL_OPTIONS, _JAVA_OPTIONS, PYTHONPERFSUPPORT, DOTNET_PerfMapEnabled, \
         ERL_OTPnn_FLAGS",
        &["jit"],
        "--jit sets or extends these for the command.",
    ),
    note("TMPDIR", &["symfs"], "Where archives and compressed core files are unpacked."),
    note("NO_COLOR", &[], "Turns colours off."),
];

const EXIT_STATUS: &[Note] = &[
    note("0", &[], "There is a result, even if it is partial or empty."),
    note("1", &[], "There is no result. A message says why."),
    note("2", &[], "The command line is wrong."),
    note("3", &["fail-above"], "diff found the growth that --fail-above forbids."),
    note(
        "any other",
        &["no-buildid-cache"],
        "record ends with its command's status, or with 128 plus the signal that killed it.",
    ),
];
