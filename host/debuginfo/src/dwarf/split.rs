//! Split DWARF: the `.dwp` or `.dwo` file that holds what a skeleton unit stands for.

use super::Reader;
use super::files::Files;
use super::header::{open_unit, signed_type};
use super::units::Units;
use crate::elf::ElfFile;
use foldhash::HashMap;
use gimli::{
    DebugInfo, DebugTypeSignature, DebugTypes, Dwarf, DwarfFileType, DwarfPackage, DwoId,
    SectionId, Unit, UnitHeader, UnitOffset, UnitRef,
};
use std::path::PathBuf;
use std::sync::OnceLock;
use xunwind_model::text::{path_from, printable_path};
use xunwind_model::wire::gimli_endian;

pub struct SplitUnit<'a> {
    dwarf: Dwarf<Reader<'a>>,
    unit: Unit<Reader<'a>>,
    /// `None` in a package.
    file: Option<&'a ElfFile>,
    type_headers: OnceLock<TypeHeaders<'a>>,
}

/// The type units of a `.dwo` file.
struct TypeHeaders<'a> {
    all: Vec<(UnitHeader<Reader<'a>>, Lazy<Unit<Reader<'a>>>)>,
    /// Each type's position in `all`, from 1.
    parts: HashMap<DebugTypeSignature, u32>,
}

pub struct Package<'a> {
    sections: DwarfPackage<Reader<'a>>,
    /// In the order of the package's index. Each has its own share of the sections.
    type_units: Vec<Lazy<(Dwarf<Reader<'a>>, Unit<Reader<'a>>)>>,
}

type Lazy<T> = OnceLock<Option<Box<T>>>;

/// `None` if the unit is no skeleton, or its split unit cannot be found.
pub fn open<'a>(units: &Units<'a>, skeleton: &Unit<Reader<'a>>) -> Option<SplitUnit<'a>> {
    let id = skeleton.dwo_id?;
    let Some(mut split) = in_package(units, id).or_else(|| in_dwo_file(units, skeleton, id)) else {
        units.files.finder.report_missing();
        return None;
    };
    split.unit.copy_relocated_attributes(skeleton);
    Some(split)
}

fn in_package<'a>(units: &Units<'a>, id: DwoId) -> Option<SplitUnit<'a>> {
    let dwarf = package(units)?.sections.find_cu(id, &units.dwarf).ok()?;
    unit_with_id(dwarf?, None, id)
}

fn in_dwo_file<'a>(
    units: &Units<'a>,
    skeleton: &Unit<Reader<'a>>,
    id: DwoId,
) -> Option<SplitUnit<'a>> {
    let name = skeleton.dwo_name().ok()?;
    let name = units.dwarf.attr_string(skeleton, name?).ok()?;
    let folder = path_from(skeleton.comp_dir.map_or(&[], |folder| folder.slice()));
    let paths = units.files.finder.dwo_paths(&folder.join(path_from(name.slice())));
    for file in open_each(units.files, paths) {
        let mut dwarf = units.files.load(file, DwarfFileType::Dwo);
        dwarf.make_dwo(&units.dwarf);
        if let Some(split) = unit_with_id(dwarf, Some(file), id) {
            return Some(split);
        }
        log::debug!("passed over {}: it is of another build", printable_path(&file.path));
    }
    None
}

