//! Where plugins are found, which one wins, and how mistakes are reported.

use crate::{Configuration, assert_holds, assert_refuses, plugins};
use std::fs;
use std::path::Path;
use xunwind_tests::product::{binary, plugin_library};
use xunwind_tests::{Run, xunwind};

const EXAMPLE: [&str; 5] =
    ["script", "-i", "examples/s390x/perf.data", "--symfs", "examples/s390x/sysroot"];

/// The first line of `plugins show`, which says where the plugin came from.
fn origin(show: Run) -> String {
    show.succeeds().stdout.lines().next().unwrap().to_owned()
}

/// The cells of the rows of `plugins list` for one name.
fn rows(configuration: &Configuration, name: &str) -> Vec<Vec<String>> {
    let cells = |row: &str| -> Vec<String> {
        row.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).map(Into::into).collect()
    };
    let listing = configuration.plugins("list").succeeds().stdout;
    listing.lines().map(cells).filter(|row| row[0] == name).collect()
}

#[test]
fn a_checkout_loads_fresh_libraries_and_a_bare_binary_its_built_ins() {
    assert_holds(&origin(plugins("show s390")), &["/deps/libxunwind_arch_s390.so"]);
    let alone = Configuration::new();
    assert_holds(&origin(alone.plugins("show s390")), &["s390: built in"]);
    assert_eq!(alone.apply(xunwind(EXAMPLE)).succeeds().stdout, xunwind(EXAMPLE).succeeds().stdout);
}

#[test]
fn machines_are_known_by_every_spelling() {
    for (spelling, family) in [
        ("i686", "x86"),
        ("X86_64", "x86"),
        ("armv7l", "arm"),
        ("armv5tejl", "arm"),
        ("ARM64", "arm64"),
        ("aarch64_be", "arm64"),
        ("sun4u", "sparc"),
        ("ppc64le", "powerpc"),
    ] {
        assert!(origin(plugins("show").arg(spelling)).starts_with(&format!("{family}: ")));
    }
    assert_refuses(plugins("show vax"), &["\"vax\"", "plugins list"]);
}

#[test]
fn show_gives_masks_columns_and_a_line_to_record_with() {
    let shown = plugins("show x86").succeeds().stdout;
    assert_holds(&shown, &["0xff0fff", "0xf001c2", "--user-regs='bx,bp,sp,ip,r12,r13,r14,r15'"]);
    let has_row = |row: &str| shown.lines().any(|line| line.split_whitespace().eq(row.split(' ')));
    assert!(has_row("8 ip 16 full,minimal program counter") && has_row("1 bx 3 full,minimal"));
}

#[test]
fn the_last_drop_in_wins_and_the_list_shows_the_order() {
    let (user, library) = (Configuration::new(), plugin_library("s390"));
    let main = user.register("registry.toml", "s390", &library, "");
    let last = user.register("registry.d/20-b.toml", "s390", &library, "");
    let first = user.register("registry.d/10-a.toml", "s390", &library, "");
    user.write("registry.d/30-c.toml.dpkg-old", "not a registry");
    user.write("registry.d/.#20-b.toml", "not a registry");

    let seen: Vec<_> = rows(&user, "s390")
        .iter()
        .map(|row| format!("{} {}", row[1], row.last().unwrap()))
        .collect();
    let expected = [
        format!("active {}:2", last.display()),
        format!("overridden by s390 {}:2", first.display()),
        format!("overridden by s390 {}:2", main.display()),
        "overridden by s390 built in".to_owned(),
    ];
    assert_eq!(seen, expected);
}

#[test]
fn an_entry_can_take_one_machine_of_a_family() {
    let user = Configuration::new();
    user.register("registry.toml", "old", &plugin_library("x86"), "machines = [{ e_machine = 3 }]");
    assert_eq!(rows(&user, "x86")[0][1], "active for 62");
    assert_holds(&origin(user.plugins("show i386")), &["libxunwind_arch_x86.so"]);
    assert_holds(&origin(user.plugins("show x86_64")), &["built in"]);
}

#[test]
fn the_library_folder_follows_the_executable_and_yields_to_the_user() {
    let prefix = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (executable, folder) =
        (prefix.path().join("bin/xunwind"), prefix.path().join("lib/xunwind"));
    fs::create_dir_all(folder.join("registry.d")).unwrap();
    fs::create_dir(prefix.path().join("bin")).unwrap();
    fs::hard_link(binary(), &executable).unwrap();
    fs::copy(plugin_library("s390"), folder.join("packaged.so")).unwrap();
    let drop_in = "version = 1\n[[plugin]]\nname = 's390'\nlibrary = 'packaged.so'";
    fs::write(folder.join("registry.d/s390.toml"), drop_in).unwrap();

    let user = Configuration::new();
    let show = || {
        let mut run = plugins("show s390");
        run.command = std::process::Command::new(&executable);
        run.command.env_clear();
        origin(user.apply(run.arg("plugins").arg("show").arg("s390")))
    };
    assert_holds(&show(), &["/lib/xunwind/packaged.so"]);
    user.register("registry.toml", "s390", &plugin_library("s390"), "");
    assert_holds(&show(), &["libxunwind_arch_s390.so"]);
}

