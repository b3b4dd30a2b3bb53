//! Finds where JSON values begin and end, without building anything.
//!
//! An agent's request is mostly long strings, so the scanner jumps from quote to quote. A body is
//! checked once, by [`check_object`]. The other functions trust their input: they skip the checks,
//! and stop early if it is malformed after all.

use serde::de::IgnoredAny;

pub const MAX_DEPTH: usize = 100;

/// Calls `visit` with the quoted key and the value of each member, and returns how many values there
/// are at all depths. `None` unless `json` is exactly one object.
pub fn check_object<'a>(
    json: &'a [u8],
    mut visit: impl FnMut(&'a [u8], &'a [u8]),
) -> Option<usize> {
    let mut scanner = Scanner::new(json);
    scanner.object(1, &mut visit)?;
    scanner.peek().is_none().then_some(scanner.values)
}

/// Calls `visit` with the quoted key and the value of each member of an object.
pub fn members<'a>(json: &'a [u8], mut visit: impl FnMut(&'a [u8], &'a [u8])) {
    Scanner::trusting(json).object(1, &mut visit);
}

/// How many values `json` has, at all depths.
pub fn count_values(json: &[u8]) -> usize {
    let mut scanner = Scanner::trusting(json);
    scanner.value(0);
    scanner.values
}

/// The items of an array, found lazily. For an item that is an object, `visit` is called with each
/// member and fills in a copy of `blank`, which is returned with the item.
pub fn items<'a, Notes>(
    json: &'a [u8],
    blank: Notes,
    visit: impl Fn(&mut Notes, &'a [u8], &'a [u8]),
) -> impl Iterator<Item = (&'a [u8], Notes)>
where
    Notes: Copy,
{
    let mut scanner = Scanner::trusting(json);
    let mut before = b'[';
    std::iter::from_fn(move || {
        scanner.eat(std::mem::replace(&mut before, b','))?;
        let mut notes = blank;
        let first = scanner.peek()?;
        let start = scanner.at;
        match first {
            b'{' => scanner.object(1, &mut |key, value| visit(&mut notes, key, value))?,
            _ => scanner.value(1).map(|_| ())?,
        }
        Some((&json[start..scanner.at], notes))
    })
}

struct Scanner<'a> {
    json: &'a [u8],
    /// The offset of the next byte to read.
    at: usize,
    /// Whether the insides of strings, numbers and literals are checked.
    validates: bool,
    /// How many values have been passed.
    values: usize,
}

impl<'a> Scanner<'a> {
    fn new(json: &'a [u8]) -> Self {
        Self {
            json,
            at: 0,
            validates: true,
            values: 0,
        }
    }

    fn trusting(json: &'a [u8]) -> Self {
        Self {
            validates: false,
            ..Self::new(json)
        }
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        self.skip_while(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r'));
        self.json.get(self.at).copied()
    }

    fn skip_while(&mut self, test: impl Fn(u8) -> bool) -> usize {
        let count = self.json[self.at..]
            .iter()
            .take_while(|&&byte| test(byte))
            .count();
        self.at += count;
        count
    }

    fn eat(&mut self, wanted: u8) -> Option<()> {
        (self.peek()? == wanted).then(|| self.at += 1)
    }

    fn value(&mut self, depth: usize) -> Option<&'a [u8]> {
        let first = self.peek()?;
        let start = self.at;
        self.values += 1;
        match first {
            b'"' => return self.string(),
            b'{' | b'[' if depth >= MAX_DEPTH => return None,
            b'{' => self.object(depth + 1, &mut |_, _| ())?,
            b'[' => self.list(*b"[]", |scanner| scanner.value(depth + 1).map(drop))?,
            _ => {
                let length =
                    self.skip_while(|byte| byte.is_ascii_alphanumeric() || b"-+.".contains(&byte));
                let is_valid =
                    || serde_json::from_slice::<IgnoredAny>(&self.json[start..self.at]).is_ok();
                if length == 0 || self.validates && !is_valid() {
                    return None;
                }
            }
        }
        Some(&self.json[start..self.at])
    }

    fn object(&mut self, depth: usize, visit: &mut dyn FnMut(&'a [u8], &'a [u8])) -> Option<()> {
        self.list(*b"{}", |scanner| {
            let key = scanner.string()?;
            scanner.eat(b':')?;
            scanner.value(depth).map(|value| visit(key, value))
        })
    }

    /// Reads a comma-separated sequence between two brackets, with `entry` for each element.
    fn list(
        &mut self,
        [open, close]: [u8; 2],
        mut entry: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.eat(open)?;
        if self.eat(close).is_some() {
            return Some(());
        }
        loop {
            entry(self)?;
            if self.eat(b',').is_none() {
                return self.eat(close);
            }
        }
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        self.eat(b'"')?;
        let start = self.at - 1;
        let rest = &self.json[self.at..];
        let length = string_length(rest)?;
        if self.validates && !is_valid_string(&rest[..length]) {
            return None;
        }
        self.at += length + 1;
        Some(&self.json[start..self.at])
    }
}

/// How far it is from the start of a string's inside to its closing quote.
fn string_length(text: &[u8]) -> Option<usize> {
    let is_escaped = |quote: usize| {
        let before = text[..quote].iter().rev();
        before.take_while(|&&byte| byte == b'\\').count() % 2 == 1
    };
    memchr::memchr_iter(b'"', text).find(|&quote| !is_escaped(quote))
}

/// Whether the inside of a string has no control character and no unknown escape.
fn is_valid_string(inside: &[u8]) -> bool {
    let mut rest = inside;
    while let Some(backslash) = memchr::memchr(b'\\', rest) {
        rest = match &rest[backslash + 1..] {
            [
                b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't',
                after @ ..,
            ] => after,
            [b'u', a, b, c, d, after @ ..]
                if [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit) =>
            {
                after
            }
            _ => return false,
        };
    }
    // Unlike `all`, a fold has no early exit, so the compiler can check many bytes at once.
    inside
        .iter()
        .fold(true, |valid, &byte| valid & (byte >= b' '))
}
