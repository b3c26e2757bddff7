//! Split DWARF: the `.dwp` or `.dwo` file that holds what a skeleton unit stands for.

use super::files::section;
use super::unit::{open_unit, signed_type};
use super::{Index, Reader};
use foldhash::HashMap;
use gimli::{
    DebugInfo, DebugTypeSignature, DebugTypes, Dwarf, DwarfFileType, DwarfPackage, DwoId,
    SectionId, Unit, UnitHeader, UnitOffset, UnitRef,
};
use std::path::Path;
use std::sync::OnceLock;
use xunwind_debuginfo::elf::ElfFile;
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
    /// Places in `all`, from 1.
    parts: HashMap<DebugTypeSignature, u32>,
}

pub struct Package<'a> {
    sections: DwarfPackage<Reader<'a>>,
    /// By their rows in its index, each with its own share of the sections.
    type_units: Vec<Lazy<(Dwarf<Reader<'a>>, Unit<Reader<'a>>)>>,
}

type Lazy<T> = OnceLock<Option<Box<T>>>;

pub fn open<'a>(index: &Index<'a>, skeleton: &Unit<Reader<'a>>) -> Option<SplitUnit<'a>> {
    let id = skeleton.dwo_id?;
    let packaged =
        package(index).and_then(|package| package.sections.find_cu(id, &index.dwarf).ok()?);
    let found = packaged.and_then(|dwarf| unit_with_id(dwarf, None, id)).or_else(|| {
        let name = index.dwarf.attr_string(skeleton, skeleton.dwo_name().ok()??).ok()?;
        let folder = path_from(skeleton.comp_dir.map_or(&[], |folder| folder.slice()));
        files_at(index, &folder.join(path_from(&name))).find_map(|file| {
            let mut dwarf = index.files.load(file, DwarfFileType::Dwo);
            dwarf.make_dwo(&index.dwarf);
            unit_with_id(dwarf, Some(file), id)
        })
    });
    let Some(mut split) = found else {
        index.files.locator.warnings.add(format!(
            "{} lacks inlined frames and types where its .dwo files are missing or of another \
             build: give their folder to --binaries",
            printable_path(&index.files.recorded_path)
        ));
        return None;
    };
    split.unit.copy_relocated_attributes(skeleton);
    Some(split)
}

impl<'a> SplitUnit<'a> {
    /// The compilation unit for 0, or else a type unit.
    pub fn part<'s>(&'s self, index: &'s Index<'a>, part: u32) -> Option<UnitRef<'s, Reader<'a>>> {
        let Some(place) = (part as usize).checked_sub(1) else {
            return Some(UnitRef::new(&self.dwarf, &self.unit));
        };
        if self.file.is_some() {
            let (header, unit) = self.type_headers().all.get(place)?;
            let open = || Some(Box::new(open_unit(&self.dwarf, *header)?.0));
            return Some(UnitRef::new(&self.dwarf, unit.get_or_init(open).as_deref()?));
        }
        let Package { sections, type_units } = package(index)?;
        let open = || {
            let dwarf = sections.tu_sections(part, &index.dwarf).ok()?;
            let (unit, _) = open_unit(&dwarf, headers(&dwarf, None).next()?)?;
            Some(Box::new((dwarf, unit)))
        };
        let (dwarf, unit) = type_units.get(place)?.get_or_init(open).as_deref()?;
        Some(UnitRef::new(dwarf, unit))
    }

    /// The part that has a type, and the type's place in it.
    pub fn find_type(
        &self,
        index: &Index<'a>,
        signature: DebugTypeSignature,
    ) -> Option<(u32, UnitOffset)> {
        let part = match self.file {
            Some(_) => *self.type_headers().parts.get(&signature)?,
            None => package(index)?.sections.tu_index.find(signature.0)?,
        };
        Some((part, signed_type(&self.part(index, part)?.header)?.1))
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

fn package<'a, 'b>(index: &'b Index<'a>) -> Option<&'b Package<'a>> {
    let open = || {
        let file =
            files_at(index, &index.files.recorded_path.with_added_extension("dwp")).next()?;
        // A unit's share is cut out of every section, so none may be left out.
        let load = |id: SectionId| Ok::<_, gimli::Error>(section(file, id.dwo_name()));
        let sections = DwarfPackage::load(load, section(file, None)).ok()?;
        // An index without columns takes no room for its rows, however many it claims.
        let count = (sections.tu_index.unit_count() as usize).min(file.bytes.len() / 8);
        Some(Package { sections, type_units: (0..count).map(|_| Lazy::new()).collect() })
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
