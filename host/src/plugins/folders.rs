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
    let user = absolute("XDG_CONFIG_HOME").or_else(|| Some(absolute("HOME")?.join(".config")));
    let library = executable_folder().map(|mut folder| {
        for component in Path::new(LIBRARY_FOLDER) {
            if component == ".." {
                folder.pop();
            } else {
                folder.push(component);
            }
        }
        folder
    });
    let user = user.map(|folder| folder.join("xunwind"));
    user.into_iter().chain(["/etc/xunwind".into()]).chain(library).collect()
}

/// The folders of the libraries that were built with this executable, freshest first.
pub fn of_executable() -> Vec<PathBuf> {
    let Some(folder) = executable_folder() else { return Vec::new() };
    // Cargo always writes a library to `deps`, but copies it up only when it was asked for by name.
    let profile = folder.parent().filter(|_| folder.ends_with("examples")).unwrap_or(&folder);
    let deps = Some(profile.join("deps")).filter(|deps| deps.is_dir());
    deps.into_iter().chain([folder]).collect()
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
    let main = Some(folder.join("registry.toml")).filter(|file| file.exists());
    Ok(main.into_iter().chain(files).collect())
}

/// Editors and package managers leave hidden files and backups beside the real ones.
fn is_drop_in(file: &Path) -> bool {
    let hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !hidden && file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

fn executable_folder() -> Option<PathBuf> {
    Some(env::current_exe().ok()?.parent()?.to_owned())
}
