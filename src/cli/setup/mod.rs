//! The commands that write a config: `init` creates one, and `add` extends one.
//!
//! For each vendor, `survey` finds the address and key and fetches the list of models, and `pick`
//! chooses from that list. `draft` puts the result into TOML, and `env_file` puts the keys in the `.env` beside it. They never go into the config.

pub mod add;
mod address;
mod draft;
pub mod env_file;
pub mod init;
mod pick;
mod survey;

pub use self::draft::Draft;
use self::survey::FoundProvider;
use super::{Exit, output::say};
use crate::config::{Key, Sources, Vendor};

/// Parses a provider argument. If it is one of the vendor's other names, the table gets that name.
fn vendor_by_name(name: &str) -> Result<NamedVendor, String> {
    let known = || Vendor::names().collect::<Vec<_>>().join(", ");
    let vendor = Vendor::named(name).ok_or_else(|| format!("expected one of {}", known()))?;
    let table = vendor
        .other_names
        .iter()
        .find(|other| name.eq_ignore_ascii_case(other))
        .unwrap_or(&vendor.name);
    Ok(NamedVendor { vendor, table })
}

/// A vendor, and the name of its table in the config.
#[derive(Clone, Copy)]
pub struct NamedVendor {
    vendor: &'static Vendor,
    table: &'static str,
}

impl From<&'static Vendor> for NamedVendor {
    fn from(vendor: &'static Vendor) -> Self {
        Self {
            vendor,
            table: vendor.name,
        }
    }
}

/// Rejects flags such as `--upstream`, which would have no effect on the file that is written.
fn refuse_flags(sources: &Sources, command: &str) -> Result<(), Exit> {
    let flags = &sources.overrides;
    let single = [
        &flags.upstream,
        &flags.api_key_env,
        &flags.primary,
        &flags.listen,
    ];
    if single.iter().any(|flag| flag.is_some()) || !flags.fallback.is_empty() {
        return Err(Exit::usage(format!(
            "{command} takes only a provider and --config; edit the file that it writes for the rest"
        )));
    }
    Ok(())
}

/// Copies keys to the `.env`, since a service does not see the shell's variables. A key that is
/// missing gets an empty line for the user to fill in.
fn store_keys(found: &[FoundProvider], sources: &Sources) -> Result<(), Exit> {
    let stored = sources.file_env()?;
    let unstored: Vec<_> = found
        .iter()
        .filter_map(|found| Some((found.key_variable?, found.key.as_ref().map(Key::expose))))
        .filter(|(variable, _)| Key::from_env(&stored, variable).is_err())
        .collect();
    let lines: Vec<_> = unstored
        .iter()
        .filter(|(variable, key)| key.is_some() || stored.get(variable).is_none())
        .map(|(variable, key)| (*variable, key.unwrap_or_default()))
        .collect();
    let path = sources.dot_env();
    if !lines.is_empty() {
        env_file::add_variables(&path, &lines)?;
    }
    let copied: Vec<_> = unstored
        .iter()
        .filter(|(_, key)| key.is_some())
        .map(|(variable, _)| *variable)
        .collect();
    if !copied.is_empty() {
        say(format!(
            "Copied {} to {}, where a service finds them.",
            copied.join(", "),
            path.display()
        ));
    }
    for (variable, _) in unstored.iter().filter(|(_, key)| key.is_none()) {
        say(format!(
            "Put your key in {}, as {variable}=...",
            path.display()
        ));
    }
    Ok(())
}
