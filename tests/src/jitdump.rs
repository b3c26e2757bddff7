//! Writes the dumps that JIT compilers keep for perf.

use crate::perf_data::Bytes;

pub struct JitDump(pub Bytes);

impl JitDump {
    pub fn new(big_endian: bool, machine: u32, pid: u32) -> Self {
        let mut header = Bytes::new(big_endian);
        header.u32(0x4a69_5444).u32(1).u32(40).u32(machine).u32(0).u32(pid).u64s(&[0, 0]);
        Self(header)
    }

    pub fn load(
        &mut self,
        time: u64,
        address: u64,
        index: u64,
        name: &str,
        code: &[u8],
    ) -> &mut Self {
        self.record(0, time, |body| {
            body.u64s(&[0, address, address, code.len() as u64, index]);
            body.raw(name.as_bytes()).raw(&[0]).raw(code)
        })
    }

    pub fn moved(&mut self, time: u64, [old, new]: [u64; 2], size: u64, index: u64) -> &mut Self {
        self.record(1, time, |body| body.u64s(&[0, new, old, new, size, index]))
    }

    /// The line at each offset in the code that is loaded next.
    pub fn lines(&mut self, address: u64, file: &str, rows: &[(u64, u32)]) -> &mut Self {
        self.record(2, 0, |body| {
            rows.iter().fold(body.u64(address).u64(rows.len() as u64), |body, &(offset, line)| {
                body.u64(address + offset).u32(line).u32(0).raw(file.as_bytes()).raw(&[0])
            })
        })
    }

    /// One FDE with these instructions, for the x86-64 code of `size` bytes that is loaded next.
    pub fn unwind(&mut self, size: u32, instructions: &[u8]) -> &mut Self {
        // The CFA is rsp + 8, and the return address lies below it.
        const CIE: &[u8] = b"\x01zR\0\x01\x78\x10\x01\x1b\x0c\x07\x08\x90\x01\0\0";
        let mut table = Bytes::new(self.0.big_endian);
        table.u32(20).u32(0).raw(CIE).u32(13 + instructions.len() as u32).u32(28);
        table.u32((size.next_multiple_of(8) + 32).wrapping_neg()).u32(size).raw(&[0]);
        let table = &table.raw(instructions).u32(0).bytes;
        self.record(4, 0, |body| body.u64s(&[table.len() as u64, 0, 0]).raw(table))
    }

    fn record(
        &mut self,
        kind: u32,
        time: u64,
        fill: impl Fn(&mut Bytes) -> &mut Bytes,
    ) -> &mut Self {
        let mut body = Bytes::new(self.0.big_endian);
        let body = &fill(&mut body).bytes;
        self.0.u32(kind).u32(16 + body.len() as u32).u64(time).raw(body);
        self
    }
}
