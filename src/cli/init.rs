//! `standin init`.

use std::{
    fmt::Write as _,
    fs,
    io::{self, Write},
    path::Path,
};

use super::{Exit, output::say};
use crate::config::{DEFAULT_KEY_ENV, Env, Key, Sources};

/// Write a config for the keys in your environment, and an .env beside it
#[derive(clap::Args)]
pub struct Args {
    /// Write the config for this provider, whatever keys there are
    #[arg(value_parser = PRESETS.map(|preset| preset.name), ignore_case = true)]
    preset: Option<String>,
    #[arg(long = "preset", hide = true, conflicts_with = "preset", value_parser = PRESETS.map(|preset| preset.name))]
    preset_flag: Option<String>,
}

#[derive(Clone, Copy)]
struct Preset {
    name: &'static str,
    base_url: &'static str,
    key: Option<&'static str>,
    models: &'static [&'static str],
}

#[rustfmt::skip]
const PRESETS: [Preset; 6] = [
    Preset { name: "holysheep", base_url: "https://api.holysheep.ai/v1", key: Some(DEFAULT_KEY_ENV), models: &["gpt-5.5", "deepseek-v4"] },
    Preset { name: "openai", base_url: "https://api.openai.com/v1", key: Some("OPENAI_API_KEY"), models: &["gpt-5.5", "gpt-5.2"] },
    Preset { name: "anthropic", base_url: "https://api.anthropic.com/v1", key: Some("ANTHROPIC_API_KEY"), models: &["claude-opus-4-5", "claude-sonnet-4-5"] },
    Preset { name: "openrouter", base_url: "https://openrouter.ai/api/v1", key: Some("OPENROUTER_API_KEY"), models: &["openai/gpt-5.5", "deepseek/deepseek-v4-pro"] },
    Preset { name: "deepseek", base_url: "https://api.deepseek.com/v1", key: Some("DEEPSEEK_API_KEY"), models: &["deepseek-v4-pro", "deepseek-flash"] },
    Preset { name: "local", base_url: "http://127.0.0.1:8080/v1", key: None, models: &["local"] },
];

const AUTO_ROUTE: &str = r#"
# Ask for the model "auto" to send only hard tasks to the default route.
[routes.auto]
rules = [
  { mode = "plan", route = "default" },
  { min_chars = 800, route = "default" },
  { hard_keyword = true, route = "default" },
]
otherwise = "economy""#;

impl Args {
    pub fn run(self, sources: &Sources) -> Result<(), Exit> {
        let flags = &sources.overrides;
        if [
            &flags.upstream,
            &flags.api_key_env,
            &flags.primary,
            &flags.listen,
        ]
        .iter()
        .any(|flag| flag.is_some())
            || !flags.fallback.is_empty()
        {
            return Err(Exit::usage(
                "init takes only a preset and --config; edit the file that it writes for the rest",
            ));
        }
        let env = sources.process_env.clone().over(sources.file_env()?);
        let key_of = |preset: &Preset| Key::from_env(&env, preset.key?).ok();
        let named = self.preset.or(self.preset_flag);
        let wanted = |preset: &Preset| {
            named.as_ref().map_or_else(
                || key_of(preset).is_some(),
                |name| name.eq_ignore_ascii_case(preset.name),
            )
        };
        let mut presets: Vec<_> = PRESETS.into_iter().filter(wanted).collect();
        if presets.is_empty() {
            let others = PRESETS.map(|preset| preset.name)[1..].join(", ");
            say(format!(
                "No provider key is set, so this is for {}. `standin init NAME` also knows {others}.",
                PRESETS[0].name
            ));
            presets.push(PRESETS[0]);
        }

        let config_file = &sources.config_file;
        let env_file = sources.dot_env();
        create_private(config_file, &config_text(&presets, &env)).map_err(|error| {
            match error.kind() {
                io::ErrorKind::AlreadyExists => Exit::at(
                    config_file,
                    "is already there. Edit it, or name another with --config.",
                ),
                _ => Exit::at(config_file, error),
            }
        })?;
        say(format!("Wrote {}", config_file.display()));

        let line = |preset: &Preset| {
            Some(env_line(
                preset.key?,
                key_of(preset).as_ref().map_or("", Key::expose),
            ))
        };
        let lines: String = presets.iter().filter_map(line).collect();
        match create_private(
            &env_file,
            &format!("# Keys for standin. Keep this file private.\n{lines}"),
        ) {
            Ok(()) => say(format!("Wrote {}", env_file.display())),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                say(format!("Kept {}", env_file.display()))
            }
            Err(error) => return Err(Exit::at(&env_file, error)),
        }
        let stored = sources.file_env()?;
        for missing in presets
            .iter()
            .filter_map(|preset| preset.key)
            .filter(|name| Key::from_env(&stored, name).is_err())
        {
            say(format!("Put your key in that file, as {missing}=..."));
        }
        say("Next: `standin doctor`, then `standin service install` and `standin connect cline`.");
        Ok(())
    }
}

fn config_text(presets: &[Preset], env: &Env) -> String {
    let mut text =
        "# standin reads this file again when it changes. `standin doctor` checks it.\n".to_owned();
    for preset in presets {
        let moved = env
            .get("HOLYSHEEP_BASE_URL")
            .filter(|_| preset.key == Some(DEFAULT_KEY_ENV));
        let _ = writeln!(
            text,
            "\n[providers.{}]\nbase_url = {}",
            preset.name,
            toml::Value::from(moved.unwrap_or(preset.base_url))
        );
        if let Some(key) = preset.key {
            let _ = writeln!(
                text,
                "api_key_env = \"{key}\" # its value is in .env, beside this file"
            );
        }
        if preset.name == "anthropic" {
            text += "protocol = \"anthropic\"\n";
        }
    }
    // Every provider's best model comes before anyone's second, since an outage takes a provider's models together.
    let ranked = (0..2).flat_map(|rank| {
        presets
            .iter()
            .filter_map(move |preset| Some((preset.name, *preset.models.get(rank)?)))
    });
    let mut names: Vec<String> = Vec::new();
    text += "\n# To see costs, give each model `price = { input = 9, output = 27 }`, in dollars for a million tokens.";
    for (provider, id) in ranked {
        let name = if names.iter().any(|name| name == id) {
            format!("{id}-{provider}")
        } else {
            id.to_owned()
        };
        let _ = writeln!(text, "\n[models.\"{name}\"]\nprovider = \"{provider}\"");
        if name != id {
            let _ = writeln!(text, "id = \"{id}\"");
        }
        names.push(name);
    }
    let _ = writeln!(
        text,
        "\n# Tried in this order.\n[routes.default]\nmodels = {names:?}"
    );
    if names.len() > 1 {
        names.rotate_left(presets.len());
        let _ = writeln!(text, "\n[routes.economy]\nmodels = {names:?}\n{AUTO_ROUTE}");
    }
    text
}

pub fn env_line(name: &str, value: &str) -> String {
    let needs_quotes = value.contains([' ', '#']) || value.starts_with(['"', '\'']);
    let quote = match (needs_quotes, value.contains('\'')) {
        (false, _) => "",
        (true, false) => "'",
        (true, true) => "\"",
    };
    format!("{name}={quote}{value}{quote}\n")
}

pub fn private_file() -> fs::OpenOptions {
    let mut options = fs::OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

fn create_private(path: &Path, text: &str) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    private_file()
        .write(true)
        .create_new(true)
        .open(path)?
        .write_all(text.as_bytes())
}
