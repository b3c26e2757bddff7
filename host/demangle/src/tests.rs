use crate::*;

const CPP: [(&str, &str); 22] = [
    ("_ZN3ast4makeEi", "ast::make(int)"),
    ("_ZN3ast4makeEi.part.0.cold", "ast::make(int) (.part.0.cold)"),
    ("_Znwm@plt", "operator new(unsigned long)@plt"),
    ("_Z1fILm32ELln1ELc65EEvm", "void f<32ul, -1l, (char)65>(unsigned long)"),
    ("_ZN4PoolI4NodeJEE5clearEv", "Pool<Node>::clear()"),
    ("_ZN4TaskC2IRFvvEJEvEEOT_DpOT0_", "Task::Task<void (&)(), void>(void (&)())"),
    ("_Z4callIJicEEvDpRKT_", "void call<int, char>(int const&, char const&)"),
    ("_Z1fPA3_PFviEM1AKFivE", "f(void (* (*) [3])(int), int (A::*)() const)"),
    (
        "_ZNSsD1Ev",
        "std::basic_string<char, std::char_traits<char>, std::allocator<char> >::~basic_string()",
    ),
    ("_ZN12_GLOBAL__N_14nameB5cxx11Ev", "(anonymous namespace)::name[abi:cxx11]()"),
    ("_ZNK1AcvT_IiEEv", "A::operator int<int>() const"),
    ("_ZNK1Acv1BISaIcEEEv", "A::operator B<std::allocator<char> >() const"),
    ("_ZltIiEbT_S0_", "bool operator< <int>(int, int)"),
    ("_ZZ4mainENKUliE0_clEi", "main::'lambda0'(int)::operator()(int) const"),
    (
        "_Z3runIiZ4mainEUlOT_E_EvT0_",
        "void run<int, main::'lambda'(auto&&)>(main::'lambda'(auto&&))",
    ),
    ("_ZZ4mainENK3$_0clIiEEDaT_", "auto main::$_0::operator()<int>(int) const"),
    ("_Z4spinITkSt8integraliEvT_", "void spin<int>(int)"),
    ("_Z4spinIiEvT_QgtstS0_Li2E", "void spin<int>(int) requires sizeof (int) > 2"),
    ("_Z3addIiEDTmlplfp_Li1ELi2EET_", "decltype((fp + 1) * 2) add<int>(int)"),
    ("_Z1fIiEN2ifIXsrSt2isIT_E2okEE4typeEv", "if<std::is<int>::ok>::type f<int>()"),
    ("_ZThn8_N1A3runEv", "non-virtual thunk to A::run()"),
    ("_ZW4game4tickv", "tick@game()"),
];

const OTHERS: [(&str, &str); 15] = [
    ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
    ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.123", "core::fmt::write"),
    ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
    ("_Dmain", "D main"),
    ("_D3app4spinFNaNbAyaKiZv", "app.spin(immutable(char)[], ref int)"),
    ("_D3app__T3BoxTiVmi4ZQl3getMxFZi", "app.Box!(int, 4uL).Box.get() const"),
    ("_D3app3runFDFiZvZv", "app.run(void(int) delegate)"),
    ("camlMain__fib_267", "Main.fib_267"),
    ("camlStdlib__List.map_12", "Stdlib.List.map_12"),
    ("camlMain$add_3", "Main.add_3"),
    ("camlMain__$3e$3e$3d_9", "Main.>>=_9"),
    ("caml_alloc", "caml_alloc"),
    ("camlMain", "camlMain"),
    ("_DYNAMIC", "_DYNAMIC"),
    ("_Zbroken\n", "_Zbroken\\n"),
];

#[test]
fn each_scheme() {
    for (mangled, text) in CPP.into_iter().chain(OTHERS) {
        assert_eq!(demangle(mangled.as_bytes()), text);
    }
}

#[test]
fn a_name_that_nests_too_deep_or_grows_too_long_stays_mangled() {
    let times = |part: &str| part.repeat(9000);
    let doubling: String = (0..34)
        .filter_map(|n| char::from_digit(n, 36))
        .map(|n| format!("FvS{0}_S{0}_E", n.to_ascii_uppercase()))
        .collect();
    let hostile = [
        format!("_Z1f{}i", times("P")),
        format!("_Z1f{}", times("1AI")),
        format!("_Z1fIX{}Li1EEEvv", times("ng")),
        format!("_Z{}", times("Z")),
        format!("_Z{}", times("Th1_")),
        format!("_ZN1A{}", times("CI1N1A")),
        format!("_Z1fI{}", times("Tt")),
        format!("_ZN{}Ev", times("1a")),
        format!("_Z1fPPi{doubling}"),
        "_ZN1AcvT_IS0_EEv".into(),
        format!("_D1aF{}iZv", times("A")),
        format!("_D{}", times("__T1aS")),
        "_D1aFAQbZv".into(),
    ];
    // A library's caller may have a small stack.
    let thread = std::thread::Builder::new().stack_size(1 << 20).spawn(move || {
        for name in hostile {
            assert!(demangle(name.as_bytes()) == name, "{name:.40}");
        }
    });
    thread.unwrap().join().unwrap();
}

#[test]
fn damaged_names_give_bounded_text() {
    let names: Vec<_> = CPP.iter().chain(&OTHERS).map(|(name, _)| name.as_bytes()).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let [one, other] = [(); 2].map(|()| names[random.usize(..names.len())]);
        let (at, from) = (random.usize(2..one.len()), random.usize(2..other.len()));
        let (piece, rest) = (random.usize(from..=other.len()), random.usize(at..=one.len()));
        let name = [&one[..at], &other[from..piece], &one[rest..]].concat();
        assert!(demangle(&name).len() <= MAX_NAME_SIZE);
    }
}
