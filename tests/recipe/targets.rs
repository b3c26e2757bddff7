//! Every ABI that can be compiled and run, and the ways in which each is built.

use crate::cpu::Cpu;

/// How the program comes to run.
#[derive(Clone, Copy, PartialEq)]
pub enum Loading {
    /// By the dynamic loader under this folder, which binds lazily.
    Dynamic(&'static str),
    /// No dynamic loader is packaged. qemu maps the library in its place, and the recipe binds.
    BoundByRecipe,
    /// Statically linked.
    Static,
    /// qemu refuses the file's class, so it runs a copy with 64-bit headers, on a low stack.
    Widened,
}

/// The ways in which a signal handler returns.
#[derive(Clone, Copy, PartialEq)]
pub enum Signals {
    /// qemu's signal frames are not the kernel's.
    None,
    /// Through a trampoline in the program.
    Own,
    /// Also through a copy, on a page that the recording shows as a vdso that is not at hand.
    OwnAndVdso,
}

#[derive(Clone)]
pub struct Target {
    pub name: &'static str,
    pub uname: &'static str,
    /// The ABI word of its samples.
    pub abi: u64,
    pub cpu: Cpu,
    pub qemu: &'static str,
    /// The command of its first compiler, with the flags that choose the ABI.
    pub compiler: String,
    /// The same for a second compiler.
    pub second_compiler: Option<String>,
    /// The flags that ask for unwind information.
    pub tables: &'static str,
    pub loading: Loading,
    pub signals: Signals,
}

pub struct Build {
    pub name: &'static str,
    /// The compiler and its flags.
    pub command: String,
}

const NO_TABLES: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";

impl Target {
    fn new(name: &'static str, uname: &'static str, qemu: &'static str, cpu: Cpu) -> Self {
        Self {
            name,
            uname,
            abi: cpu.word as u64 / 4,
            cpu,
            qemu,
            compiler: String::new(),
            second_compiler: None,
            tables: "-fasynchronous-unwind-tables",
            loading: Loading::BoundByRecipe,
            signals: Signals::OwnAndVdso,
        }
    }

    fn gcc(self, triple: &str, flags: &str) -> Self {
        Self { compiler: format!("{triple}-gcc-12 {flags}"), ..self }
    }

    fn clang(self, triple: &str, flags: &str) -> Self {
        let command = format!("clang-19 --target={triple} -fuse-ld=lld {flags}");
        if self.compiler.is_empty() {
            Self { compiler: command, ..self }
        } else {
            Self { second_compiler: Some(command), ..self }
        }
    }

    fn both(self, triple: &str, flags: &str) -> Self {
        self.gcc(triple, flags).clang(triple, flags)
    }

    fn loader(self, folder: &'static str) -> Self {
        self.loading(Loading::Dynamic(folder))
    }

    fn loading(self, loading: Loading) -> Self {
        let widened = loading == Loading::Widened;
        Self { loading, signals: if widened { Signals::None } else { self.signals }, ..self }
    }

    fn signals(self, signals: Signals) -> Self {
        Self { signals, ..self }
    }

    fn tables(self, tables: &'static str) -> Self {
        Self { tables, ..self }
    }

