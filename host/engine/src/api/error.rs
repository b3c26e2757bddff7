//! Why a call has no result.

use crate::plugins::NotInstalled;
use std::{fmt, io};

/// Why there is no result. It displays as one line that names the file and the cause.
pub struct Error {
    kind: ErrorKind,
    cause: anyhow::Error,
}

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file or a folder does not exist.
    NotFound,
    /// The system refused to read a file, or failed to.
    Io,
    /// A file is not what it should be, or is damaged.
    InvalidData,
    /// An argument or an option makes no sense.
    InvalidInput,
    /// A binary is another build than the one that was asked for.
    BuildIdDiffers,
    /// No plugin serves the architecture.
    PluginMissing,
    /// A registry or a plugin's library cannot be used.
    PluginUnusable,
}

impl Error {
    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl ErrorKind {
    /// An error of this kind, unless its cause tells a more exact one.
    #[doc(hidden)]
    pub fn of(self, cause: anyhow::Error) -> Error {
        let io_errors = cause.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
        let system_error = io_errors.filter(|error| error.raw_os_error().is_some()).last();
        let kind = if cause.is::<NotInstalled>() {
            Self::PluginMissing
        } else if self == Self::PluginUnusable {
            self
        } else {
            match system_error.map(io::Error::kind) {
                Some(io::ErrorKind::NotFound) => Self::NotFound,
                Some(_) => Self::Io,
                None => self,
            }
        };
        Error { kind, cause }
    }
}

/// Most of what fails is the reading of an input.
pub fn invalid_data(cause: anyhow::Error) -> Error {
    ErrorKind::InvalidData.of(cause)
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#}", self.cause)
    }
}

/// The same line, since that is what a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl std::error::Error for Error {}
