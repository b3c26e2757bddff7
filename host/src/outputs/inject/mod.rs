//! A recording again, with call chains in place of user registers and stack dumps.

mod counters;
mod samples;

use crate::perf::encode::ByteOrder;
use crate::perf::event::field;
use crate::perf::extension;
use crate::perf::extension::Extension;
use crate::perf_data::Container;
use crate::pipeline::{Analysis, Summary};
use anyhow::Result;
use samples::Rewriter;
use std::io::{self, Seek, Write};

/// Writes what `perf record -o FILE` would.
pub fn write_file(analysis: &Analysis, out: &mut (impl Write + Seek + Send)) -> Result<Summary> {
    let container = Container::new(analysis.perf_metadata()?, Extension::StopReasons);
    out.write_all(&container.file_start(0))?;
    let data_start = out.stream_position()?;
    let summary = write_records(analysis, out)?;
    let data_end = out.stream_position()?;
    out.write_all(&container.file_end(data_end))?;
    out.rewind()?;
    out.write_all(&container.file_start(data_end - data_start))?;
    Ok(summary)
}

/// Writes what `perf record -o -` would.
pub fn write_pipe(analysis: &Analysis, out: &mut (dyn Write + Send)) -> Result<Summary> {
    out.write_all(
        &Container::new(analysis.perf_metadata()?, Extension::StopReasons)
            .pipe_start(analysis.engine.warnings()),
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
            .warnings()
            .add(format!("{name} has no stack dumps, so its samples stay as they are"));
    }
    // They come first, where the reader of a pipe looks for them.
    let order = ByteOrder { big_endian: metadata.big_endian };
    for (name, piece) in analysis.engine.images().locator.attachments.kept.pieces() {
        let name = name.as_os_str().as_encoded_bytes();
        let record = extension::piece_record(order, name, piece.offset, &piece.packed);
        out.write_all(&record.unwrap_or_default())?;
    }
    let mut run =
        || io::Result::Ok(analysis.run(out, || Rewriter::new(&analysis.engine, metadata))?.1);
    if !events.iter().any(|event| event.has(field::READ)) {
        return Ok(run()?);
    }
    // Running totals need one visitor that sees every sample.
    let pool =
        rayon::ThreadPoolBuilder::new().num_threads(1).stack_size(crate::engine::THREAD_STACK_SIZE);
    Ok(pool.build()?.install(run)?)
}
