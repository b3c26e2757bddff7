//! Installs xunwind outside the checkout in each supported way, and unwinds a foreign recording.
//!
//! These compile xunwind several times, so `cargo test` leaves them out:
//! `cargo test -p xunwind-xtask --test installs`.

mod c_library;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use tempfile::TempDir;

/// The tests share target folders, where each build replaces the last one's executable.
static BUILDING: Mutex<()> = Mutex::new(());

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn target_folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("installs")
}

#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat())
    );
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn build(command: &mut Command) -> String {
    let _turn = BUILDING.lock();
    // A plugin's files have one name whatever its source, so cargo would take another build's as fresh.
    for unit in fs::read_dir(target_folder().join("debug/.fingerprint")).into_iter().flatten() {
        let unit = unit.unwrap();
        if unit.file_name().to_string_lossy().starts_with("xunwind") {
            fs::remove_dir_all(unit.path()).unwrap();
        }
    }
    succeeds(command.current_dir(workspace()).env("CARGO_TARGET_DIR", target_folder()))
}

fn xtask(words: &str) -> Command {
    // With its folder linked to that of `cargo install`, the dependencies are compiled only once.
    fs::create_dir_all(target_folder()).unwrap();
    let _ = std::os::unix::fs::symlink(".", target_folder().join("thin"));
    let mut command = Command::new(env!("CARGO_BIN_EXE_xunwind-xtask"));
    command.args(words.split(' ')).args(["--profile", "dev"]);
    command
}

fn cargo(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.args(words.split(' '));
    command
}

fn xunwind(prefix: &Path, words: &str) -> Command {
    let mut command = Command::new(prefix.join("bin/xunwind"));
    command.args(words.split(' ')).env_clear().current_dir(workspace().join("examples/s390x"));
    command
}

/// The installation unwinds the s390x example with a plugin from `origin`.
#[track_caller]
fn assert_unwinds(prefix: &Path, origin: &str) {
    let stacks = succeeds(&mut xunwind(prefix, "fold --symfs sysroot"));
    assert!(stacks.contains("_start;main;rank_words;quicksort;quicksort"), "{stacks}");
    let shown = succeeds(&mut xunwind(prefix, "plugins show s390"));
    assert!(shown.starts_with(&format!("s390: {origin}")), "{shown}");
}

#[track_caller]
fn assert_asks_for(plugin: &str, command: &mut Command) {
    let message = String::from_utf8(command.output().unwrap().stderr).unwrap();
    let cure = format!("install the {plugin} plugin (xunwind-arch-{plugin})");
    assert!(message.contains(&cure), "{message}");
}

#[test]
fn a_packager_can_leave_the_large_features_out() {
    let prefix = TempDir::new().unwrap();
    build(xtask("install --plugins s390 --no-c-library --features=").env("PREFIX", prefix.path()));
    assert_unwinds(prefix.path(), prefix.path().join("lib/xunwind").to_str().unwrap());
    let commands = succeeds(&mut xunwind(prefix.path(), "man --list"));
    assert!(!commands.lines().any(|name| ["record", "view"].contains(&name)), "{commands}");
    assert!(!prefix.path().join("include").exists());
}

#[test]
fn the_installed_tree_works_when_moved() {
    let folder = TempDir::new().unwrap();
    let (stage, moved) = (folder.path().join("stage"), folder.path().join("moved here"));
    let mut install =
        xtask(&format!("install --plugins S390,arm64,{} --libdir lib64", c_library::OWN_PLUGIN));
    build(install.env("PREFIX", "/opt/tools").env("DESTDIR", &stage));
    fs::rename(stage.join("opt/tools"), &moved).unwrap();

    assert_unwinds(&moved, moved.join("lib64/xunwind").to_str().unwrap());
    assert_asks_for("csky", &mut xunwind(&moved, "plugins show csky"));
    c_library::assert_works(&moved.join("lib64"));
    let read = |path| fs::read_to_string(moved.join(path)).unwrap();
    assert!(read("share/man/man1/xunwind.1").contains(".TH"));
    assert!(read("share/man/man1/xunwind-record.1").contains(".TH"));
    assert!(read("share/bash-completion/completions/xunwind").contains("--symfs"));

    fs::remove_file(moved.join("lib64/xunwind/registry.d/s390.toml")).unwrap();
    assert_asks_for("s390", &mut xunwind(&moved, "fold --symfs sysroot"));
}

