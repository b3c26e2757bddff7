//! Split DWARF: the `.dwp` or `.dwo` file that holds what a skeleton unit stands for.

use super::units::open_unit;
use super::{Index, Reader};
use crate::images::elf::ElfFile;
use crate::text::path_from;
use crate::wire::gimli_endian;
use gimli::{Dwarf, DwarfPackage, DwoId, Unit};
use std::path::Path;

pub struct SplitUnit<'a> {
    pub dwarf: Dwarf<Reader<'a>>,
    pub unit: Unit<Reader<'a>>,
}

pub fn open<'a>(index: &Index<'a>, skeleton: &Unit<Reader<'a>>) -> Option<SplitUnit<'a>> {
    let id = skeleton.dwo_id?;
    let packaged = package(index).and_then(|package| package.find_cu(id, &index.dwarf).ok()?);
    let mut split = packaged.and_then(|dwarf| unit_with_id(dwarf, id)).or_else(|| {
        let name = index.dwarf.attr_string(skeleton, skeleton.dwo_name().ok()??).ok()?;
        let folder = path_from(skeleton.comp_dir.map_or(&[], |folder| folder.slice()));
        files_at(index, &folder.join(path_from(&name))).find_map(|file| {
            let mut dwarf = index.files.load(file, true);
            dwarf.make_dwo(&index.dwarf);
            unit_with_id(dwarf, id)
        })
    })?;
    split.unit.copy_relocated_attributes(skeleton);
    Some(split)
}

fn package<'a, 'b>(index: &'b Index<'a>) -> Option<&'b DwarfPackage<Reader<'a>>> {
    let open = || {
        let file =
            files_at(index, &index.files.recorded_path.with_added_extension("dwp")).next()?;
        let empty = Reader::new(&[], gimli_endian(file.big_endian));
        let section = |id| index.files.section(file, id, true).map_err(|never| match never {});
        DwarfPackage::load::<_, gimli::Error>(section, empty).ok()
    };
    index.package.get_or_init(open).as_ref()
}

fn files_at<'a>(index: &Index<'a>, recorded: &Path) -> impl Iterator<Item = &'a ElfFile> + use<'a> {
    let files = index.files;
    let paths = files.locator.split_paths(recorded, &files.binary).into_iter();
    paths
        .filter_map(|path| ElfFile::open(&path).ok())
        .map(|file| &files.split[files.split.push(file)])
}

fn unit_with_id(dwarf: Dwarf<Reader<'_>>, id: DwoId) -> Option<SplitUnit<'_>> {
    let mut units = dwarf.units().map_while(Result::ok).filter_map(|it| open_unit(&dwarf, it));
    let (unit, _) = units.find(|(unit, _)| unit.dwo_id == Some(id))?;
    Some(SplitUnit { dwarf, unit })
}
