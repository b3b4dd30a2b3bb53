//! API keys and other secrets. A [`Key`] is read from a variable, cleaned of copy-and-paste debris,
//! and hidden from `Debug`. This file also redacts keys from text and generates client keys.

use std::fmt::Write;

use aws_lc_rs::{
    digest::{SHA256, digest},
    rand,
};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::{Env, env::trim};

const REDACTED: &str = "[redacted]";
/// Providers quote keys in part, so text that has this many of a key's first bytes is redacted to
/// the end of the word.
const SECRET_PREFIX_LEN: usize = 8;

/// A secret, and the variable that it came from.
#[derive(Clone, Debug)]
pub struct Key {
    pub variable: String,
    /// Whether whitespace, quotes or a `Bearer ` prefix had to be removed.
    pub trimmed: bool,
    value: SecretString,
}

impl Key {
    pub fn from_env(env: &Env, variable: &str) -> Result<Self, KeyFault> {
        Self::new(env.get(variable).ok_or(KeyFault::Missing)?, variable)
    }

    /// `variable` says where the key came from, for messages.
    pub fn new(given: &str, variable: &str) -> Result<Self, KeyFault> {
        let value = trim(trim(given).trim_matches(['"', '\'', '`', '“', '”', '‘', '’']));
        let value = value.strip_prefix("Bearer ").unwrap_or(value);
        if value.is_empty() {
            Err(KeyFault::Missing)
        } else if value.contains("://")
            && ["op:", "keychain:", "vault:", "secret:", "sm:"]
                .iter()
                .any(|scheme| value.starts_with(scheme))
        {
            Err(KeyFault::Reference)
        } else if is_placeholder(value, variable) {
            Err(KeyFault::Placeholder)
        } else if !value.bytes().all(|byte| byte.is_ascii_graphic()) {
            Err(KeyFault::Malformed)
        } else {
            Ok(Self {
                variable: variable.to_owned(),
                trimmed: value != given,
                value: value.into(),
            })
        }
    }

    pub fn expose(&self) -> &str {
        self.value.expose_secret()
    }

    /// `text` without this key.
    pub fn redact(&self, text: String) -> String {
        redact(text, self.expose())
    }

    /// Whether this is the token of a Claude subscription, which Anthropic's terms forbid us to carry.
    pub fn is_claudes_login(&self) -> bool {
        self.expose().starts_with("sk-ant-oat")
    }
}

/// Replaces `secret` in `text`, whether it is whole, has JSON-escaped slashes or is partly masked.
pub fn redact(text: String, secret: &str) -> String {
    // A short value such as "none" is no secret, and removing it would garble the message.
    if secret.len() < 6 {
        return text;
    }
    let text = text
        .replace(secret, REDACTED)
        .replace(&secret.replace('/', "\\/"), REDACTED);
    let Some(prefix) = secret.get(..SECRET_PREFIX_LEN) else {
        return text;
    };
    let mut pieces = text.split(prefix);
    let first = pieces.next().unwrap_or_default().to_owned();
    let in_key = |c: char| c.is_ascii_alphanumeric() || "-_*.+/=%".contains(c);
    pieces.fold(first, |text, piece| {
        text + REDACTED + piece.trim_start_matches(in_key)
    })
}

/// Whether `value` is sample text, such as `YOUR_API_KEY` or `sk-...`, and not a real key.
fn is_placeholder(value: &str, variable: &str) -> bool {
    let lower = value.to_lowercase().replace(['-', ' '], "_");
    let body = lower
        .strip_prefix("sk_")
        .or(lower.strip_prefix("cr_"))
        .unwrap_or(&lower);
    value == variable
        || value.starts_with(['<', '$'])
        || value.ends_with("...")
        || body.chars().all(|c| "x*._".contains(c))
        || [
            "your_", "yourapi", "yourkey", "paste_", "insert_", "replace_",
        ]
        .iter()
        .any(|start| body.starts_with(start))
        || ["changeme", "change_me", "todo", "placeholder", "api_key"].contains(&body)
        || body.ends_with("_here")
}

/// Generates a client key, or `None` if the system has no random bytes. With 256 random bits, the
/// key can safely be stored as an unsalted hash.
pub fn new_key() -> Option<String> {
    let random: [u8; 32] = rand::generate(&rand::SystemRandom::new()).ok()?.expose();
    Some(format!("sk-standin-{}", sha256_hex(&random)))
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    hex(digest(&SHA256, bytes).as_ref())
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}

/// Why a variable does not hold a usable key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyFault {
    Missing,
    Placeholder,
    /// The address of a secret in a password manager, such as `op://vault/item/field`.
    Reference,
    Malformed,
}

#[derive(Clone, Debug)]
pub struct KeyProblem {
    pub variable: String,
    pub fault: KeyFault,
}

impl KeyFault {
    /// The fault as a phrase to follow the variable's name.
    pub fn words(self) -> &'static str {
        match self {
            Self::Missing => "is not set",
            Self::Placeholder => "holds a placeholder",
            Self::Reference => {
                "holds a password manager's reference and no key, so it needs `api_key_command`"
            }
            Self::Malformed => "has whitespace or a non-ASCII character inside it",
        }
    }
}

/// The secret in a header or a query parameter, if its name and length suggest that it holds one.
pub(super) fn secret_in<'a>(name: &str, value: &'a str) -> Option<&'a str> {
    let name = name.to_lowercase();
    let is_a_secrets_name = ["key", "token", "auth", "secret", "sig", "code"]
        .iter()
        .any(|word| name.contains(word));
    // A short value is more likely a setting, such as the kind of authentication.
    let last_word = value.rsplit(' ').next();
    last_word.filter(|word| is_a_secrets_name && word.len() >= 10)
}

/// The URL's password, and the values in its query that look like secrets.
pub fn secrets_in_url(url: &Url) -> impl Iterator<Item = &str> {
    let pairs = url.query().unwrap_or_default().split('&');
    pairs
        .filter_map(|pair| pair.split_once('='))
        .filter_map(|(name, value)| secret_in(name, value))
        .chain(url.password())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(value: &str) -> Result<Key, KeyFault> {
        Key::from_env(&Env::from_iter([("K", value)]), "K")
    }

    #[test]
    fn stray_characters_are_trimmed() {
        for given in [
            " sk-1 ",
            "sk-1\r\n",
            "\"sk-1\"",
            "' sk-1 '\n",
            "“sk-1”",
            "\u{200b}sk-1",
            "Bearer sk-1",
        ] {
            assert_eq!(key(given).unwrap().expose(), "sk-1", "{given:?}");
        }
    }

    #[test]
    fn placeholders_are_not_keys() {
        for given in [
            "YOUR_HOLYSHEEP_API_KEY",
            "<key>",
            "sk-...",
            "sk-xxxx",
            "your-key-here",
            "${K}",
            "changeme",
        ] {
            assert_eq!(key(given).unwrap_err(), KeyFault::Placeholder, "{given}");
        }
        assert_eq!(key("sk-1 2").unwrap_err(), KeyFault::Malformed);
        assert_eq!(key("\"\"").unwrap_err(), KeyFault::Missing);
    }

    #[test]
    fn whole_and_partial_echoes_are_removed() {
        let key = key("sk-live-0123456789").unwrap();
        assert_eq!(
            redact(
                "bad: sk-live-0123456789, or sk-live-01***89!".into(),
                key.expose()
            ),
            "bad: [redacted], or [redacted]!"
        );
        assert!(!format!("{key:?}").contains("0123"));
    }
}
