//! Builds the first release, and its users' sources against this tree.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use xunwind_tests::product::{cargo, workspace};

const RELEASE: &str = "352701e";
/// Its `record` wrote one zstd stream, and no checksums.
const FIRST_RECORDER: &str = "7ad8556";

pub struct Builds {
    /// The release's tree.
    pub release: PathBuf,
    /// Its program, without built-in plugins.
    pub released_host: PathBuf,
    /// The folder of its example plugin, built against its own interface.
    pub released_plugin: PathBuf,
    /// The same against this tree's interface.
    pub rebuilt_plugin: PathBuf,
    /// The folder of that plugin and of the library's examples, built with `panic = "abort"`.
    pub aborting: PathBuf,
}

impl Builds {
    /// `None`, and the calling test is said to be skipped, if git does not have the release.
    pub fn get() -> Option<&'static Self> {
        static BUILDS: LazyLock<Option<Builds>> = LazyLock::new(Builds::new);
        if BUILDS.is_none() {
            xunwind_tests::skip(&format!("commit {RELEASE} is not in this checkout's history"));
        }
        BUILDS.as_ref()
    }

    fn new() -> Option<Self> {
        let (root, _lock) = locked_root();
        let release = unpack(RELEASE, root.join("release"))?;

        let example = release.join("examples/m68k-plugin");
        fs::copy(release.join("Cargo.lock"), example.join("Cargo.lock")).unwrap();
        let (rebuilt, aborting) = (root.join("rebuilt"), root.join("aborting"));
        let plugin = format!(
            "[lib]\nname = 'xunwind_arch_m68k'\npath = {:?}\ncrate-type = ['cdylib']\n\
             [dependencies]\nxunwind-plugin-api = {{ version = '1', path = {:?} }}\n",
            example.join("src/lib.rs"),
            workspace().join("plugin-api"),
        );
        write_package(&rebuilt, &plugin);
        write_package(&aborting, &(plugin + &library_programs(&release)));

        let host = ["--locked", "-p", "xunwind", "--no-default-features"];
        Some(Self {
            released_host: build(&release, &host).join("xunwind"),
            released_plugin: build(&example, &[]),
            rebuilt_plugin: build(&rebuilt, &[]),
            aborting: build(&aborting, &["--config", "profile.dev.panic='abort'"]),
            release,
        })
    }
}

/// The first program that could record. `None` as for [`Builds::get`].
pub fn first_recorder() -> Option<PathBuf> {
    let (root, _lock) = locked_root();
    let Some(tree) = unpack(FIRST_RECORDER, root.join("first-recorder")) else {
        xunwind_tests::skip(&format!("commit {FIRST_RECORDER} is not in this checkout's history"));
        return None;
    };
    let features = "--features=built-ins,cli,recorder";
    let host = ["--locked", "-p", "xunwind", "--no-default-features", features];
    Some(build(&tree, &host).join("xunwind"))
}

/// The folder of all builds. Some test runners give each test a process of its own, hence the lock.
fn locked_root() -> (PathBuf, File) {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("compatibility");
    fs::create_dir_all(&root).unwrap();
    let lock = File::create(root.join("lock")).unwrap();
    lock.lock().unwrap();
    (root, lock)
}

/// Puts a commit's tree in a folder. `None` if git does not have it.
fn unpack(commit: &str, folder: PathBuf) -> Option<PathBuf> {
    let mut git = Command::new("git");
    let archive = git.args(["archive", commit]).current_dir(workspace()).output().ok()?;
    if !archive.status.success() {
        return None;
    }
    // The files keep the commit's time, so that cargo does not build them again.
    tar::Archive::new(&archive.stdout[..]).unpack(&folder).unwrap();
    Some(folder)
}

/// The rest of a manifest, from inside its dependencies, for the programs that use the library.
fn library_programs(release: &Path) -> String {
    let programs = [
        release.join("host/examples/hottest.rs"),
        release.join("host/examples/one_sample.rs"),
        workspace().join("tests/tests/compatibility/sources/panic_hook.rs"),
    ];
    let tables = programs
        .map(|path| format!("[[bin]]\nname = {:?}\npath = {path:?}\n", path.file_stem().unwrap()));
    let host = workspace().join("host");
    format!(
        "xunwind = {{ path = {host:?}, default-features = false, features = ['s390'] }}\n{}",
        tables.concat()
    )
}

fn write_package(folder: &Path, tables: &str) {
    let package = "[package]\nname = 'user'\nversion = '0.1.0'\nedition = '2024'\n[workspace]\n";
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("Cargo.toml"), format!("{package}{tables}")).unwrap();
    // With the workspace's versions, everything has been downloaded already.
    fs::copy(workspace().join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
}

/// Builds the package in a folder, and gives the folder of its products.
fn build(folder: &Path, arguments: &[&str]) -> PathBuf {
    let mut cargo = cargo();
    cargo.args(["build", "--config", "profile.dev.debug=false", "--target-dir", "target"]);
    let built = cargo.args(arguments).current_dir(folder).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    folder.join("target/debug")
}
