//! Names for addresses that were found elsewhere.

use super::error::{Error, ErrorKind, invalid_data};
use super::options::Options;
use super::stack::Location;
use crate::description::Description;
use crate::engine::Engine;
use crate::images::{Binary, Missing};
use crate::processes::{Module, ModuleKind, Processes};
use anyhow::anyhow;
use parking_lot::Mutex;
use std::path::Path;
use std::sync::Arc;
use xunwind_model::address::FileOffset;
use xunwind_model::build_id::BuildId;

/// Gives functions, inlined calls and lines for the binaries of any architecture. It keeps what it
/// has read, and threads can share it.
pub struct Symbolizer {
    engine: Engine,
    processes: Mutex<Processes>,
}

/// A binary that a [`Symbolizer`] has found.
#[derive(Clone)]
pub struct Symbols<'a> {
    engine: &'a Engine,
    module: Arc<Module>,
    binary: &'a Binary,
}

impl Symbolizer {
    /// Binaries and debug files will be found as `options` say.
    pub fn new(options: &Options) -> Result<Self, Error> {
        let warning = options.check_paths()?;
        let mut processes = Processes::default();
        let engine = Engine::new(
            Description::default(),
            &mut processes,
            options.plugins()?,
            &options.settings,
        );
        let engine = engine.map_err(invalid_data)?;
        if let Some(warning) = warning {
            engine.warnings().add(warning);
        }
        Ok(Self { engine, processes: processes.into() })
    }

    /// The binary that had this path where it ran. Given a build id, only that build is taken,
    /// wherever it is found.
    ///
    /// `[vdso]` needs its build id. It is found in the running kernel, in a build-id cache, or
    /// among the [`Options::binaries`].
    pub fn open(
        &self,
        path: impl AsRef<Path>,
        build_id: Option<&[u8]>,
    ) -> Result<Symbols<'_>, Error> {
        let name = path.as_ref().as_os_str().as_encoded_bytes();
        let build_id = build_id.and_then(BuildId::new);
        let module = if name.starts_with(b"[vdso") {
            self.vdso(name, build_id)?
        } else {
            self.processes.lock().modules.intern(name, ModuleKind::File, build_id)
        };
        let binary = self.engine.images().binary(&module).map_err(|missing| {
            let kind = match missing {
                Missing::BuildIdDiffers { .. } | Missing::AnotherFile { .. } => {
                    ErrorKind::BuildIdDiffers
                }
                Missing::Unusable { .. } => ErrorKind::InvalidData,
                _ => ErrorKind::NotFound,
            };
            kind.of(anyhow!("no binary for {}: {missing}", module.name))
        })?;
        Ok(Symbols { engine: &self.engine, module, binary })
    }

    /// Nothing says whether the process had 32 or 64 bits, so both vdsos are looked for.
    fn vdso(&self, name: &[u8], build_id: Option<BuildId>) -> Result<Arc<Module>, Error> {
        if build_id.is_none() {
            let cause = anyhow!("the vdso is no file, so it can be found only by its build id");
            return Err(ErrorKind::InvalidInput.of(cause));
        }
        let [wide, narrow] = [true, false].map(|is_above_4_gib| {
            let kind = ModuleKind::Vdso { size: 0, program: None, is_above_4_gib };
            self.processes.lock().modules.intern(name, kind, build_id.clone())
        });
        Ok(if self.engine.images().binary(&wide).is_ok() { wide } else { narrow })
    }

    /// The warnings since the last call, such as a debug file that could not be read.
    pub fn take_warnings(&self) -> Vec<String> {
        self.engine.warnings().take()
    }
}

impl Symbols<'_> {
    /// What is at an offset in the file. For a caller, give one inside the call.
    pub fn at_file_offset(&self, offset: u64) -> Location {
        let (images, symbolizer) = (self.engine.images(), self.engine.symbolizer());
        Location::new(
            &self.module,
            images,
            symbolizer.resolve(images, &self.module, FileOffset(offset)),
        )
    }

    /// What is at an address as the binary states it, such as one from `nm` or `objdump`.
    pub fn at_address(&self, address: u64) -> Location {
        let (images, symbolizer) = (self.engine.images(), self.engine.symbolizer());
        Location::new(
            &self.module,
            images,
            symbolizer.resolve_in(&self.module, self.binary, address),
        )
    }
}
