//! Adds keys to a `.env` file.

use std::path::Path;

use crate::{cli::Exit, config::read_text, system::files::replace};

/// Appends variables to a `.env` file. The whole file is rewritten as UTF-8, since it may be
/// UTF-16.
pub fn add_variables(path: &Path, variables: &[(&str, &str)]) -> Result<(), Exit> {
    let old = read_text(path)?;
    let old = old
        .as_deref()
        .unwrap_or("# Keys for standin. Keep this file private.");
    let lines: String = variables
        .iter()
        .map(|(name, value)| env_line(name, value))
        .collect();
    let text = format!("{}\n{lines}", old.trim_end_matches('\n'));
    replace(path, &text).map_err(|error| Exit::at(path, error))
}

fn env_line(name: &str, value: &str) -> String {
    let needs_quotes = value.contains([' ', '#']) || value.starts_with(['"', '\'']);
    let quote = match (needs_quotes, value.contains('\'')) {
        (false, _) => "",
        (true, false) => "'",
        (true, true) => "\"",
    };
    format!("{name}={quote}{value}{quote}\n")
}
