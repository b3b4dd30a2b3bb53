//! Writes JSON in one fixed spelling, the one that serde_json gives it, without building a tree.
//! Only a number that serde_json would round is copied as it is.
//!
//! The cache hashes this form, so that two spellings of one request find the same stored answer.

use std::io::{self, Write};

use serde_json::Value;

use super::Raw;

/// The members of one object are held in memory to be sorted.
const MOST_MEMBERS: usize = 100_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    AsGiven,
    Sorted,
}

pub fn write(out: &mut impl Write, value: Raw, order: Order) -> io::Result<()> {
    match value.bytes() {
        [] => out.write_all(b"null"),
        [b'[', ..] => {
            out.write_all(b"[")?;
            for (n, item) in value.items().enumerate() {
                out.write_all(if n > 0 { b"," } else { b"" })?;
                write(out, item, order)?;
            }
            out.write_all(b"]")
        }
        [b'{', ..] => {
            let mut members = Vec::new();
            value.members(|key, value| {
                members.extend((members.len() <= MOST_MEMBERS).then_some((key, value)))
            });
            if members.len() > MOST_MEMBERS {
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            write_object(out, members, order)
        }
        string @ [b'"', ..] if !has_optional_escapes(string) => out.write_all(string),
        number @ [b'-' | b'0'..=b'9', ..] => {
            let parsed: Value = value.get().ok_or(io::ErrorKind::InvalidData)?;
            let respelled = parsed.to_string();
            let is_exact = significant_digits(&respelled) == significant_digits(value.json());
            out.write_all(if is_exact {
                respelled.as_bytes()
            } else {
                number
            })
        }
        _ => Ok(serde_json::to_writer(
            out,
            &value.get::<Value>().ok_or(io::ErrorKind::InvalidData)?,
        )?),
    }
}

pub fn write_object(
    out: &mut impl Write,
    mut members: Vec<(impl AsRef<str>, Raw)>,
    order: Order,
) -> io::Result<()> {
    if order == Order::Sorted {
        // Of a repeated key the last counts.
        members.reverse();
        members.sort_by(|(a, _), (b, _)| a.as_ref().cmp(b.as_ref()));
        members.dedup_by(|(a, _), (b, _)| a.as_ref() == b.as_ref());
    }
    out.write_all(b"{")?;
    for (n, (key, value)) in members.into_iter().enumerate() {
        out.write_all(if n > 0 { b"," } else { b"" })?;
        serde_json::to_writer(&mut *out, key.as_ref())?;
        out.write_all(b":")?;
        write(out, value, order)?;
    }
    out.write_all(b"}")
}

/// The value without white space, with its members in their order. `None` if it holds a number or
/// an object that is too large.
pub fn compact(value: Raw) -> Option<String> {
    let mut out = Vec::with_capacity(value.bytes().len());
    write(&mut out, value, Order::AsGiven).ok()?;
    String::from_utf8(out).ok()
}

/// The digits of a number's mantissa, without the zeros at either end.
fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa
        .replace(['-', '.'], "")
        .trim_matches('0')
        .to_owned()
}

fn has_optional_escapes(string: &[u8]) -> bool {
    memchr::memchr_iter(b'\\', string).any(|at| matches!(string.get(at + 1), Some(b'u' | b'/')))
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::{json, testing::seeded};

    fn spellings() -> impl Strategy<Value = String> {
        let string = r#""([aB한]|\\n|\\/|\\\\|\\u0061|\\u001F|\\ud83d){0,3}""#;
        let leaf = prop_oneof![
            string,
            "null|true|-0|1\\.50|1E2|18446744073709551615|1\\.2345678901234568e-05"
        ];
        leaf.prop_recursive(3, 20, 4, move |inner| {
            let member =
                (string, inner.clone()).prop_map(|(key, value)| format!("{key} : {value}"));
            prop_oneof![
                vec(inner, 0..4).prop_map(|items| format!("[ {}]", items.join(" ,"))),
                vec(member, 0..4).prop_map(|members| format!("{{{} }}", members.join(",\n"))),
            ]
        })
    }

    #[test]
    fn a_number_that_parsing_would_round_keeps_its_digits() {
        for number in [
            "18446744073709551616",
            "-9999999999999999999",
            "0.123456789012345678",
            "900719925474099.3",
            "1234567890.1234568",
            "1e-999",
            "1.23456789012345678901e-5",
        ] {
            assert_eq!(compact(Raw::new(number.as_bytes())).unwrap(), number);
        }
    }

    proptest! {
        #![proptest_config(seeded(1000))]

        /// The keys of stored answers depend on this.
        #[test]
        fn it_writes_what_a_sorted_tree_would(text in spellings()) {
            let mut tree: Value = json::decode(text.as_bytes()).unwrap();
            prop_assert_eq!(&compact(Raw::new(text.as_bytes())).unwrap().parse::<Value>().unwrap(), &tree);
            tree.sort_all_objects();
            let mut written = Vec::new();
            write(&mut written, Raw::new(text.as_bytes()), Order::Sorted).unwrap();
            prop_assert_eq!(String::from_utf8(written).unwrap(), tree.to_string());
        }
    }
}