    pub fn builds(&self) -> Vec<Build> {
        let Self { compiler, tables, .. } = self;
        // With debug information, arm would have `.debug_frame` besides the table under test.
        let debug = if self.name == "arm-exidx" { "" } else { "-g" };
        let mut builds = vec![
            ("O0", format!("{compiler} -O0 {tables}")),
            ("O2", format!("{compiler} -O2 {tables} {debug}")),
            ("Os", format!("{compiler} -Os {tables}")),
            ("no-cfi-O0", format!("{compiler} -O0 {NO_TABLES}")),
            ("no-cfi-O2", format!("{compiler} -O2 {NO_TABLES}")),
        ];
        builds.retain(|(name, _)| self.name != "arm-exidx" || !name.starts_with("no-cfi"));
        builds.retain(|(name, _)| self.name != "m68k" || name.ends_with("O2"));
        let second = self.second_compiler.iter();
        builds.extend(second.map(|clang| ("clang-O2", format!("{clang} -O2 {tables}"))));
        builds.into_iter().map(|(name, command)| Build { name, command }).collect()
    }
}

pub fn all() -> Vec<Target> {
    [x86(), arm(), arm64(), sparc(), s390(), powerpc(), riscv(), loongarch(), mips(), ports()]
        .concat()
}

/// The machine of the example plugin, which needs CFI.
pub fn m68k() -> Target {
    let target = Target::new("m68k", "m68k", "m68k", Cpu::m68k()).gcc("m68k-linux-gnu", "");
    target.loader("/usr/m68k-linux-gnu").signals(Signals::None)
}

fn x86() -> Vec<Target> {
    const TRIPLE: &str = "x86_64-linux-gnu";
    let wide = |name| Target::new(name, "x86_64", "x86_64", Cpu::x86_64());
    let i386 = Target::new("i386", "i686", "i386", Cpu::i386());
    vec![
        wide("x86_64").both(TRIPLE, "").loader("/").signals(Signals::Own),
        wide("x32").both(TRIPLE, "-mx32").loading(Loading::Widened),
        i386.both(TRIPLE, "-m32").loader("/usr/i686-linux-gnu"),
    ]
}

fn arm() -> Vec<Target> {
    const TRIPLE: &str = "arm-linux-gnueabihf";
    let little = |name, flags| {
        let target = Target::new(name, "armv7l", "arm", Cpu::arm()).gcc(TRIPLE, flags);
        // Without tables, clang drops the return address in a function that never returns.
        let target = target.clang(TRIPLE, &format!("{flags} -funwind-tables -DEXIDX"));
        target.loader("/usr/arm-linux-gnueabihf").tables("-g1").signals(Signals::Own)
    };
    let big = Target::new("armeb", "armv7b", "armeb", Cpu::arm()).gcc(TRIPLE, "-mbig-endian");
    vec![
        little("arm-a32", "-marm"),
        little("arm-thumb", "-mthumb"),
        little("arm-exidx", "-mthumb").tables("-funwind-tables -DEXIDX"),
        big.tables("-g1").signals(Signals::Own),
    ]
}

fn arm64() -> Vec<Target> {
    const TRIPLE: &str = "aarch64-linux-gnu";
    let little = |name, flags| {
        let target = Target::new(name, "aarch64", "aarch64", Cpu::arm64());
        target.both(TRIPLE, flags).loader("/usr/aarch64-linux-gnu")
    };
    let big = Target::new("arm64-be", "aarch64_be", "aarch64_be", Cpu::arm64());
    vec![
        little("arm64", ""),
        little("arm64-pac-a", "-mbranch-protection=standard"),
        little("arm64-pac-b", "-march=armv8.3-a -mbranch-protection=pac-ret+leaf+b-key"),
        big.gcc(TRIPLE, "-mbig-endian"),
    ]
}

fn sparc() -> Vec<Target> {
    let target = |name, qemu, word, flags| {
        let target = Target::new(name, "sparc64", qemu, Cpu::sparc(word));
        target.gcc("sparc64-linux-gnu", flags).signals(Signals::Own)
    };
    vec![
        target("sparc64", "sparc64", 8, "").loader("/usr/sparc64-linux-gnu"),
        target("sparc32plus", "sparc32plus", 4, "-m32 -Wl,--dynamic-linker=/lib32/ld-linux.so.2")
            .loader("/usr/sparc64-linux-gnu"),
        target("sparc32", "sparc", 4, "-m32 -mcpu=v8").loading(Loading::Static),
    ]
}

fn s390() -> Vec<Target> {
    const TRIPLE: &str = "s390x-linux-gnu";
    let target = |name, mask| Target::new(name, "s390x", "s390x", Cpu::s390(mask));
    let narrow = Target { abi: 1, ..target("s390", 0x7fff_ffff) };
    vec![
        target("s390x", !0).both(TRIPLE, "").loader("/usr/s390x-linux-gnu"),
        narrow.gcc(TRIPLE, "-m31").loading(Loading::Widened),
    ]
}

fn powerpc() -> Vec<Target> {
    // At -Os, 32-bit functions end in a jump to one of the compiler's shared epilogues.
    const EPILOGUES: &str = "-Wl,-u,_restgpr_14_x,-u,_restfpr_14_x -lgcc";
    let target = |name, word| Target::new(name, name, name, Cpu::powerpc(word));
    let wide = |name| target(name, 8).signals(Signals::None);
    vec![
        target("ppc", 4)
            .gcc("powerpc-linux-gnu", EPILOGUES)
            .clang("powerpc-linux-gnu", "-msecure-plt")
            .loader("/usr/powerpc-linux-gnu"),
        wide("ppc64").gcc("powerpc64-linux-gnu", "").loader("/usr/powerpc64-linux-gnu"),
        wide("ppc64le").both("powerpc64le-linux-gnu", "").loader("/usr/powerpc64le-linux-gnu"),
    ]
}

fn riscv() -> Vec<Target> {
    const TRIPLE: &str = "riscv64-linux-gnu";
    const NARROW: &str = "-march=rv32gc -mabi=ilp32d";
    let target = |name, word| Target::new(name, name, name, Cpu::pc_first(word, 1, 32, 4));
    vec![
        target("riscv64", 8).both(TRIPLE, "").loader("/usr/riscv64-linux-gnu"),
        target("riscv32", 4).gcc(TRIPLE, NARROW).clang("riscv32-linux-gnu", NARROW),
    ]
}

fn loongarch() -> Vec<Target> {
    const NAME: &str = "loongarch64";
    let target = Target::new(NAME, NAME, NAME, Cpu::loongarch());
    vec![target.clang("loongarch64-linux-gnu", "-mno-lsx")]
}

fn mips() -> Vec<Target> {
    let target = |name, word, flags, loader| {
        let target = Target::new(name, "mips64", name, Cpu::mips(word));
        target.gcc("mips64el-linux-gnuabi64", flags).loader(loader)
    };
    vec![
        target("mips", 4, "-EB -mabi=32 -march=mips32r2", "/usr/mips-linux-gnu"),
        target("mipsel", 4, "-EL -mabi=32 -march=mips32r2", "/usr/mipsel-linux-gnu")
            .clang("mipsel-linux-gnu", ""),
        target("mipsn32", 8, "-EB -mabi=n32", "/usr/mips64-linux-gnuabin32"),
        target("mipsn32el", 8, "-EL -mabi=n32", "/usr/mips64el-linux-gnuabin32"),
        target("mips64", 8, "-EB", "/usr/mips64-linux-gnuabi64"),
        target("mips64el", 8, "-EL", "/usr/mips64el-linux-gnuabi64")
            .clang("mips64el-linux-gnuabi64", ""),
    ]
}

/// The machines that have only cores.
fn ports() -> Vec<Target> {
    let alpha = Target::new("alpha", "alpha", "alpha", Cpu::alpha()).gcc("alpha-linux-gnu", "");
    // Calls through a pointer and divisions are millicode, which the compiler's library has.
    const MILLICODE: &str = "-Wl,-u,$$dyncall,-u,$$divI -lgcc";
    let hppa = Target::new("hppa", "parisc", "hppa", Cpu::hppa()).gcc("hppa-linux-gnu", MILLICODE);
    vec![
        alpha.loader("/usr/alpha-linux-gnu").signals(Signals::Own),
        hppa.loader("/usr/hppa-linux-gnu").signals(Signals::Own),
    ]
}
