//! Opens a plugin's library, and checks that it speaks this host's interface.
#![allow(unsafe_code)]

use abi_stable::StableAbi;
use abi_stable::abi_stability::abi_checking::{
    CheckingGlobals, check_layout_compatibility_with_globals,
};
use abi_stable::library::{AbiHeaderRef, LibHeader, RootModule};
use anyhow::{Context, Result, anyhow, bail, ensure};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use memmap2::Mmap;
use object::{Object, ObjectKind, ObjectSegment, ObjectSymbol};
use std::fs::{self, File};
use std::io::Read;
use std::mem::ManuallyDrop;
use std::path::Path;
use xunwind_plugin_api::boundary::{HooksRef, SYMBOL_PREFIX};

/// The header that a library exports. `name` chooses one if there are several.
pub fn open(path: &Path, name: Option<&str>) -> Result<&'static LibHeader> {
    let symbol = inspect(path, name)?;
    // Given a bare name, `dlopen` would search other folders.
    let path = std::path::absolute(path)?;
    // SAFETY: this runs the library's initialisers, as the user asked by naming it. It is never
    // unloaded, since its code and data are used until the process ends.
    let library = ManuallyDrop::new(unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }?);
    // SAFETY: the symbol is large enough for the magic string, which `upgrade` checks first.
    let header = *unsafe { library.get::<AbiHeaderRef>(symbol.as_bytes()) }?;
    header.upgrade().ok().context("it was not built with xunwind-plugin-api 1")
}

/// The hooks behind a header, if its version and layout are compatible with the host's.
pub fn hooks(header: &'static LibHeader) -> Result<HooksRef> {
    let (ours, theirs) = (HooksRef::VERSION_STRINGS, header.version_strings());
    let major = |version: abi_stable::sabi_types::VersionStrings| {
        version.parsed().ok().map(|number| number.major)
    };
    ensure!(
        major(ours) == major(theirs),
        "it is for plugin interface {theirs}, and this xunwind has {ours}"
    );
    let layout = header.layout().context("it does not describe its interface's layout")?;
    // The check lets only its second argument have appended fields, so an older plugin needs them
    // swapped. The host asks before it uses a field that a plugin may lack.
    let extends = |older, newer| {
        check_layout_compatibility_with_globals(older, newer, &CheckingGlobals::new()).is_ok()
    };
    ensure!(
        extends(HooksRef::LAYOUT, layout) || extends(layout, HooksRef::LAYOUT),
        "the layout of its plugin interface {theirs} does not match this xunwind's {ours}"
    );
    // SAFETY: the layout was checked just above.
    let hooks = unsafe { header.unchecked_layout() };
    hooks.map_err(|cause| anyhow!("it did not start: {}", cause.to_string().trim()))
}

/// Finds the plugin's symbol without running anything: `dlopen` crashes on a truncated file, and
/// would run the initialisers of a library that is no plugin.
fn inspect(path: &Path, name: Option<&str>) -> Result<String> {
    const TRUNCATED: &str = "it is truncated or damaged";
    ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
    // SAFETY: the file is only read, and `dlopen` is about to map it anyway.
    let bytes = unsafe { Mmap::map(&File::open(path)?) }?;
    ensure!(bytes.starts_with(b"\x7fELF"), "it is not an ELF library");
    let target = target_of(&bytes).context(TRUNCATED)?;
    ensure!(own_target().is_none_or(|own| own == target), "it was built for another machine");
    let file = object::File::parse(&*bytes).ok().context(TRUNCATED)?;
    ensure!(file.segments().all(|segment| segment.data().is_ok()), TRUNCATED);
    ensure!(file.kind() == ObjectKind::Dynamic, "it is not a shared library");

    let exported: Vec<_> = file
        .dynamic_symbols()
        .filter(|symbol| symbol.is_definition() && symbol.size() >= size_of::<LibHeader>() as u64)
        .filter_map(|symbol| symbol.name().ok()?.strip_prefix(SYMBOL_PREFIX))
        .collect();
    let named =
        name.and_then(|name| exported.iter().find(|symbol| symbol.eq_ignore_ascii_case(name)));
    match (named, exported.as_slice()) {
        (Some(name), _) | (None, [name]) => Ok(format!("{SYMBOL_PREFIX}{name}")),
        (None, []) => bail!("it is not an xunwind plugin (it exports no {SYMBOL_PREFIX} symbol)"),
        (None, _) => bail!("it holds several plugins ({}): register one", exported.join(", ")),
    }
}

/// The class, byte order and machine in an ELF header.
fn target_of(header: &[u8]) -> Option<[u8; 4]> {
    // EI_CLASS, EI_DATA, and the two bytes of e_machine.
    let header = header.get(..20)?;
    Some([header[4], header[5], header[18], header[19]])
}

fn own_target() -> Option<[u8; 4]> {
    let mut header = [0; 20];
    let program = std::env::current_exe().and_then(File::open);
    if let Err(error) = program.and_then(|mut file| file.read_exact(&mut header)) {
        log::debug!("cannot compare the plugin's machine with this program's: {error}");
        return None;
    }
    target_of(&header)
}
