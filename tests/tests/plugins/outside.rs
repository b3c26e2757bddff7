//! Builds plugins apart from the workspace: the example, and its variants.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use xunwind_tests::product::workspace;

/// A replacement in a file of the interface: the file, the old text and the new.
type Edit = (&'static str, &'static str, &'static str);

/// Everything that a minor version may add: a hook, a fact, an operation and a question to the host.
const ADDITIONS: &[Edit] = &[
    (
        "boundary.rs",
        "Guarded<ROption<Disassembly>>,\n",
        "Guarded<ROption<Disassembly>>,\n pub added: extern \"C\" fn() -> u32,\n",
    ),
    (
        "boundary.rs",
        "decode: decode::<A>,",
        "decode: decode::<A>, added: { extern \"C\" fn added() -> u32 { 7 } added },",
    ),
    ("facts.rs", "}\n\n/// A vendor's CFI opcode", "///\nadded: u64 = 7,\n}\n///"),
    ("instruction.rs", "}\n\n/// A decoded instruction.", "Added { value: u64 },\n}\n///"),
    ("image.rs", "}\n\n/// A binary, as hooks", "fn added(&self) -> u32 { 7 }\n}\n///"),
];

const CHANGED_LAYOUT: &[Edit] =
    &[("sheet.rs", "pub struct Sheet {", "pub struct Sheet {\n///\npub added: u64,")];

/// The variants of the interface: a name, a version and the edits that make it.
const INTERFACES: [(&str, &str, &[Edit]); 3] = [
    ("newer", "1.999.0", ADDITIONS),
    ("changed", "1.998.0", CHANGED_LAYOUT),
    ("major", "2.0.0", &[]),
];

/// A file that was built, such as `libnewer.so`.
pub fn product(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("outside");
        fs::create_dir_all(&root).unwrap();
        // Some test runners give each test a process of its own.
        let lock = File::create(root.join("lock")).unwrap();
        lock.lock().unwrap();
        write_example(&root.join("example"));
        write_variants(&root.join("variants"));
        build(&root, "example");
        build(&root, "variants");
        root.join("target/debug")
    });
    FOLDER.join(name)
}

fn write_example(folder: &Path) {
    let interface = workspace().join("plugin-api");
    let manifest = read("examples/m68k-plugin/Cargo.toml");
    let manifest = replaced(&manifest, "../../plugin-api", interface.to_str().unwrap());
    write(&folder.join("Cargo.toml"), &manifest);
    write_sources(folder, &read("examples/m68k-plugin/src/lib.rs"));
}

fn write_sources(folder: &Path, root_module: &str) {
    write(&folder.join("src/lib.rs"), root_module);
    for module in ["src/analysis.rs", "src/decode.rs", "src/epilogue.rs", "src/signal.rs"] {
        write(&folder.join(module), &read(&format!("examples/m68k-plugin/{module}")));
    }
}

fn write_variants(folder: &Path) {
    let example = read("examples/m68k-plugin/src/lib.rs");
    let plugin = |name: &str, interface: &Path, source: &str| {
        let tables = format!(
            "[lib]\ncrate-type = ['cdylib']\n[dependencies]\nxunwind-plugin-api.path = {interface:?}"
        );
        write(&folder.join(name).join("Cargo.toml"), &manifest(name, "0.1.0", &tables));
        write_sources(&folder.join(name), source);
    };
    for (name, version, edits) in INTERFACES {
        let interface = folder.with_file_name(format!("{name}-interface"));
        write_interface(&interface, version, edits);
        // A newer plugin may ask what an older host cannot answer, and then gets the default.
        let start = "query: &RuleQuery) -> Vec<Rule> {";
        let asks = if name == "newer" { "assert_eq!(image.added(), 7);" } else { "" };
        plugin(name, &interface, &replaced(&example, start, &format!("{start} {asks}")));
    }
    let sound = replaced(&example, "export_plugin!(\"m68k\", M68k);", "");
    let faulty = sound + "mod faulty;";
    plugin("faulty", &workspace().join("plugin-api"), &faulty);
    write(&folder.join("faulty/src/faulty.rs"), include_str!("sources/faulty.rs"));

    let host = read("Cargo.toml");
    let needed = |line: &&str| {
        ["anyhow", "libloading", "log ", "memmap2"].iter().any(|name| line.starts_with(name))
    };
    let main = workspace().join("tests/tests/plugins/sources/newer_host.rs");
    let tables = format!(
        "[[bin]]\nname = 'newer-host'\npath = {main:?}\n\
         [dependencies]\n{}\n{}\n{}\nxunwind-plugin-api.path = '../../newer-interface'",
        host.lines().filter(needed).collect::<Vec<_>>().join("\n"),
        requirement("abi_stable"),
        requirement("object").replace(", \"compression\"", ""),
    );
    write(&folder.join("newer-host/Cargo.toml"), &manifest("newer-host", "0.1.0", &tables));

    let members = "['newer', 'changed', 'major', 'faulty', 'newer-host']";
    write(&folder.join("Cargo.toml"), &format!("[workspace]\nresolver = '3'\nmembers = {members}"));
}

fn write_interface(folder: &Path, version: &str, edits: &[Edit]) {
    let (abi_stable, inventory) = (requirement("abi_stable"), requirement("inventory"));
    let tables = format!("[dependencies]\n{abi_stable}\n{inventory}\n[workspace]");
    write(&folder.join("Cargo.toml"), &manifest("xunwind-plugin-api", version, &tables));
    for file in fs::read_dir(workspace().join("plugin-api/src")).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        let own = edits.iter().filter(|(file, ..)| *file == name);
        let original = read(&format!("plugin-api/src/{name}"));
        let edited = own.fold(original, |text, (_, old, new)| replaced(&text, old, new));
        write(&folder.join("src").join(name), &edited);
    }
}

fn build(root: &Path, name: &str) {
    // With the workspace's versions, everything has been downloaded already.
    fs::copy(workspace().join("Cargo.lock"), root.join(name).join("Cargo.lock")).unwrap();
    let built = xunwind_tests::product::cargo()
        .current_dir(root.join(name))
        .args(["build", "--offline", "--config", "profile.dev.debug=false", "--target-dir"])
        .arg(root.join("target"))
        .output()
        .unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
}

fn manifest(name: &str, version: &str, tables: &str) -> String {
    format!("[package]\nname = '{name}'\nversion = '{version}'\nedition = '2024'\n{tables}\n")
}

/// The workspace's line for a dependency.
fn requirement(name: &str) -> String {
    read("Cargo.toml").lines().find(|line| line.starts_with(name)).unwrap().to_owned()
}

fn replaced(text: &str, old: &str, new: &str) -> String {
    assert_eq!(text.matches(old).count(), 1, "{old:?} should stand once in the source");
    text.replace(old, new)
}

fn read(path: &str) -> String {
    fs::read_to_string(workspace().join(path)).unwrap()
}

/// An unchanged file is left alone, so that cargo does not build it again.
fn write(path: &Path, text: &str) {
    if fs::read_to_string(path).ok().as_deref() != Some(text) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}
