use super::*;
use gimli::{Reader as _, RunTimeEndian};
use std::fs;
use std::path::{Path, PathBuf};
use zlib_rs::DeflateConfig;

/// Units of many lengths, whose bytes repeat enough to refer across restart points.
fn section() -> Vec<u8> {
    let (mut random, mut bytes) = (fastrand::Rng::with_seed(1), Vec::new());
    while bytes.len() < MIN_SIZE as usize + 100_000 {
        let length = random.u32(..30_000) >> random.u32(..12);
        bytes.extend(length.to_le_bytes());
        bytes.extend((0..length).map(|_| random.u8(..12)));
    }
    bytes
}

fn compress(section: &[u8], level: i32) -> Stream {
    let mut room = vec![0; zlib_rs::compress_bound(section.len())];
    let (bytes, _) = zlib_rs::compress_slice(&mut room, section, DeflateConfig::new(level));
    let (bytes, inflated_size) = (bytes.to_vec().into(), section.len() as u32);
    Stream { bytes, inflated_size, units: Some(RunTimeEndian::Little) }
}

fn cache_in(home: &tempfile::TempDir) -> Cache {
    Cache::new(home.path().join("cache"))
}

fn files_in(home: &Path) -> Vec<PathBuf> {
    Vec::from_iter(fs::read_dir(home.join("cache")).unwrap().map(|entry| entry.unwrap().path()))
}

#[track_caller]
fn assert_reads(stream: &Stream, cache: &Cache, section: &[u8], seed: u64) -> Chunks {
    let chunks = Chunks::open(stream.clone(), Some(cache), true).unwrap();
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..200 {
        let start = random.usize(..section.len());
        let wanted = &section[start..(start + random.usize(..3000)).min(section.len())];
        let mut rest = Reader::of_chunks(&chunks, RunTimeEndian::Little);
        rest.skip(start).unwrap();
        let (before, mut part) = (rest, rest.split(wanted.len()).unwrap());
        assert_eq!(rest.offset_from(&before), wanted.len());
        assert_eq!(part.find(0).ok(), wanted.iter().position(|&byte| byte == 0));
        assert!(part.slice() == wanted);
        let mut read = vec![0; wanted.len()];
        part.read_slice(&mut read).unwrap();
        assert!(read == wanted && part.read_u8().is_err());
    }
    chunks
}

#[test]
fn stored_fixed_and_dynamic_blocks_are_read_from_their_restart_points() {
    let section = section();
    for level in [0, 1, 6] {
        let (home, stream) = (tempfile::tempdir().unwrap(), compress(&section, level));
        let chunks = assert_reads(&stream, &cache_in(&home), &section, 1);
        let index = Index::load(&cache_in(&home), &stream).unwrap();
        assert!(index.chunks.len() > 1 || level == 1);
        for chunk in &index.chunks {
            let bytes = inflate::chunk(&stream, &index.windows, chunk).unwrap();
            assert!(bytes == section[chunk.range.start as usize..chunk.range.end as usize]);
        }
        assert!(index.unit_starts.len() > 100);
        for (offset, bytes) in &index.unit_starts {
            assert!(section[*offset as usize..].starts_with(bytes));
        }
        assert!(chunks.copy_of(0..chunks.size()).unwrap() == section);
    }
}

#[test]
fn a_later_run_finds_its_pages_in_the_cache() {
    let (home, section) = (tempfile::tempdir().unwrap(), section());
    let stream = compress(&section, 3);
    let inflated_pages =
        || assert_reads(&stream, &cache_in(&home), &section, 1).pages.values().count();
    assert!(inflated_pages() > 100);
    assert_eq!(inflated_pages(), 0);
}

#[test]
fn a_damaged_cache_changes_nothing() {
    let (home, section) = (tempfile::tempdir().unwrap(), section());
    let (stream, cache) = (compress(&section, 3), cache_in(&home));
    let damages: [fn(&mut Vec<u8>); 6] = [
        Vec::clear,
        |bytes| bytes.fill(0),
        |bytes| bytes[20] ^= 1,
        |bytes| bytes.truncate(100),
        |bytes| bytes.truncate(bytes.len() - 1000),
        |bytes| bytes.rchunks_mut(20_000).next().unwrap().reverse(),
    ];
    for damage in damages {
        assert_reads(&stream, &cache, &section, 1);
        for path in files_in(home.path()) {
            let mut bytes = fs::read(&path).unwrap();
            damage(&mut bytes);
            fs::write(path, bytes).unwrap();
        }
        assert!(!assert_reads(&stream, &cache, &section, 2).indexed.is_inflated_whole());
    }
}

#[test]
fn concurrent_runs_share_a_cache() {
    let (home, section) = (tempfile::tempdir().unwrap(), section());
    let (stream, cache, section) = (&compress(&section, 3), &cache_in(&home), &section);
    std::thread::scope(|scope| {
        for seed in 0..4 {
            scope.spawn(move || {
                [0, 4].map(|more| assert_reads(stream, cache, section, seed + more))
            });
        }
    });
    assert_reads(stream, cache, section, 0);
    assert_eq!(files_in(home.path()).len(), 2);
}

#[test]
fn a_damaged_stream_is_refused_even_if_the_cache_knows_the_sound_one() {
    let (home, section) = (tempfile::tempdir().unwrap(), section());
    let (stream, cache) = (compress(&section, 3), cache_in(&home));
    assert_reads(&stream, &cache, &section, 1);
    let (size, mut flipped) = (stream.inflated_size, stream.bytes.to_vec());
    flipped[stream.bytes.len() / 2] ^= 1;
    for damaged in [
        Stream { bytes: flipped.into(), ..stream.clone() },
        Stream { bytes: stream.bytes.slice(..stream.bytes.len() / 2), ..stream.clone() },
        Stream { inflated_size: size - 1, ..stream.clone() },
        Stream { inflated_size: size + 1, ..stream.clone() },
    ] {
        assert!(Chunks::open(damaged, Some(&cache), true).is_none());
    }
}