#[test]
fn the_debian_packages_work() {
    let folder = TempDir::new().unwrap();
    let debs = build(
        xtask("deb --plugins s390,arm64")
            .env("DPKG_DEB_COMPRESSOR_LEVEL", "0")
            .arg("-o")
            .arg(folder.path()),
    );
    assert_eq!(debs.lines().count(), 5);
    for deb in debs.lines() {
        succeeds(Command::new("dpkg-deb").args(["--extract", deb]).arg(folder.path()));
        let fields =
            succeeds(Command::new("dpkg-deb").args(["--field", deb, "Depends", "Provides"]));
        let name = Path::new(deb).file_name().unwrap().to_str().unwrap();
        let needed: &[&str] = match name.split_once('_').unwrap().0 {
            "libxunwind0" => &["libc6"],
            "libxunwind-dev" => &["libxunwind0 (= "],
            _ => &["libc6", "xunwind-plugin-api-1"],
        };
        assert!(needed.iter().all(|package| fields.contains(package)), "{fields}");
    }
    let arm64 = debs.lines().find(|deb| deb.contains("arch-arm64")).unwrap();
    let suggested = succeeds(Command::new("dpkg-deb").args(["--field", arm64, "Suggests"]));
    assert_eq!(suggested.trim(), "xunwind-arch-arm");
    succeeds(Command::new("lintian").args(["--allow-root", "--fail-on=error"]).args(debs.lines()));
    let prefix = folder.path().join("usr");
    let unit = fs::read_to_string(prefix.join("lib/systemd/system/xunwind.service")).unwrap();
    assert!(unit.contains("StateDirectoryMode=0700") && !folder.path().join("etc").exists());
    let copyright = fs::read_to_string(prefix.join("share/doc/xunwind/copyright")).unwrap();
    assert!(copyright.contains("  gimli v") && copyright.contains("Zstandard"), "{copyright}");
    assert_unwinds(&prefix, prefix.join("lib/xunwind").to_str().unwrap());
    assert_asks_for("riscv", &mut xunwind(&prefix, "plugins show riscv64"));
    let multiarch = succeeds(Command::new("dpkg-architecture").arg("-qDEB_HOST_MULTIARCH"));
    c_library::assert_python_reads_a_recording(&prefix.join("lib").join(multiarch.trim()));
}

#[test]
fn cargo_installs_a_binary_that_works_alone_from_git() {
    let (prefix, url) = (TempDir::new().unwrap(), format!("file://{}", workspace().display()));
    // Without a revision, cargo would reuse what it built from an earlier commit.
    let head = succeeds(Command::new("git").args(["rev-parse", "HEAD"]));
    let mut install = cargo("install xunwind --locked --debug");
    build(install.args(["--git", &url, "--rev", head.trim(), "--root"]).arg(prefix.path()));
    assert_unwinds(prefix.path(), "built in");
    let listing = succeeds(&mut xunwind(prefix.path(), "plugins list"));
    assert_eq!(listing.lines().filter(|row| row.contains("active")).count(), 12, "{listing}");
}

#[test]
fn cargo_installs_the_chosen_built_ins_from_the_packaged_crates() {
    let (folder, packaged) = (TempDir::new().unwrap(), target_folder().join("package"));
    let _ = fs::remove_dir_all(&packaged);
    let unpublished =
        ["bench", "c", "tests", "xtask"].map(|name| format!("--exclude=xunwind-{name}"));
    build(cargo("package --workspace --no-verify --allow-dirty").args(unpublished));

    let mut install = cargo("install --debug --no-default-features --features cli,s390");
    let files = fs::read_dir(packaged).unwrap().map(|file| file.unwrap().path());
    for archive in files.filter(|file| file.extension().is_some_and(|ending| ending == "crate")) {
        succeeds(Command::new("tar").arg("xf").arg(&archive).current_dir(&folder));
        let stem = archive.file_stem().unwrap().to_str().unwrap();
        let source = folder.path().join(stem);
        assert!(source.join("LICENSE-MIT").is_file() && source.join("LICENSE-APACHE").is_file());
        // The unpacked crates stand in for those that a registry would serve.
        match stem.rsplit_once('-').unwrap().0 {
            "xunwind" => install.arg("--path").arg(source),
            name => install.arg(format!("--config=patch.crates-io.{name}.path={source:?}")),
        };
    }
    build(install.arg("--root").arg(folder.path()));
    assert_unwinds(folder.path(), "built in");
    assert_asks_for("arm64", &mut xunwind(folder.path(), "plugins show aarch64"));
}
