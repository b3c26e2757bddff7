//! Where registries and libraries are looked for. The working directory is never among the places.

use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Absolute, or relative to the executable's folder so that an installed tree can be moved.
const LIBRARY_FOLDER: &str = match option_env!("XUNWIND_LIBRARY_DIR") {
    Some(folder) => folder,
    None => "../lib/xunwind",
};

/// The folders that hold registries, strongest first.
pub fn standard() -> Vec<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let config = absolute("XDG_CONFIG_HOME").or_else(|| Some(absolute("HOME")?.join(".config")));
    let mut folders = Vec::new();
    if let Some(config) = config {
        folders.push(config.join("xunwind"));
    }
    folders.push("/etc/xunwind".into());
    if let Some(library) = library_folder() {
        folders.push(library);
    }
    folders
}

/// [`LIBRARY_FOLDER`] as an absolute path. It has no `..`, since messages show it.
fn library_folder() -> Option<PathBuf> {
    let mut folder = executable_folder()?;
    for component in Path::new(LIBRARY_FOLDER) {
        if component == ".." {
            folder.pop();
        } else {
            folder.push(component);
        }
    }
    Some(folder)
}

/// The folders of the libraries that were built with this executable, freshest first.
pub fn of_executable() -> Vec<PathBuf> {
    let Some(folder) = executable_folder() else { return Vec::new() };
    // Cargo always writes a library to `deps`, but copies it up only when it was asked for by name.
    let profile = folder.parent().filter(|_| folder.ends_with("examples")).unwrap_or(&folder);
    let deps = profile.join("deps");
    if deps.is_dir() { vec![deps, folder] } else { vec![folder] }
}

/// The registries of a folder, weakest first: `registry.toml`, then `registry.d/*.toml` by name.
pub fn registries_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let drop_ins = folder.join("registry.d");
    let mut files = Vec::new();
    if drop_ins.is_dir() {
        files = fs::read_dir(&drop_ins)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .with_context(|| format!("cannot read {}", drop_ins.display()))?;
        files.retain(|file: &PathBuf| is_drop_in(file));
        files.sort();
    }
    let main = folder.join("registry.toml");
    if main.exists() {
        files.insert(0, main);
    }
    Ok(files)
}

/// Editors and package managers leave hidden files and backups beside the real ones.
fn is_drop_in(file: &Path) -> bool {
    let hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !hidden && file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

fn executable_folder() -> Option<PathBuf> {
    match env::current_exe() {
        Ok(executable) => executable.parent().map(Path::to_owned),
        Err(error) => {
            log::debug!("cannot look for plugins beside this program: {error}");
            None
        }
    }
}
