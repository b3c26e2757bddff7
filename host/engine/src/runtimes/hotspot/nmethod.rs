//! Compiled methods. Each call in one has a `PcDesc`, which leads to a scope for each method that
//! was inlined there.

use super::methods::Methods;
use super::stream::Stream;
use super::tables::{Field, Tables};
use crate::description::language_frames::LanguageFrame;
use crate::runtimes::language::Process;
use crate::runtimes::reader::Reader;
use foldhash::HashMap;
use std::ops::Range;
use std::sync::Arc;

/// The compilers inline far less deeply, even through method handles.
const MAX_SCOPES: usize = 256;
/// A scope starts with three integers of at most five bytes each.
const SCOPE_HEADER_SIZE: u64 = 15;

/// Where a compiled method has its `PcDesc`s, its scopes and the methods that those refer to.
#[derive(Clone, Copy)]
enum DataLayout {
    /// In the blob itself. The `PcDesc`s end at the dependencies.
    InBlob { scopes_begin: Field, dependencies_offset: Field, metadata_offset: Field },
    /// From JDK 23 on, in memory of their own. The `PcDesc`s end at the scopes.
    Apart { immutable_data: Field, scopes_offset: Field, metadata: Metadata },
}

#[derive(Clone, Copy)]
enum Metadata {
    AfterCode {
        data_offset: Field,
        metadata_offset: Field,
    },
    /// From JDK 25 on.
    AfterRelocations {
        mutable_data: Field,
        relocation_size: Field,
    },
}

pub struct NmethodLayout {
    pub size: u64,
    pub compile_id: Field,
    method: Field,
    orig_pc_offset: Field,
    stub_offset: Field,
    pcs_offset: Field,
    data: DataLayout,
    format: Format,
}

/// What all compiled methods of one process share.
#[derive(Clone, Copy)]
struct Format {
    desc_size: u64,
    desc_pc: Field,
    desc_scope: Field,
    bias: u8,
    /// Whether `DebugNonSafepoints` is on, so that every instruction has a `PcDesc` at or after it.
    describes_all_code: bool,
}

impl NmethodLayout {
    pub fn new(tables: &Tables, bias: u8, memory: Reader<'_>) -> Option<Self> {
        let field = |name| tables.field(&[name]);
        let metadata = || match field("CodeBlob::_mutable_data") {
            Some(mutable_data) => Some(Metadata::AfterRelocations {
                mutable_data,
                relocation_size: field("CodeBlob::_relocation_size")?,
            }),
            None => Some(Metadata::AfterCode {
                data_offset: field("CodeBlob::_data_offset")?,
                metadata_offset: field("nmethod::_metadata_offset")?,
            }),
        };
        let data = match field("nmethod::_immutable_data") {
            Some(immutable_data) => DataLayout::Apart {
                immutable_data,
                scopes_offset: field("nmethod::_scopes_data_offset")?,
                metadata: metadata()?,
            },
            None => DataLayout::InBlob {
                scopes_begin: field("CompiledMethod::_scopes_data_begin")?,
                dependencies_offset: field("nmethod::_dependencies_offset")?,
                metadata_offset: field("nmethod::_metadata_offset")?,
            },
        };
        Some(Self {
            size: tables.size_of("nmethod")?,
            compile_id: field("nmethod::_compile_id")?,
            method: tables.field(&["CompiledMethod::_method", "nmethod::_method"])?,
            orig_pc_offset: field("nmethod::_orig_pc_offset")?,
            stub_offset: field("nmethod::_stub_offset")?,
            pcs_offset: field("nmethod::_scopes_pcs_offset")?,
            data,
            format: Format {
                desc_size: tables.size_of("PcDesc").filter(|&size| size > 0)?,
                desc_pc: field("PcDesc::_pc_offset")?,
                desc_scope: field("PcDesc::_scope_decode_offset")?,
                bias,
                describes_all_code: tables.is_flag_on("DebugNonSafepoints", memory),
            },
        })
    }

