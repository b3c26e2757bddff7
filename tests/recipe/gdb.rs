//! Runs a program under qemu-user, through its gdb stub.

use anyhow::{Context, Result, bail, ensure};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;
use xunwind_tests::trace::hex_bytes;

/// A stopped program. Dropping it ends qemu.
pub struct Debugger {
    qemu: Child,
    stream: BufReader<UnixStream>,
}

impl Debugger {
    /// Starts `program` in `folder`, stopped before its first instruction.
    pub fn start(qemu: &mut Command, folder: &Path, program: &str) -> Result<Self> {
        let socket = folder.join("gdb.socket");
        qemu.current_dir(folder).arg("-g").arg(&socket).args(["-seed", "1", program]);
        let mut child = qemu.spawn().with_context(|| format!("cannot run {qemu:?}"))?;
        loop {
            if let Ok(stream) = UnixStream::connect(&socket) {
                std::fs::remove_file(socket)?;
                stream.set_read_timeout(Some(Duration::from_secs(20)))?;
                return Ok(Self { qemu: child, stream: BufReader::new(stream) });
            }
            ensure!(child.try_wait()?.is_none(), "{qemu:?} ended at once");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn ask(&mut self, request: &str) -> Result<String> {
        let checksum = request.bytes().fold(0, u8::wrapping_add);
        self.stream.get_mut().write_all(format!("${request}#{checksum:02x}").as_bytes())?;
        let mut reply = Vec::new();
        self.stream.skip_until(b'$')?;
        self.stream.read_until(b'#', &mut reply)?;
        self.stream.read_exact(&mut [0; 2]).with_context(|| format!("no reply to {request}"))?;
        reply.pop();
        // After the program's exit nobody listens.
        if !reply.starts_with(b"W") {
            self.stream.get_mut().write_all(b"+")?;
        }
        ensure!(!reply.starts_with(b"E") && !reply.is_empty(), "qemu refused {request}");
        Ok(String::from_utf8(reply)?)
    }

    /// What was added to the addresses of a position-independent program.
    pub fn load_bias(&mut self) -> Result<u64> {
        let reply = self.ask("qOffsets")?;
        let text = reply.split(['=', ';']).nth(1).context("no offsets")?;
        Ok(u64::from_str_radix(text, 16)?)
    }

    pub fn read_description(&mut self) -> Result<()> {
        self.ask("qXfer:features:read:target.xml:0,100").map(drop)
    }

    /// The registers, in gdb's order.
    pub fn registers(&mut self) -> Result<Vec<u8>> {
        Ok(hex_bytes(&self.ask("g")?))
    }

    pub fn set_registers(&mut self, bytes: &[u8]) -> Result<()> {
        self.ask(&format!("G{}", hex(bytes))).map(drop)
    }

    pub fn memory(&mut self, start: u64, size: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < size {
            let (address, size) = (start + bytes.len() as u64, (size - bytes.len()).min(2000));
            bytes.extend(hex_bytes(&self.ask(&format!("m{address:x},{size:x}"))?));
        }
        Ok(bytes)
    }

    pub fn set_memory(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.ask(&format!("M{address:x},{:x}:{}", bytes.len(), hex(bytes))).map(drop)
    }

    /// Runs one instruction. Returns whether the program is still there.
    pub fn step(&mut self) -> Result<bool> {
        self.resume("s")
    }

    /// Runs until `address`, after sending a signal unless it is 0.
    pub fn run_to(&mut self, address: u64, signal: u8) -> Result<()> {
        self.ask(&format!("Z0,{address:x},4"))?;
        ensure!(self.resume(&format!("C{signal:02x}"))?, "the program never reached {address:#x}");
        self.ask(&format!("z0,{address:x},4")).map(drop)
    }

    fn resume(&mut self, request: &str) -> Result<bool> {
        match self.ask(request)?.get(..3) {
            Some("T05" | "S05") => Ok(true),
            Some("W00") => Ok(false),
            reply => bail!("the program stopped with {reply:?}"),
        }
    }
}

impl Drop for Debugger {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
