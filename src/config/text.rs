//! Reads a text file however an editor saved it.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

use super::ConfigError;

const MAX_FILE_BYTES: u64 = 4 << 20;

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<String>, ConfigError> {
    let failed =
        |why: &dyn std::fmt::Display| ConfigError::new(format!("{}: {why}", path.display()));
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(size) if size as u64 > MAX_FILE_BYTES => {
            Err(failed(&"larger than 4 MiB; is this the right file?"))
        }
        Ok(_) => decode(&bytes).map(Some).map_err(|why| failed(&why)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(failed(&error)),
    }
}

pub fn decode(bytes: &[u8]) -> Result<String, String> {
    // A byte order mark overrides this. Without one, UTF-16 shows in its first character.
    let unmarked = match bytes {
        [1..=0x7F, 0, ..] => UTF_16LE,
        [0, 1..=0x7F, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, encoding, is_malformed) = unmarked.decode(bytes);
    if is_malformed || encoding != UTF_8 && text.contains('\0') {
        let good_part = text.split(['\u{fffd}', '\0']).next().unwrap_or_default();
        let line = good_part.matches('\n').count() + 1;
        return Err(format!(
            "line {line} is not {}; save the file as UTF-8",
            encoding.name()
        ));
    }
    // Ctrl-Z is the end-of-file mark that old Windows tools append.
    let text = text
        .trim_start_matches('\u{feff}')
        .trim_end_matches('\u{1a}');
    Ok(text
        .replace("\r\r\n", "\n")
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_spellings_read_the_same() {
        let windows = "\u{feff}a = \"é\"\r\nb = 1\r\n";
        let wide =
            |unit: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(unit).collect::<Vec<_>>();
        let little = wide(u16::to_le_bytes);
        let big = wide(u16::to_be_bytes);
        for bytes in [windows.as_bytes(), &little, &big, &little[2..], &big[2..]] {
            assert_eq!(decode(bytes).unwrap(), "a = \"é\"\nb = 1\n");
        }
    }

    #[test]
    fn a_legacy_encoding_is_refused_with_its_line() {
        assert_eq!(
            decode(b"a = 1\n# caf\xe9\n").unwrap_err(),
            "line 2 is not UTF-8; save the file as UTF-8"
        );
    }
}
