//! The files of an installation, by their paths from the prefix.

use crate::build::{Build, Plugin};
use crate::{output_of, workspace};
use anyhow::{Context, Result};
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::NamedTempFile;

/// Each shell, and where it looks for completions.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/xunwind"),
    ("fish", "share/fish/vendor_completions.d/xunwind.fish"),
    ("zsh", "share/zsh/site-functions/_xunwind"),
];

pub struct File {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    mode: u32,
    /// What it points to, if it is a symbolic link.
    pub link_target: Option<PathBuf>,
}

impl File {
    pub fn new(path: impl Into<PathBuf>, bytes: impl Into<Vec<u8>>) -> Self {
        Self { path: path.into(), bytes: bytes.into(), mode: 0o644, link_target: None }
    }

    pub fn link(path: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        Self { link_target: Some(target.into()), ..Self::new(path, []) }
    }

    pub fn copy(path: impl Into<PathBuf>, source: &Path) -> Result<Self> {
        let bytes =
            fs::read(source).with_context(|| format!("cannot read {}", source.display()))?;
        Ok(Self::new(path, bytes))
    }

    /// Replaces the file in one step, since a running xunwind may have the old one mapped.
    pub fn write_under(&self, root: &Path) -> Result<PathBuf> {
        let path = root.join(&self.path);
        let write = || -> Result<()> {
            let folder = path.parent().context("it has no folder")?;
            create_folder(folder)?;
            if let Some(target) = &self.link_target {
                let link =
                    tempfile::Builder::new().make_in(folder, |path| symlink(target, path))?;
                link.persist(&path)?;
                return Ok(());
            }
            let mut file = NamedTempFile::new_in(folder)?;
            file.write_all(&self.bytes)?;
            file.as_file().set_permissions(Permissions::from_mode(self.mode))?;
            file.persist(&path)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

/// Every user can enter the folders that this makes, whatever the umask.
fn create_folder(folder: &Path) -> Result<()> {
    if let Some(parent) = folder.parent()
        && !folder.exists()
    {
        create_folder(parent)?;
        fs::create_dir(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    Ok(())
}

pub fn host(build: &Build) -> Result<Vec<File>> {
    let executable = File::copy("bin/xunwind", &build.products.join("xunwind"))?;
    let mut files = vec![File { mode: 0o755, ..executable }];
    let ask =
        |arguments: &[&str]| output_of(Command::new(&build.native_executable).args(arguments));
    files.push(File::new("share/man/man1/xunwind.1", ask(&["man"])?));
    for command in ask(&["man", "--list"])?.lines() {
        let path = format!("share/man/man1/xunwind-{command}.1");
        files.push(File::new(path, ask(&["man", command])?));
    }
    for (shell, path) in COMPLETIONS {
        files.push(File::new(path, ask(&["completions", shell])?));
    }
    let mut documents =
        ["README.md", "CHANGELOG.md", "LICENSE-MIT", "LICENSE-APACHE"].map(PathBuf::from).to_vec();
    // The manual links to these examples.
    for folder in ["docs", "host/examples", "host/c/examples", "examples/tutorial"] {
        for page in fs::read_dir(workspace().join(folder))? {
            documents.push(Path::new(folder).join(page?.file_name()));
        }
    }
    documents.sort();
    for document in documents.iter().filter(|document| workspace().join(document).is_file()) {
        let path = Path::new("share/doc/xunwind").join(document);
        files.push(File::copy(path, &workspace().join(document))?);
    }
    Ok(files)
}

/// The library comes first, so that its drop-in never names a file that is not there yet.
pub fn plugin(build: &Build, plugin: &Plugin) -> Result<Vec<File>> {
    let Plugin { name, library, entry } = plugin;
    let keys = ["name", "library", "machines"].map(|key| format!("{key} = {}\n", entry[key]));
    let drop_in = format!("version = 1\n\n[[plugin]]\n{}", keys.concat());
    Ok(vec![
        File::copy(build.plugin_folder.join(library), &build.products.join(library))?,
        File::new(build.plugin_folder.join(format!("registry.d/{name}.toml")), drop_in),
    ])
}