    /// `header` has the bytes of the blob at `start`.
    pub fn read(
        &self,
        start: u64,
        code_start: u64,
        header: &[u8],
        memory: Reader<'_>,
    ) -> Option<Nmethod> {
        let value = |field: Field| field.of(header, memory);
        let past = |base: u64, field| base.checked_add(value(field)?);
        let (descs, scopes, metadata) = match self.data {
            DataLayout::InBlob { scopes_begin, dependencies_offset, metadata_offset } => {
                let descs = past(start, self.pcs_offset)?..past(start, dependencies_offset)?;
                (descs, value(scopes_begin)?, past(start, metadata_offset)?)
            }
            DataLayout::Apart { immutable_data, scopes_offset, metadata } => {
                let data = value(immutable_data)?;
                let metadata = match metadata {
                    Metadata::AfterCode { data_offset, metadata_offset } => {
                        past(past(start, data_offset)?, metadata_offset)?
                    }
                    Metadata::AfterRelocations { mutable_data, relocation_size } => {
                        past(value(mutable_data)?, relocation_size)?
                    }
                };
                let scopes = past(data, scopes_offset)?;
                (past(data, self.pcs_offset)?..scopes, scopes, metadata)
            }
        };
        Some(Nmethod {
            method: value(self.method)?,
            stubs_start: past(start, self.stub_offset)?,
            orig_pc_offset: value(self.orig_pc_offset)?,
            descs: self.format.descs(descs, code_start, memory)?,
            scopes,
            metadata,
            format: self.format,
            frames: HashMap::default(),
        })
    }
}

impl Format {
    /// The address and the scope of each `PcDesc` that has a scope.
    fn descs(
        &self,
        table: Range<u64>,
        code_start: u64,
        memory: Reader<'_>,
    ) -> Option<Vec<(u64, u32)>> {
        let bytes = memory.bytes(table.start, 0, table.end.checked_sub(table.start)?)?;
        let desc = |bytes: &[u8]| {
            let offset = u64::try_from(self.desc_pc.signed_of(bytes, memory)?).ok()?;
            let scope = self.desc_scope.of(bytes, memory).filter(|&scope| scope != 0)?;
            Some((code_start.checked_add(offset)?, scope as u32))
        };
        Some(bytes.chunks(self.desc_size as usize).filter_map(desc).collect())
    }
}

pub struct Nmethod {
    pub method: u64,
    /// The handlers that a deoptimised frame returns to lie from here on.
    pub stubs_start: u64,
    /// Where such a frame has the return address that it had before, from its stack pointer.
    pub orig_pc_offset: u64,
    descs: Vec<(u64, u32)>,
    scopes: u64,
    metadata: u64,
    format: Format,
    /// By scope.
    frames: HashMap<u32, Arc<LanguageFrame>>,
}

impl Nmethod {
    /// Otherwise it wraps a native method.
    pub fn has_scopes(&self) -> bool {
        !self.descs.is_empty()
    }

    /// The scope of the call that returns to an address.
    pub fn scope_of_call(&self, return_address: u64) -> Option<u32> {
        let index = self.descs.binary_search_by_key(&return_address, |(address, _)| *address);
        Some(self.descs[index.ok()?].1)
    }

    /// The scope of any instruction, if HotSpot was told to record that.
    pub fn scope_of_instruction(&self, address: u64) -> Option<u32> {
        let next = self.descs.get(self.descs.partition_point(|(end, _)| *end <= address))?;
        self.format.describes_all_code.then_some(next.1)
    }

    /// Without a scope, it is not known which inlined methods are running, and none is given.
    pub fn frame(
        &mut self,
        scope: Option<u32>,
        methods: &mut Methods,
        process: &Process<'_>,
    ) -> Option<Arc<LanguageFrame>> {
        let key = scope.unwrap_or(0);
        if let Some(frame) = self.frames.get(&key) {
            return Some(frame.clone());
        }
        let frame = match scope {
            Some(scope) => self.read_scopes(scope, methods, process)?,
            None => methods.at(self.method, process)?.frame(None),
        };
        self.frames.insert(key, frame.clone());
        Some(frame)
    }

    fn read_scopes(
        &self,
        mut scope: u32,
        methods: &mut Methods,
        process: &Process<'_>,
    ) -> Option<Arc<LanguageFrame>> {
        let (memory, mut positions) = (process.later, Vec::new());
        while positions.len() < MAX_SCOPES {
            let bytes = memory.bytes(self.scopes, scope.into(), SCOPE_HEADER_SIZE)?;
            let mut stream = Stream { rest: &bytes, bias: self.format.bias };
            let (sender, method_index, bytecode) =
                (stream.unsigned()?, stream.unsigned()?, stream.unsigned()?);
            let entry = u64::from(method_index.checked_sub(1)?) * u64::from(memory.word_size);
            let method = memory.pointer(self.metadata, entry)?;
            // The index is stored plus 1, since -1 stands for a method's entry.
            positions.push(methods.at(method, process)?.position(Some(bytecode.saturating_sub(1))));
            if sender == 0 {
                return Some(LanguageFrame::new(positions));
            }
            scope = sender;
        }
        None
    }
}
