//! Reading a text file as people save it, and showing text that others wrote.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::units::format_size;
use crate::{Context, room};

/// What libraries and peers say must not steer a terminal, and XML cannot hold it at all.
pub fn plain(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ")
}

/// All of a source, unless it is longer. The error is to follow its name.
pub fn bytes(source: std::io::Result<impl Read>, most: u64) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = source.and_then(|source| source.take(most + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot be read: {error}"))? as u64 > most {
        let most = format_size(most);
        return Err(format!("such a file is at most {most}; is this the right file?"));
    }
    Ok(bytes)
}

/// A file's text, as [`decode`] gives it. The error is to follow the file's name.
pub fn read(path: &Path, most_bytes: u64) -> Result<String, String> {
    decode(&bytes(File::open(path), most_bytes)?)
}

/// The bytes of a file that putget wrote. It may have any size for which there is memory.
pub fn stored(path: &Path) -> crate::Result<Vec<u8>> {
    /// Its records and their report take under 8 times its size, and two runs may be compared.
    const GROWTH: u64 = 16;
    let reading = format!("reading {}", path.display());
    let file = File::open(path).context(&reading)?;
    let len = file.metadata().context(&reading)?.len();
    room::check(len.saturating_mul(GROWTH))
        .map_err(|why| format!("that {why}"))
        .context(&reading)?;
    let mut bytes = Vec::new();
    file.take(len).read_to_end(&mut bytes).context(&reading)?;
    Ok(bytes)
}

/// The text without a byte order mark, and with `\n` for every line end.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let utf16 = |units: &[u8], read: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = units.as_chunks().0.iter().copied().map(read).collect();
        String::from_utf16(&units).map_err(|_| 1)
    };
    let text = match bytes {
        [0xff, 0xfe, units @ ..] => utf16(units, u16::from_le_bytes),
        [0xfe, 0xff, units @ ..] => utf16(units, u16::from_be_bytes),
        _ => str::from_utf8(bytes).map(String::from).map_err(|error| {
            1 + bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count()
        }),
    };
    let text =
        text.map_err(|line| format!("line {line} is not UTF-8 text; save the file as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_reads_the_same() {
        let saved = "\u{feff}é\r\nb\r";
        let little: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = saved.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [saved.as_bytes(), &little, &big] {
            assert_eq!(decode(bytes).unwrap(), "é\nb\n");
        }
        assert!(decode(b"a\nb\xe9").unwrap_err().starts_with("line 2 is not UTF-8"));
    }
}