impl<'a> SplitUnit<'a> {
    /// The compilation unit for 0, or else a type unit.
    pub fn part<'s>(&'s self, units: &'s Units<'a>, part: u32) -> Option<UnitRef<'s, Reader<'a>>> {
        let Some(place) = (part as usize).checked_sub(1) else {
            return Some(UnitRef::new(&self.dwarf, &self.unit));
        };
        if self.file.is_some() {
            let (header, unit) = self.type_headers().all.get(place)?;
            let open = || Some(Box::new(open_unit(&self.dwarf, *header)?.0));
            return Some(UnitRef::new(&self.dwarf, unit.get_or_init(open).as_deref()?));
        }
        let Package { sections, type_units } = package(units)?;
        let open = || {
            let dwarf = sections.tu_sections(part, &units.dwarf).ok()?;
            let (unit, _) = open_unit(&dwarf, headers(&dwarf, None).next()?)?;
            Some(Box::new((dwarf, unit)))
        };
        let (dwarf, unit) = type_units.get(place)?.get_or_init(open).as_deref()?;
        Some(UnitRef::new(dwarf, unit))
    }

    /// The part that has a type, and the type's offset in it.
    pub fn find_type(
        &self,
        units: &Units<'a>,
        signature: DebugTypeSignature,
    ) -> Option<(u32, UnitOffset)> {
        let part = match self.file {
            Some(_) => *self.type_headers().parts.get(&signature)?,
            None => package(units)?.sections.tu_index.find(signature.0)?,
        };
        let (_, offset) = signed_type(&self.part(units, part)?.header)?;
        Some((part, offset))
    }

    fn type_headers(&self) -> &TypeHeaders<'a> {
        self.type_headers.get_or_init(|| {
            let all: Vec<_> =
                headers(&self.dwarf, self.file).map(|header| (header, Lazy::new())).collect();
            let numbered = all.iter().zip(1..);
            let parts = numbered
                .filter_map(|((header, _), part)| Some((signed_type(header)?.0, part)))
                .collect();
            TypeHeaders { all, parts }
        })
    }
}

/// In a `.dwo` file, GCC gives each unit a section of its own, and all of them one name.
fn headers<'a>(
    dwarf: &Dwarf<Reader<'a>>,
    file: Option<&'a ElfFile>,
) -> impl Iterator<Item = UnitHeader<Reader<'a>>> + use<'a> {
    let (mut infos, mut types) = (vec![dwarf.debug_info], vec![dwarf.debug_types]);
    if let Some(file) = file {
        let named = |name: &'static str| {
            let sections = file.sections.iter().filter(move |section| section.name == name);
            sections.map(|section| Reader::new(section.bytes(), gimli_endian(file.big_endian)))
        };
        infos = named(".debug_info.dwo").map(DebugInfo::from).collect();
        types = named(".debug_types.dwo").map(DebugTypes::from).collect();
    }
    let units = infos.into_iter().flat_map(|section| section.units().map_while(Result::ok));
    units.chain(types.into_iter().flat_map(|section| section.units().map_while(Result::ok)))
}

fn package<'a, 'b>(units: &'b Units<'a>) -> Option<&'b Package<'a>> {
    let open = || {
        let file = open_each(units.files, units.files.finder.package_paths()).next()?;
        // A unit's share is cut out of every section, so none may be left out.
        let load = |id: SectionId| Ok::<_, gimli::Error>(units.files.section(file, id.dwo_name()));
        let sections = DwarfPackage::load(load, units.files.section(file, None)).ok()?;
        // An index without columns takes no room for its rows, however many it claims.
        let count = (sections.tu_index.unit_count() as usize).min(file.bytes.len() / 8);
        Some(Package { sections, type_units: (0..count).map(|_| Lazy::new()).collect() })
    };
    units.package.get_or_init(open).as_ref()
}

/// Opens the files one at a time, as they are asked for.
fn open_each(files: &Files, paths: Vec<PathBuf>) -> impl Iterator<Item = &ElfFile> {
    paths.into_iter().filter_map(|path| match ElfFile::open(&path) {
        Ok(file) => Some(&files.split[files.split.push(file)]),
        Err(error) => {
            log::debug!("passed over {}: {error}", printable_path(&path));
            None
        }
    })
}

fn unit_with_id<'a>(
    dwarf: Dwarf<Reader<'a>>,
    file: Option<&'a ElfFile>,
    id: DwoId,
) -> Option<SplitUnit<'a>> {
    let compilations = headers(&dwarf, file).filter(|header| signed_type(header).is_none());
    let mut units = compilations.filter_map(|header| open_unit(&dwarf, header));
    let (unit, _) = units.find(|(unit, _)| unit.dwo_id == Some(id))?;
    Some(SplitUnit { dwarf, unit, file, type_headers: OnceLock::new() })
}
