//! The ways in which one folder's path may be written in a request.
//!
//! Escapes and separators are dealt with by [`fold`], which both the folder and the request go
//! through. What is left, such as `~`, links and drive letters, gives a folder several spellings.

use std::path::Path;

/// Undoes JSON's `\uXXXX`, a URL's `%XX` and a shell's `\ `, and turns every other run of
/// backslashes into one slash. A run has any length, since JSON is often quoted inside JSON.
pub fn fold(mut text: &[u8]) -> Vec<u8> {
    let mut folded = Vec::with_capacity(text.len());
    while let Some(at) = memchr::memchr2(b'\\', b'%', text) {
        folded.extend_from_slice(&text[..at]);
        text = &text[at..];
        if let Some(after) = text.strip_prefix(b"%") {
            let escaped = hex(after, 2).map(|(byte, rest)| (byte as u8, rest));
            let (byte, rest) = escaped.unwrap_or((b'%', after));
            folded.push(if byte == b'\\' { b'/' } else { byte });
            text = rest;
        } else if let Some((c, rest)) = escaped_character(text) {
            let c = if c == '\\' { '/' } else { c };
            folded.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
            text = rest;
        } else {
            text = after_backslashes(text);
            if !matches!(text.first(), Some(b'/' | b' ')) {
                folded.push(b'/');
            }
        }
    }
    folded.extend_from_slice(text);
    folded
}

fn after_backslashes(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|&&byte| byte == b'\\').count()..]
}

/// Reads a `\uXXXX`, or two that make a surrogate pair.
fn escaped_character(text: &[u8]) -> Option<(char, &[u8])> {
    let unit = |text| hex(after_backslashes(text).strip_prefix(b"u")?, 4);
    let (first, rest) = unit(text)?;
    if let Some(c) = char::from_u32(first.into()) {
        return Some((c, rest));
    }
    let (second, rest) = unit(rest)?;
    Some((char::decode_utf16([first, second]).next()?.ok()?, rest))
}

fn hex(text: &[u8], digits: usize) -> Option<(u16, &[u8])> {
    let (number, rest) = text.split_at_checked(digits)?;
    Some((
        u16::from_str_radix(str::from_utf8(number).ok()?, 16).ok()?,
        rest,
    ))
}

/// Whether the text behind a matched path continues the folder's name. `~/shop` must not match
/// `~/shopping` or `~/shop.bak`.
pub fn goes_on_with_the_name(after: &[u8]) -> bool {
    let next = after.strip_prefix(b".").unwrap_or(after).first();
    next.is_some_and(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
}

/// The folded spellings of a folder from the config. A daemon may serve clients on other systems,
/// so a path in any system's form is taken.
pub fn of_folder(given: &str, home: Option<&Path>) -> Result<Vec<String>, &'static str> {
    let plain = |path: &Path| tidy(&path.to_string_lossy());
    let home = home.map(plain);
    let given = given.trim();
    let in_home = ["~/", "~\\", "$HOME/"]
        .iter()
        .find_map(|start| given.strip_prefix(start));
    let written = match (in_home.or((given == "~").then_some("")), &home) {
        (Some(rest), Some(home)) => tidy(&format!("{home}/{rest}")),
        _ if given.starts_with(['/', '\\']) || on_a_drive(given).is_some() => tidy(given),
        _ => return Err(r#"give the folder's full path, such as "~/work""#),
    };
    if on_a_drive(&written)
        .map_or(&*written, |(_, rest)| rest)
        .is_empty()
    {
        return Err("a root would match every request; name a folder below it");
    }
    let real = Path::new(&written)
        .canonicalize()
        .ok()
        .map(|path| plain(&path));
    let mut spellings = Vec::new();
    for path in real.into_iter().chain([written]) {
        let below_home = home.as_deref().and_then(|home| path.strip_prefix(home));
        if let Some(rest) = below_home.filter(|rest| rest.starts_with('/')) {
            spellings.extend(["~", "$HOME", "${HOME}"].map(|start| format!("{start}{rest}")));
        }
        // Git Bash writes C: as /c, and WSL as /mnt/c.
        spellings.extend(on_a_drive(&path).map(|(letter, rest)| format!("/{letter}{rest}")));
        spellings.push(path);
    }
    Ok(spellings)
}

fn on_a_drive(path: &str) -> Option<(&str, &str)> {
    path.split_once(':').filter(|(letter, _)| letter.len() == 1)
}

/// Folds a path, and removes `.`, `..`, doubled and closing slashes, and Windows's `\\?\`.
fn tidy(path: &str) -> String {
    let folded = fold(path.as_bytes());
    let mut parts = Vec::new();
    for part in str::from_utf8(&folded).unwrap_or(path).split('/') {
        match part {
            "" | "." | "?" => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    let path = parts.join("/");
    if path.is_empty() || on_a_drive(&path).is_some() {
        path
    } else {
        format!("/{path}")
    }
}
