//! Why a module has no binary.

use super::identity::Mismatch;
use super::sysroot::Sysroot;
use std::fmt;
use std::path::PathBuf;
use xunwind_model::build_id::BuildId;
use xunwind_model::text::printable_path;

#[derive(Clone, Debug)]
pub enum Missing {
    NotFound,
    NotInSysroot {
        tried: Vec<PathBuf>,
        /// A sysroot that was not given, but has a file at the recorded path.
        nearby: Option<Sysroot>,
    },
    BuildIdDiffers {
        path: PathBuf,
        found: Option<BuildId>,
    },
    /// No build id tells, but something else speaks against the file.
    AnotherFile {
        path: PathBuf,
        mismatch: Mismatch,
    },
    /// The module stands for libraries that were being loaded and unloaded.
    MappingLost,
    Unusable {
        path: PathBuf,
        cause: String,
    },
}

impl fmt::Display for Missing {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotFound => write!(out, "it was not found"),
            Self::NotInSysroot { tried, nearby } => {
                let tried: Vec<_> = tried.iter().map(|path| printable_path(path)).collect();
                write!(out, "it is not at {}", tried.join(" or "))?;
                if let Some(root) = nearby {
                    write!(out, "; `--symfs {root}` would find it")?;
                }
                Ok(())
            }
            Self::BuildIdDiffers { path, found } => {
                let found =
                    found.as_ref().map_or("no build id".into(), |id| format!("build id {id}"));
                write!(out, "{} is another build, with {found}", printable_path(path))
            }
            Self::AnotherFile { path, mismatch } => {
                write!(
                    out,
                    "{} seems not to be the file that ran: {mismatch}",
                    printable_path(path)
                )
            }
            Self::MappingLost => write!(
                out,
                "records were lost while libraries took turns at its addresses; record with a larger `-m`"
            ),
            Self::Unusable { path, cause } => write!(out, "{}: {cause}", printable_path(path)),
        }
    }
}
