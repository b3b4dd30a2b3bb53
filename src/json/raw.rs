//! A view of a JSON value that reads it where it lies. Each method scans only as much as it needs.

use std::borrow::Cow;

use serde::{Serialize, Serializer, de::DeserializeOwned, ser::Error};
use serde_json::{Value, value::RawValue};

use super::{decode, scan};

/// Bounds a tree to about 50 MB, at some 200 bytes a value. A conversation of a million tokens has
/// far fewer values than this.
const MOST_VALUES_IN_A_TREE: usize = 250_000;

/// A value has too many parts to be held as a tree, or a number that no tree can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLarge;

/// The bytes of one JSON value. A value that is absent or `null` is empty.
///
/// Asking a value for what its type does not have, such as a member of a number, gives nothing. So
/// lookups can be chained with no check in between.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Raw<'a>(&'a [u8]);

impl<'a> Raw<'a> {
    /// `json` is not checked. If it is malformed, reading stops at the fault.
    pub fn new(json: &'a [u8]) -> Self {
        Self(if json == b"null" { b"" } else { json })
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn json(self) -> &'a str {
        simdutf8::basic::from_utf8(self.0).unwrap_or_default()
    }

    pub fn is_absent(self) -> bool {
        self.0.is_empty()
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with(b"{")
    }

    pub fn is_list(self) -> bool {
        self.0.starts_with(b"[")
    }

    pub fn is_string(self) -> bool {
        self.0.starts_with(b"\"")
    }

    pub fn is_true(self) -> bool {
        self.0 == b"true"
    }

    /// The other value, if this one is absent.
    pub fn or(self, other: Self) -> Self {
        if self.is_absent() { other } else { self }
    }

    /// `None` if the value is absent, of another type, or too large for a tree.
    pub fn get<T: DeserializeOwned>(self) -> Option<T> {
        // Each value takes at least two bytes, so a short text needs no counting.
        let is_small = self.0.len() < 2 * MOST_VALUES_IN_A_TREE
            || scan::count_values(self.0) <= MOST_VALUES_IN_A_TREE;
        (is_small && !self.is_absent()).then(|| decode(self.0))?
    }

    /// The value as a tree, which is `Null` if it is absent.
    pub fn tree(self) -> Result<Value, TooLarge> {
        if self.is_absent() {
            return Ok(Value::Null);
        }
        self.get().ok_or(TooLarge)
    }

    /// The text of a string. It is borrowed unless it has an escape.
    pub fn text(self) -> Option<Cow<'a, str>> {
        match self.0 {
            [b'"', inside @ .., b'"'] if !inside.contains(&b'\\') => {
                simdutf8::basic::from_utf8(inside).ok().map(Cow::Borrowed)
            }
            [b'"', ..] => decode(self.0).map(Cow::Owned),
            _ => None,
        }
    }

    /// The text of a short string that is to be compared, such as a type. Empty for any other value.
    pub fn word(self) -> Cow<'a, str> {
        self.text().unwrap_or_default()
    }

    /// The named members of an object. Of a repeated key the last counts.
    pub fn pick<const N: usize>(self, names: [&str; N]) -> [Self; N] {
        let mut found = [Self::default(); N];
        scan::members(self.0, |key, value| note(&mut found, &names, key, value));
        found
    }

    pub fn member(self, name: &str) -> Self {
        self.pick([name])[0]
    }

    /// Calls `visit` with the key and the value of each member of an object.
    pub fn members(self, mut visit: impl FnMut(Cow<'a, str>, Self)) {
        scan::members(self.0, |key, value| {
            visit(Self(key).word(), Self::new(value))
        });
    }

    /// Each item of a list together with its named members, in one pass.
    pub fn each<const N: usize>(
        self,
        names: [&'static str; N],
    ) -> impl Iterator<Item = (Self, [Self; N])> {
        let visit = move |found: &mut [Self; N], key, value| note(found, &names, key, value);
        let items = scan::items(self.0, [Self::default(); N], visit);
        items.map(|(item, found)| (Self::new(item), found))
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        self.each([]).map(|(item, [])| item)
    }

    /// A copy in which each old part gives way to new JSON. The old parts must be views into this
    /// value, in the order in which they occur.
    pub fn replace(self, changes: &[(Self, impl AsRef<[u8]>)]) -> Vec<u8> {
        let mut pieces = Vec::new();
        let mut done = 0;
        for (old, new) in changes {
            let start = old.0.as_ptr().addr().wrapping_sub(self.0.as_ptr().addr());
            if let Some(between) = self.0.get(done..start) {
                pieces.extend([between, new.as_ref()]);
                done = start + old.0.len();
            }
        }
        pieces.extend(self.0.get(done..));
        pieces.concat()
    }
}

/// Stores `value` in `found`, if its key is among `names`.
fn note<'a>(found: &mut [Raw<'a>], names: &[&str], key: &[u8], value: &'a [u8]) {
    let key = Raw(key).word();
    if let Some(n) = names.iter().position(|name| *name == key) {
        found[n] = Raw::new(value);
    }
}

/// Writes the value's own bytes, so that long numbers and the order of members stay as they are.
impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.is_absent() {
            return serializer.serialize_none();
        }
        let value: &RawValue = serde_json::from_slice(self.0).map_err(S::Error::custom)?;
        value.serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_found_behind_an_escape_and_the_last_twin_wins() {
        let raw = Raw::new(br#"[ {"a":1, "\u0061": "x\u0079", "b": null}, 7, {"b":[ ]} ]"#);
        let found = raw
            .each(["a", "b"])
            .map(|(_, [a, b])| (a.word().into_owned(), b.json()));
        assert_eq!(
            found.collect::<Vec<_>>(),
            [("xy".into(), ""), ("".into(), ""), ("".into(), "[ ]")]
        );
        assert_eq!(Raw::new(b"[ ]").items().count(), 0);
    }

    #[test]
    fn picking_from_each_object_keeps_them_apart() {
        let array = br#"[{"a":1,"b":{"a":9}}, {"c":[{"a":9}]}, {"b":2}, {"a":3,"a":null,"b":4}]"#;
        let rows = Raw::new(array)
            .each(["a", "b"])
            .map(|(_, row)| row.map(Raw::json));
        assert_eq!(
            rows.collect::<Vec<_>>(),
            [["1", r#"{"a":9}"#], ["", ""], ["", "2"], ["", "4"]]
        );
    }
}
