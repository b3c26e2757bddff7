//! Builds each release, and its users' sources against this tree.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use xunwind_tests::product::{cargo, workspace};

pub struct Release {
    pub commit: &'static str,
    /// The version of its plugin interface, as `xunwind plugins show` prints it.
    pub interface: &'static str,
    /// The features with which its program is built.
    features: &'static str,
    /// The programs in its `host/examples`.
    pub examples: &'static [&'static str],
}

const FIRST_RELEASE: Release = Release {
    commit: "352701e",
    interface: "1.0",
    features: "",
    examples: &["hottest", "one_sample"],
};

/// The first that could read core files and record. Its `record` wrote one zstd stream, and no checksums.
pub const SECOND_RELEASE: Release = Release {
    commit: "7ad8556",
    interface: "1.1",
    features: "built-ins,cli,recorder",
    examples: &["hottest", "one_sample", "name_later"],
};

const RELEASES: [Release; 2] = [FIRST_RELEASE, SECOND_RELEASE];

pub struct Builds {
    pub release: &'static Release,
    /// The release's sources.
    pub tree: PathBuf,
    /// Its program.
    pub released_host: PathBuf,
    /// The folder of its example plugin, built against its own interface.
    pub released_plugin: PathBuf,
    /// The same against this tree's interface.
    pub rebuilt_plugin: PathBuf,
    /// The folder of that plugin and of the library's examples, built with `panic = "abort"`.
    pub aborting: PathBuf,
}

impl Builds {
    /// Those of every release that git has. For any other, the calling test is said to be skipped.
    pub fn all() -> Vec<&'static Self> {
        RELEASES.iter().filter_map(Self::of).collect()
    }

    /// `None`, and the calling test is said to be skipped, if git does not have the release.
    pub fn of(release: &Release) -> Option<&'static Self> {
        static BUILDS: LazyLock<Vec<Builds>> =
            LazyLock::new(|| RELEASES.iter().filter_map(Builds::new).collect());
        let commit = release.commit;
        let builds = BUILDS.iter().find(|builds| builds.release.commit == commit);
        if builds.is_none() {
            xunwind_tests::skip(&format!("commit {commit} is not in this checkout's history"));
        }
        builds
    }

    fn new(release: &'static Release) -> Option<Self> {
        let (root, _lock) = locked_folder(release);
        let tree = unpack(release.commit, root.join("release"))?;

        let example = tree.join("examples/m68k-plugin");
        fs::copy(tree.join("Cargo.lock"), example.join("Cargo.lock")).unwrap();
        let (rebuilt, aborting) = (root.join("rebuilt"), root.join("aborting"));
        let plugin = format!(
            "[lib]\nname = 'xunwind_arch_m68k'\npath = {:?}\ncrate-type = ['cdylib']\n\
             [dependencies]\nxunwind-plugin-api = {{ version = '1', path = {:?} }}\n",
            example.join("src/lib.rs"),
            workspace().join("plugin-api"),
        );
        write_package(&rebuilt, &plugin);
        write_package(&aborting, &(plugin + &library_programs(release, &tree)));

        let features = format!("--features={}", release.features);
        let host = ["--locked", "-p", "xunwind", "--no-default-features", &features];
        Some(Self {
            release,
            released_host: build(&tree, &host).join("xunwind"),
            released_plugin: build(&example, &[]),
            rebuilt_plugin: build(&rebuilt, &[]),
            aborting: build(&aborting, &["--config", "profile.dev.panic='abort'"]),
            tree,
        })
    }
}

/// The folder of a release's builds. Some test runners give each test a process of its own, hence the lock.
fn locked_folder(release: &Release) -> (PathBuf, File) {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("compatibility").join(release.commit);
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
fn library_programs(release: &Release, tree: &Path) -> String {
    let mut programs = vec![workspace().join("tests/tests/compatibility/sources/panic_hook.rs")];
    for example in release.examples {
        programs.push(tree.join(format!("host/examples/{example}.rs")));
    }
    let table = |path: &PathBuf| {
        format!("[[bin]]\nname = {:?}\npath = {path:?}\n", path.file_stem().unwrap())
    };
    let tables: Vec<_> = programs.iter().map(table).collect();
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
