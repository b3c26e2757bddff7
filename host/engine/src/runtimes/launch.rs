//! What can be seen of a command before it starts. A setting that helps one release of a runtime
//! may harm another, and all that the command starts inherits it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Default)]
pub struct Launch {
    /// The program, then its arguments.
    pub arguments: Vec<OsString>,
    pub environment: BTreeMap<OsString, OsString>,
    /// Its working folder.
    pub folder: PathBuf,
}

impl Launch {
    pub fn of(command: &Command) -> Self {
        let arguments = [command.get_program()].into_iter().chain(command.get_args());
        let mut environment: BTreeMap<_, _> = std::env::vars_os().collect();
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => environment.insert(name.into(), value.into()),
                None => environment.remove(name),
            };
        }
        Self {
            arguments: arguments.map(OsString::from).collect(),
            environment,
            folder: command.get_current_dir().unwrap_or(".".as_ref()).into(),
        }
    }

    pub fn variable(&self, name: &str) -> Option<OsString> {
        self.environment.get(OsStr::new(name)).cloned()
    }

    /// The file that is executed first.
    pub fn program(&self) -> Option<PathBuf> {
        self.resolve(self.arguments.first()?.as_ref())
    }

    /// The file that a shell would execute for this word, without links.
    pub fn resolve(&self, word: &Path) -> Option<PathBuf> {
        if word.as_os_str().as_encoded_bytes().contains(&b'/') {
            return self.folder.join(word).canonicalize().ok();
        }
        let search_path = self.variable("PATH").unwrap_or("/bin:/usr/bin".into());
        let mut candidates =
            std::env::split_paths(&search_path).map(|folder| self.folder.join(folder).join(word));
        candidates.find(|path| path.is_file())?.canonicalize().ok()
    }

    /// The words of the arguments and of the variables' values, any of which may be shell code.
    pub fn words(&self) -> Vec<String> {
        let is_separator = |letter: char| letter.is_whitespace() || "\"';&|()=:".contains(letter);
        let mut words = Vec::new();
        for text in self.arguments.iter().chain(self.environment.values()) {
            let text = text.to_string_lossy();
            let parts = text.split(is_separator).filter(|word| !word.is_empty());
            words.extend(parts.map(String::from));
        }
        words
    }

    /// The files and folders that the arguments and the variables name.
    pub fn named_paths(&self) -> Vec<PathBuf> {
        let whole = self.arguments.iter().chain(self.environment.values()).map(PathBuf::from);
        let words = whole.chain(self.words().into_iter().map(PathBuf::from));
        let mut paths: Vec<_> = words.filter_map(|word| self.resolve(&word)).collect();
        paths.sort();
        paths.dedup();
        paths
    }
}