#[test]
fn a_disabled_entry_turns_off_the_built_in_until_a_stronger_one_comes() {
    let user = Configuration::new();
    user.write("registry.d/a.toml", "version = 1\n\n[[plugin]]\nname = 'S390'\nenabled = false");
    assert_refuses(user.plugins("show s390x"), &["s390x", "disabled at", "a.toml:3"]);
    assert!(rows(&user, "s390").iter().map(|row| &row[1]).eq(["disabled"; 2]));
    user.register("registry.d/b.toml", "s390", &plugin_library("s390"), "");
    assert_holds(&origin(user.plugins("show s390x")), &["libxunwind_arch_s390.so"]);
}

#[test]
fn a_named_registry_is_the_only_source_and_a_missing_plugin_is_named() {
    let user = Configuration::new();
    user.register("registry.toml", "s390", &plugin_library("s390"), "");
    let only = user.register("only.toml", "x86", Path::new("libxunwind_arch_x86.so"), "");
    let with_only = |run| user.apply(run).option("--registry", &only);
    with_only(plugins("show x86")).succeeds();

    let cure = ["s390x (e_machine 22)", "only.toml", "xunwind-arch-s390"];
    assert_refuses(with_only(plugins("show s390")), &cure);
    let outcome = with_only(xunwind(EXAMPLE)).run();
    assert_holds(&outcome.stderr, &cure);
    let samples = outcome.samples();
    assert!(
        !samples.is_empty()
            && samples
                .iter()
                .all(|sample| sample.addresses().iter().all(|&a| a == sample.frames[0].address))
    );
}

#[test]
fn only_the_needed_library_is_opened() {
    let user = Configuration::new();
    user.register("registry.toml", "x86", Path::new("absent.so"), "");
    assert!(!user.apply(xunwind(EXAMPLE)).succeeds().stderr.contains("absent.so"));
    assert_eq!(rows(&user, "x86")[0][1], "broken");
}

#[test]
fn the_working_directory_is_never_searched() {
    let stray = Configuration::new();
    let folder = stray.write("registry.toml", "not a registry").with_file_name("");
    stray.write("registry.d/s390.toml", "not a registry");
    stray.write(".config/xunwind/registry.toml", "not a registry");
    fs::copy(plugin_library("s390"), folder.join("stray.so")).unwrap();

    let user = Configuration::new();
    let show = || user.plugins("show s390").in_folder(&folder);
    assert_holds(&origin(show()), &["built in"]);
    let unset = show().env("XDG_CONFIG_HOME", "..").env("HOME", "").env("XUNWIND_REGISTRY", "");
    assert_holds(&origin(unset), &["built in"]);
    user.register("registry.toml", "s390", Path::new("stray.so"), "");
    assert_refuses(show().env("LD_LIBRARY_PATH", "."), &["no such file", "stray.so"]);
}

#[test]
fn mistakes_are_reported_with_file_and_line() {
    let user = Configuration::new();
    let entry = |keys: &str| format!("version = 1\n\n[[plugin]]\nname = 'new'\n{keys}");
    for (text, line, cause) in [
        ("[[plugin]]".into(), 1, "`version = 1`"),
        ("\nversion = 2\nunheard_of = true".into(), 2, "version 2"),
        ("version = 1\n[[plugins]]".into(), 2, "`plugins`"),
        (entry("libary = 'a.so'"), 5, "`libary`"),
        (entry("library = a.so"), 5, "quoted"),
        (entry(""), 3, "needs a `library`"),
        (entry("library = 'a.so'"), 3, "needs `machines`"),
        (entry("library = 'a.so'\nmachines = [4]"), 6, "e_machine = 4"),
        (entry("library = 'a.so'\nmachines = [{ e_machine = 70000 }]"), 6, "70000"),
        ("version = 1\n[[plugin]]\nname = 'a b'\nenabled = false".into(), 2, "letters"),
    ] {
        let file = user.write("registry.d/mine.toml", text);
        assert_refuses(user.plugins("list"), &[&format!("{}:{line}: ", file.display()), cause]);
    }
    user.write("registry.d/mine.toml", b"\xff\xfev\0e\0");
    assert_refuses(user.plugins("list"), &["mine.toml", "UTF-8"]);
    assert_refuses(plugins("list --registry /dev/zero"), &["/dev/zero", "1 MiB"]);
    assert_refuses(xunwind(EXAMPLE).option("--registry", "absent.toml"), &["absent.toml"]);
}

#[test]
fn a_registry_saved_on_windows_reads_the_same() {
    let user = Configuration::new();
    let library = plugin_library("s390");
    let text =
        format!("\u{feff}version = 1\r\n[[plugin]]\r\nname = ' S390'\r\nlibrary = {library:?}\r\n");
    user.write("registry.d/S390.TOML", text);
    assert_holds(&origin(user.plugins("show s390")), &["libxunwind_arch_s390.so"]);
}

#[test]
fn a_file_that_has_no_effect_is_no_error_but_a_misspelt_name_is_pointed_out() {
    let user = Configuration::new();
    user.write("registry.d/a.toml", "# version = 1\n");
    user.write("registry.d/b.toml", "version = 1\n[[plugin]]\nname = 'riscv64'\nenabled = false");
    assert_holds(&user.plugins("list").succeeds().stderr, &["b.toml:2 disables nothing"]);
}
