//! A recording again, with call chains in place of user registers and stack dumps.

mod counters;
mod samples;

use crate::pipeline::{Analysis, PerfRecords, Summary};
use anyhow::Result;
use samples::Rewriter;
use std::io::{Seek, Write};
use xunwind_formats::perf::encode::ByteOrder;
use xunwind_formats::perf::event::field;
use xunwind_formats::perf::extension;
use xunwind_formats::perf::extension::Extension;
use xunwind_formats::perf_data::Container;

/// Writes what `perf record -o FILE` would.
pub fn write_file(analysis: &Analysis, out: &mut (impl Write + Seek + Send)) -> Result<Summary> {
    let records = PerfRecords::of(analysis)?;
    let container = Container::new(&records.metadata, Extension::StopReasons);
    out.write_all(&container.file_start(0))?;
    let data_start = out.stream_position()?;
    let summary = write_records(&records, out)?;
    let data_end = out.stream_position()?;
    out.write_all(&container.file_end(data_end))?;
    out.rewind()?;
    out.write_all(&container.file_start(data_end - data_start))?;
    Ok(summary)
}

/// Writes what `perf record -o -` would.
pub fn write_pipe(analysis: &Analysis, out: &mut (dyn Write + Send)) -> Result<Summary> {
    let records = PerfRecords::of(analysis)?;
    let container = Container::new(&records.metadata, Extension::StopReasons);
    out.write_all(&container.pipe_start(analysis.engine.warnings()))?;
    write_records(&records, out)
}

fn write_records(records: &PerfRecords<'_>, out: &mut (dyn Write + Send)) -> Result<Summary> {
    let PerfRecords { analysis, metadata } = records;
    let events = &metadata.events;
    // Our own recordings never have dumps. They are injected to get a copy that is not compressed.
    let has_dumps = events.iter().any(|event| event.has(field::STACK_USER));
    if !has_dumps && !analysis.header.is_own_recording {
        let name = &analysis.name;
        analysis
            .engine
            .warnings()
            .add(format!("{name} has no stack dumps, so its samples stay as they are"));
    }
    // Stored files come first, where the reader of a pipe looks for them.
    let order = ByteOrder { big_endian: metadata.big_endian };
    for (name, piece) in analysis.engine.images().stored_files().pieces() {
        let name = name.as_os_str().as_encoded_bytes();
        let record = extension::piece_record(order, name, piece.offset, &piece.packed);
        out.write_all(&record.unwrap_or_default())?;
    }
    let mut run = || records.run(out, || Rewriter::new(&analysis.engine, metadata));
    if !events.iter().any(|event| event.has(field::READ)) {
        return Ok(run()?);
    }
    // Running totals need one visitor that sees every sample.
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(1)
        .stack_size(xunwind_engine::engine::THREAD_STACK_SIZE);
    Ok(pool.build()?.install(run)?)
}
