//! The text of `/proc/PID/maps`.

use bstr::ByteSlice;
use xunwind_model::region::Region;

/// The regions, in the order of their addresses.
pub fn parse(text: &[u8]) -> Vec<Region> {
    text.split(|&byte| byte == b'\n').filter_map(parse_line).collect()
}

fn parse_line(line: &[u8]) -> Option<Region> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || fields.next()?.to_str().ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = text()?.split_once('-')?;
    let (permissions, offset) = (text()?, hex(text()?)?);
    let (major, minor) = text()?.split_once(':')?;
    let inode = text()?.parse().ok()?;
    Some(Region {
        range: hex(start)?..hex(end)?,
        offset,
        is_readable: permissions.contains('r'),
        is_writable: permissions.contains('w'),
        is_executable: permissions.contains('x'),
        device: (hex(major)? as u32, hex(minor)? as u32),
        inode,
        // A line feed is the only character that the kernel escapes.
        name: fields.next().unwrap_or_default().trim_ascii_start().replace("\\012", "\n"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_spaces_and_line_feeds() {
        let text = b"1000-3000 r-xp 00002000 fe:01 77      /a b\\012c (deleted)\n\
                     4000-5000 rw-p 00000000 00:00 0 \n";
        let [file, anonymous] = &parse(text)[..] else { panic!("two regions") };
        assert_eq!((file.range.clone(), file.offset), (0x1000..0x3000, 0x2000));
        assert_eq!((file.device, file.inode), ((0xfe, 1), 77));
        assert_eq!(file.name, b"/a b\nc (deleted)");
        assert!(file.is_executable && !file.is_writable && file.is_deleted());
        assert!(anonymous.name.is_empty() && anonymous.is_writable && !anonymous.is_executable);
    }
}
