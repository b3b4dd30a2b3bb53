//! Variables from the process and from `.env` files. The parser takes `NAME=value` lines with
//! optional `export`, quotes and comments. It is our own because dotenvy expands `$` in keys and
//! quotes them in errors.

use std::{collections::BTreeMap, path::Path};

use super::ConfigError;
use crate::system::variable_key;

/// A set of variables. It has no `Debug`, since values may be secrets.
#[derive(Clone, Default)]
pub struct Env(BTreeMap<String, String>);

impl Env {
    pub fn of_process() -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        std::env::vars_os().filter_map(text).collect()
    }

    /// Parses an env file; `path` is only for errors. Values are literal, since a key may hold `$`
    /// or `\`. Errors never quote the line.
    pub fn parse(path: &Path, text: &str) -> Result<Self, ConfigError> {
        let mut entries = Vec::new();
        let mut lines = text.lines().map(trim).zip(1..);
        while let Some((line, number)) = lines.next() {
            if line.is_empty() || line.starts_with(['#', ';']) || line.starts_with("```") {
                continue;
            }
            let failed = |why| ConfigError::new(format!("{}:{number}: {why}", path.display()));
            let (name, rest) = line
                .split_once('=')
                .ok_or_else(|| failed("expected NAME=value"))?;
            let name = trim(
                name.strip_prefix("export")
                    .filter(|n| n.starts_with([' ', '\t']))
                    .unwrap_or(name),
            );
            if name.is_empty() || name.contains(char::is_whitespace) {
                return Err(failed("expected NAME=value, with no spaces in the name"));
            }
            let value = match trim(rest).split_at_checked(1) {
                Some((quote @ ("\"" | "'"), opened)) => {
                    let mut value = opened.to_owned();
                    while !value.contains(quote) {
                        value.extend([
                            "\n",
                            lines
                                .next()
                                .ok_or_else(|| failed("the quote is never closed"))?
                                .0,
                        ]);
                    }
                    value.split(quote).next().unwrap_or_default().to_owned()
                }
                _ => {
                    let comment = rest
                        .match_indices('#')
                        .find(|(at, _)| rest[..*at].ends_with(char::is_whitespace));
                    trim(comment.map_or(rest, |(at, _)| &rest[..at])).to_owned()
                }
            };
            entries.push((name.to_owned(), value));
        }
        Ok(entries.into_iter().collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(&*variable_key(name)).map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// These variables, and those of `weaker` that are not set here.
    pub fn over(self, mut weaker: Self) -> Self {
        weaker.0.extend(self.0);
        weaker
    }
}

/// An empty variable counts as unset, so that it cannot hide a real value in a weaker layer.
impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Env {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(entries: I) -> Self {
        let entries = entries
            .into_iter()
            .map(|(name, value)| (variable_key(&name.into()).into_owned(), value.into()));
        Self(
            entries
                .filter(|(_, value): &(String, String)| !value.trim().is_empty())
                .collect(),
        )
    }
}

/// Trims whitespace, and the zero-width characters that come with text copied from a web page.
pub(super) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_value() {
        for text in [
            "KEY=a$b#c",
            "export KEY=a$b#c\n",
            "  KEY\u{a0}= a$b#c  # mine",
            "KEY=\"a$b#c\" # mine",
            "KEY='a$b#c'",
            "PEM=\"one\nKEY=two\"\nKEY=old\nKEY=a$b#c",
        ] {
            assert_eq!(
                Env::parse(Path::new(".env"), text).unwrap().get("KEY"),
                Some("a$b#c"),
                "{text}"
            );
        }
    }

    #[test]
    fn a_bad_line_is_named_but_not_quoted() {
        let error = Env::parse(Path::new(".env"), "A=1\nsk-secret")
            .err()
            .unwrap();
        assert_eq!(error.to_string(), ".env:2: expected NAME=value");
    }
}
