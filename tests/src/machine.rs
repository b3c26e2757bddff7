//! How each kernel reports a task's registers. Stated here again, apart from the plugins, so that
//! a mistake in a plugin's sheet fails a test.

/// A kernel, running one kind of task.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// As `uname -m` prints it.
    pub uname: &'static str,
    /// The ABI word of the task's samples.
    pub abi: u64,
    pub full_mask: u64,
    pub minimal_mask: u64,
    pub sp_slot: usize,
    pub pc_slot: usize,
}

const fn machine(uname: &'static str, abi: u64, masks: [u64; 2], sp: usize, pc: usize) -> Machine {
    Machine { uname, abi, full_mask: masks[0], minimal_mask: masks[1], sp_slot: sp, pc_slot: pc }
}

const MACHINES: [Machine; 19] = [
    machine("x86_64", 2, [0xff_0fff, 0xf0_01c2], 7, 8),
    machine("i686", 1, [0xffff, 0x1f2], 7, 8),
    machine("armv7l", 1, [0xffff, 0xeff0], 13, 15),
    machine("armv7b", 1, [0xffff, 0xeff0], 13, 15),
    machine("aarch64", 2, [0x1_ffff_ffff, 0x1_fff8_0000], 31, 32),
    machine("aarch64_be", 2, [0x1_ffff_ffff, 0x1_fff8_0000], 31, 32),
    // The layout of the second proposal; the tests derive the third from it.
    machine("sparc64", 2, [0xf_ffff, 0x2_c000], 14, 17),
    machine("s390x", 2, [0x3_ffff_ffff, 0x2_0000_ffc0], 15, 33),
    machine("ppc", 1, [0x1fff_ffff_ffff, 0x11_ffff_d803], 1, 32),
    machine("ppc64", 2, [0x1fff_ffff_ffff, 0x11_ffff_d803], 1, 32),
    machine("ppc64le", 2, [0x1fff_ffff_ffff, 0x11_ffff_d803], 1, 32),
    machine("riscv32", 1, [0xffff_ffff, 0x0ffc_0307], 2, 0),
    machine("riscv64", 2, [0xffff_ffff, 0x0ffc_0307], 2, 0),
    machine("loongarch64", 2, [0xffff_ffff, 0xffc0_000b], 3, 0),
    machine("mips64", 2, [0xffff_ffff, 0xf0ff_0001], 29, 0),
    // The example plugin's own proposal.
    machine("m68k", 1, [0x3_ffff, 0x2_fcfc], 15, 17),
    machine("csky", 1, [0x3f_ffff_ffff, 0x33_fc16], 4, 2),
    // perf samples no registers on these two. Their slots are DWARF's columns, and then the PC.
    machine("alpha", 2, [0, 0], 30, 32),
    machine("parisc", 1, [0, 0], 30, 32),
];

impl Machine {
    pub fn stack_grows_up(&self) -> bool {
        self.uname == "parisc"
    }

    /// The kernel of this name, running its native tasks.
    pub fn named(uname: &str) -> Self {
        let found = MACHINES.into_iter().find(|machine| machine.uname == uname);
        found.unwrap_or_else(|| panic!("no machine is named {uname}"))
    }
}
