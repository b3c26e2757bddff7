//! Naming the kernel's and its modules' functions.
#![cfg(target_os = "linux")]

use object::{Object, ObjectSymbol};
use xunwind_tests::perf_data::{KERNEL_PID, context, feature};
use xunwind_tests::probe::{PID, Workshop, build_id, to_hex};
use xunwind_tests::{Event, Mapping, PerfData, Sample};

const TEXT: u64 = 0xffff_ffff_9a00_0000;
const MODULE: u64 = 0xffff_ffff_c000_0000;
const MODULE_PATH: &str = "/lib/modules/9.9/my-driver.ko.zst";
/// From another boot, in which the kernel lay elsewhere.
const MOVED_LIST: &str = "ffffffff81000000 T _text\nffffffff81000100 t work\n";

fn recording(anchor_address: u64, addresses: &[u64]) -> PerfData {
    let mut recording = PerfData::new(false, Event::frame_pointer());
    let kernel = Mapping::code(KERNEL_PID, TEXT, 1 << 20, "[kernel.kallsyms]_text");
    recording.string_feature(feature::OSRELEASE, "9.9").exec(PID, "app");
    recording.mmap(&Mapping { file_offset: anchor_address, ..kernel });
    recording.mmap(&Mapping::code(KERNEL_PID, MODULE, 1 << 16, MODULE_PATH));
    for (&ip, time) in addresses.iter().zip(1..) {
        let callchain = vec![context::KERNEL, ip];
        recording.sample(&Sample { in_kernel: true, callchain, ..Sample::new(PID, time, ip) });
    }
    recording
}

fn names(shop: &Workshop, flags: &str) -> Vec<String> {
    let outcome = shop.xunwind(&format!("script --no-inline {flags}")).succeeds();
    outcome.samples().iter().map(|sample| sample.frames[0].function.clone()).collect()
}

fn address_in(file: &[u8], name: &str) -> u64 {
    object::File::parse(file).unwrap().symbol_by_name(name).unwrap().address()
}

#[test]
fn a_list_is_taken_from_a_flag_a_kcore_folder_or_the_cache_and_relocated() {
    let (shop, id) = (Workshop::default(), [0xab; 20]);
    let file =
        |anchor| recording(anchor, &[TEXT + 0x104]).build_id("[kernel.kallsyms]", &id).to_file();
    shop.write("perf.data", file(TEXT));
    assert_eq!(names(&shop, ""), ["[unknown]"]);
    shop.write("kcore/data", file(TEXT));
    shop.write("kcore/kcore_dir/kallsyms", MOVED_LIST);
    shop.write(format!("cache/.build-id/ab/{}/kallsyms", to_hex(&id[1..])), MOVED_LIST);
    for flags in ["--kallsyms kcore/kcore_dir/kallsyms", "-i kcore", "--buildid-dir cache"] {
        assert_eq!(names(&shop, flags), ["work"], "{flags}");
    }
    // Nothing then tells whether the cached list is from the recorded boot.
    shop.write("perf.data", file(0));
    shop.write(
        format!("cache/.build-id/ab/{}/kallsyms", to_hex(&id[1..])),
        "ffffffff9a000000 T wrong",
    );
    assert_eq!(names(&shop, "--buildid-dir cache"), ["[unknown]"]);
}

#[test]
fn a_list_names_a_module_only_where_it_agrees_with_the_mapping() {
    let shop = Workshop::default();
    shop.write("perf.data", recording(TEXT, &[MODULE + 0x2004]).to_file());
    for (first, expected) in
        [(MODULE, "second"), (MODULE - 0x1000, "[unknown]"), (MODULE + 0x1000, "[unknown]")]
    {
        let own =
            format!("{first:x} t first\t[my_driver]\n{:x} t second\t[my_driver]", first + 0x1000);
        shop.write("list", format!("{TEXT:x} T _text\n{own}"));
        assert_eq!(names(&shop, "--kallsyms list"), [expected]);
    }
}

#[test]
fn an_image_and_a_compressed_module_are_found_by_build_id() {
    let shop = Workshop::default();
    shop.write("k.c", "void _text(void) {} int work(int n) { return n * 3; }");
    shop.run("cc -nostdlib -static -Wl,--build-id,-e,_text k.c -o vmlinux");
    shop.run("cc -nostdlib -r -Wl,--build-id k.c -o driver.ko");
    let (image, module) = (shop.read("vmlinux"), shop.read("driver.ko"));
    shop.write("root/usr/lib/debug/boot/vmlinux-9.9", &image);
    shop.write(format!("root{MODULE_PATH}"), zstd::encode_all(&module[..], 1).unwrap());
    let in_kernel = TEXT + address_in(&image, "work") - address_in(&image, "_text");
    let addresses = [in_kernel + 4, MODULE + address_in(&module, "work") + 4];
    let (right, wrong) = ([build_id(&image), build_id(&module)], [vec![1; 20], vec![2; 20]]);
    for ([kernel_id, module_id], expected) in [(right, "work"), (wrong, "[unknown]")] {
        let mut recording = recording(TEXT, &addresses);
        recording.build_id("[kernel.kallsyms]", &kernel_id).build_id(MODULE_PATH, &module_id);
        shop.write("perf.data", recording.to_file());
        assert_eq!(names(&shop, "--symfs root"), [expected; 2]);
    }
}
