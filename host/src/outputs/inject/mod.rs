//! A recording again, with plain call chains in place of user registers and stack dumps.

mod container;
mod counters;
mod samples;

use crate::pipeline::{Analysis, Summary};
use crate::sources::perf::event::field;
use anyhow::Result;
use container::Description;
use samples::Rewriter;
use std::io::{self, Seek, Write};

/// Writes what `perf record -o FILE` would.
pub fn write_file(analysis: &Analysis, out: &mut (impl Write + Seek + Send)) -> Result<Summary> {
    let description = Description::new(analysis.perf_metadata()?);
    out.write_all(&description.file_start(0))?;
    let data_start = out.stream_position()?;
    let summary = write_records(analysis, out)?;
    let data_end = out.stream_position()?;
    out.write_all(&description.file_end(data_end))?;
    out.rewind()?;
    out.write_all(&description.file_start(data_end - data_start))?;
    Ok(summary)
}

/// Writes what `perf record -o -` would.
pub fn write_pipe(analysis: &Analysis, out: &mut (dyn Write + Send)) -> Result<Summary> {
    out.write_all(
        &Description::new(analysis.perf_metadata()?).pipe_start(&analysis.engine.warnings),
    )?;
    write_records(analysis, out)
}

fn write_records(analysis: &Analysis, out: &mut (dyn Write + Send)) -> Result<Summary> {
    let metadata = analysis.perf_metadata()?;
    let events = &metadata.events;
    if !events.iter().any(|event| event.has(field::STACK_USER)) {
        let name = &analysis.name;
        analysis
            .engine
            .warnings
            .add(format!("{name} has no stack dumps, so its samples stay as they are"));
    }
    let mut run =
        || io::Result::Ok(analysis.run(out, || Rewriter::new(&analysis.engine, metadata))?.1);
    if !events.iter().any(|event| event.has(field::READ)) {
        return Ok(run()?);
    }
    // Running totals need one visitor that sees every sample.
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(1)
        .stack_size(crate::pipeline::THREAD_STACK_SIZE);
    Ok(pool.build()?.install(run)?)
}

/// Integers in the recording's byte order.
#[derive(Clone, Copy)]
struct Order {
    big_endian: bool,
}

impl Order {
    #[inline]
    fn u64(self, value: u64) -> [u8; 8] {
        if self.big_endian { value.to_be_bytes() } else { value.to_le_bytes() }
    }

    fn u32(self, value: u32) -> [u8; 4] {
        if self.big_endian { value.to_be_bytes() } else { value.to_le_bytes() }
    }

    #[inline]
    fn record_header(self, kind: u32, misc: u16, size: u16) -> [u8; 8] {
        let (kind, misc, size) = (u64::from(kind), u64::from(misc), u64::from(size));
        self.u64(if self.big_endian {
            kind << 32 | misc << 16 | size
        } else {
            size << 48 | misc << 32 | kind
        })
    }
}
