//! Finds where an agent's own settings choose a provider.
//!
//! Such a choice is often an employer's. If `run` replaced it, or the agent followed it past standin,
//! code would go where its owner did not mean it to. So `run` stops, and lets the user decide.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use serde_json::Value;
use url::Url;

use super::{
    Agent,
    codex::{OwnSetup, flag},
};
use crate::config::{self, Config, Env, Provider, Vendor};

/// Variables that send Claude Code straight to a cloud.
pub const CLAUDE_CLOUDS: [&str; 5] = [
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_VERTEX",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
];

pub struct OwnChoice {
    /// The file, or "the environment" or "the command line".
    pub place: String,
    pub setting: String,
    /// A URL, or a provider's name.
    pub provider: String,
    pub effect: Effect,
}

/// What `run` can do about an agent's own choice of provider.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    /// standin takes the provider's place. That is a conflict only if standin lacks the provider.
    Replaced,
    /// The choice would bypass standin, and `run` overrides it.
    Overridden,
    /// The choice bypasses standin, and `run` cannot override it, even with `--anyway`.
    Binding,
}

impl OwnChoice {
    /// Whether the user should hear of the choice before the agent starts.
    pub fn conflicts_with(&self, config: &Config) -> bool {
        let url = Url::parse(&self.provider).ok().filter(Url::has_host);
        let is_standin = self.provider == "standin"
            || url.as_ref().is_some_and(|url| {
                Provider::is_loopback(url) && url.port() == Some(config.settings.listen.0.port())
            });
        let is_configured = config.providers.values().any(|provider| match &url {
            Some(url) => url.origin() == provider.base_url.origin(),
            None => provider.vendor.is_some() && provider.vendor == Vendor::named(&self.provider),
        });
        match self.effect {
            Effect::Replaced => !is_standin && !is_configured,
            Effect::Overridden => !is_standin,
            Effect::Binding => true,
        }
    }
}

/// Looks through the places that an agent reads its settings from.
pub struct Search<'a> {
    env: &'a Env,
    arguments: &'a [OsString],
    home: PathBuf,
    /// The working directory and those above it.
    folders: Vec<PathBuf>,
    found: Vec<OwnChoice>,
}

const ENVIRONMENT: &str = "the environment";
const COMMAND_LINE: &str = "the command line";

impl<'a> Search<'a> {
    pub fn run(agent: Agent, env: &'a Env, arguments: &'a [OsString]) -> Vec<OwnChoice> {
        let folders = std::env::current_dir()
            .unwrap_or_default()
            .ancestors()
            .map(Path::to_owned)
            .collect();
        let home = etcetera::home_dir().unwrap_or_default();
        let mut search = Self {
            env,
            arguments,
            home,
            folders,
            found: Vec::new(),
        };
        match agent {
            Agent::Claude => search.claude(),
            Agent::Codex => search.codex(),
            Agent::Opencode => search.opencode(),
            Agent::Aider => search.aider(),
            Agent::Cline => search.cline(),
        }
        search.found
    }

    fn add(&mut self, place: &str, setting: &str, provider: &str, effect: Effect) {
        self.found.push(OwnChoice {
            place: place.into(),
            setting: setting.into(),
            provider: provider.into(),
            effect,
        });
    }

    /// The path and text of each file with one of these names in the folders, and of `others`.
    fn files(
        &self,
        names: &[&str],
        others: impl IntoIterator<Item = PathBuf>,
    ) -> Vec<(String, String)> {
        let in_folders = self
            .folders
            .iter()
            .flat_map(|folder| names.iter().map(|name| folder.join(name)));
        let paths: indexmap::IndexSet<_> = in_folders.chain(others).collect();
        let read =
            |path: PathBuf| Some((path.display().to_string(), config::read_text(&path).ok()??));
        paths.into_iter().filter_map(read).collect()
    }

    fn claude(&mut self) {
        let env = self.env;
        self.claude_variables(
            ENVIRONMENT,
            |name| env.get(name).map(String::from),
            Effect::Replaced,
        );
        let own = claude_folder(env).join("settings.json");
        let files = self.files(
            &[".claude/settings.json", ".claude/settings.local.json"],
            [own],
        );
        let mut settings: Vec<_> = files
            .into_iter()
            .map(|file| (file, Effect::Replaced))
            .collect();
        let managed = [
            "/etc/claude-code",
            "/Library/Application Support/ClaudeCode",
            r"C:\Program Files\ClaudeCode",
        ];
        let mut binding = self.files(
            &[],
            managed.map(|folder| Path::new(folder).join("managed-settings.json")),
        );
        if let Some(given) = flag(self.arguments, "--settings", "--settings") {
            binding.extend(self.files(&[], [PathBuf::from(&given)]));
            binding.push((COMMAND_LINE.into(), given));
        }
        settings.extend(binding.into_iter().map(|file| (file, Effect::Binding)));
        for ((place, text), effect) in settings {
            let settings = lenient_json(&text);
            let value = |name: &str| {
                settings["env"]
                    .get(name)
                    .map(|value| value.as_str().map_or(value.to_string(), String::from))
            };
            self.claude_variables(&place, value, effect);
        }
    }

    fn claude_variables(
        &mut self,
        place: &str,
        value: impl Fn(&str) -> Option<String>,
        effect: Effect,
    ) {
        let is_on = |value: String| !["", "0", "false"].contains(&value.trim());
        for name in CLAUDE_CLOUDS
            .into_iter()
            .filter(|name| value(name).is_some_and(is_on))
        {
            self.add(
                place,
                name,
                &name.trim_start_matches("CLAUDE_CODE_USE_").to_lowercase(),
                effect,
            );
        }
        if let Some(url) = value("ANTHROPIC_BASE_URL").filter(|url| !url.is_empty()) {
            self.add(place, "ANTHROPIC_BASE_URL", &url, effect);
        }
    }

    fn codex(&mut self) {
        if let Some((setting, provider)) = OwnSetup::read(self.env, self.arguments).destination {
            self.add("Codex's config.toml", setting, &provider, Effect::Replaced);
        }
        let arguments = self.arguments.iter().filter_map(|word| word.to_str());
        for word in arguments.map(|word| word.trim_start_matches("--config=")) {
            match word.split_once('=') {
                Some((key @ ("model_provider" | "openai_base_url"), value)) => self.add(
                    COMMAND_LINE,
                    key,
                    value.trim_matches(['"', '\'']),
                    Effect::Binding,
                ),
                None if word == "--oss" => {
                    self.add(COMMAND_LINE, word, "a local server", Effect::Binding)
                }
                _ => {}
            }
        }
    }

    fn opencode(&mut self) {
        const NAMES: [&str; 4] = [
            "opencode.json",
            "opencode.jsonc",
            ".opencode/opencode.json",
            ".opencode/opencode.jsonc",
        ];
        let folder = self
            .env
            .get("XDG_CONFIG_HOME")
            .map_or(self.home.join(".config"), PathBuf::from)
            .join("opencode");
        let own = NAMES[..2].iter().map(|name| folder.join(name));
        for (place, text) in self.files(
            &NAMES,
            own.chain(self.env.get("OPENCODE_CONFIG").map(PathBuf::from)),
        ) {
            let settings = lenient_json(&text);
            let agents = settings["agent"].as_object().into_iter().flatten();
            let of_agents = agents.map(|(name, agent)| {
                (
                    format!("agent.{name}.model"),
                    &agent["model"],
                    Effect::Overridden,
                )
            });
            let usual = [
                ("model".into(), &settings["model"], Effect::Replaced),
                (
                    "small_model".into(),
                    &settings["small_model"],
                    Effect::Overridden,
                ),
            ];
            for (setting, model, effect) in usual.into_iter().chain(of_agents) {
                if let Some((provider, _)) = model.as_str().and_then(|model| model.split_once('/'))
                {
                    let url = settings["provider"][provider]["options"]["baseURL"].as_str();
                    self.add(&place, &setting, url.unwrap_or(provider), effect);
                }
            }
        }
        let model = flag(self.arguments, "-m", "--model").unwrap_or_default();
        if let Some((provider, _)) = model
            .split_once('/')
            .filter(|(provider, _)| *provider != "standin")
        {
            self.add(COMMAND_LINE, "--model", provider, Effect::Binding);
        }
    }

    fn aider(&mut self) {
        let env = self.env;
        self.aider_settings(ENVIRONMENT, env.iter(), Effect::Replaced);
        // Aider loads a `.env` over its environment.
        for (place, text) in self.files(&[".env"], [self.home.join(".env")]) {
            let pairs = text
                .lines()
                .filter_map(|line| line.trim_start_matches("export ").split_once('='));
            self.aider_settings(&place, pairs, Effect::Overridden);
        }
        for (place, text) in self.files(&[".aider.conf.yml"], [self.home.join(".aider.conf.yml")]) {
            self.aider_settings(
                &place,
                text.lines().filter_map(|line| line.split_once(':')),
                Effect::Replaced,
            );
        }
        for name in [
            "--model",
            "--weak-model",
            "--editor-model",
            "--openai-api-base",
        ] {
            if let Some(value) =
                flag(self.arguments, name, name).filter(|value| !value.starts_with("openai/"))
            {
                self.add(COMMAND_LINE, name, &value, Effect::Binding);
            }
        }
    }

    /// Aider has one name for a setting in its YAML, and the same in capitals as a variable.
    fn aider_settings<'t>(
        &mut self,
        place: &str,
        pairs: impl Iterator<Item = (&'t str, &'t str)>,
        effect: Effect,
    ) {
        for (name, value) in pairs {
            let value = value
                .split(" #")
                .next()
                .unwrap_or_default()
                .trim()
                .trim_matches(['"', '\'']);
            let is_a_variable = name.contains(char::is_uppercase);
            match name
                .trim()
                .to_lowercase()
                .replace('-', "_")
                .trim_start_matches("aider_")
            {
                _ if value.is_empty() => {}
                "openai_base_url" | "openai_api_base" => {
                    self.add(place, name.trim(), value, effect)
                }
                "model" | "weak_model" | "editor_model"
                    if !is_a_variable || name.contains("AIDER_") =>
                {
                    let maker = Vendor::maker_of(value).map(|vendor| vendor.name);
                    let provider = value
                        .split_once('/')
                        .map(|(provider, _)| provider)
                        .or(maker);
                    // A bare alias such as "sonnet" names no provider, and "openai/" goes by the base URL.
                    if let Some(provider) = provider.filter(|_| !value.starts_with("openai/")) {
                        self.add(place, name.trim(), provider, Effect::Replaced);
                    }
                }
                _ => {}
            }
        }
    }

    fn cline(&mut self) {
        for (place, text) in
            self.files(&[], [self.home.join(".cline/data/settings/providers.json")])
        {
            let settings = lenient_json(&text);
            // "cline" is the account that every new user starts with.
            if let Some(name) = settings["lastUsedProvider"]
                .as_str()
                .filter(|name| *name != "cline")
            {
                let url = settings["providers"][name]["settings"]["baseUrl"].as_str();
                self.add(
                    &place,
                    "lastUsedProvider",
                    url.unwrap_or(name),
                    Effect::Replaced,
                );
            }
        }
        if let Some(provider) =
            flag(self.arguments, "-P", "--provider").filter(|name| name != "openai-compatible")
        {
            self.add(COMMAND_LINE, "--provider", &provider, Effect::Binding);
        }
    }
}

/// Where Claude Code keeps the user's own settings.
fn claude_folder(env: &Env) -> PathBuf {
    let usual = || etcetera::home_dir().unwrap_or_default().join(".claude");
    env.get("CLAUDE_CONFIG_DIR")
        .map_or_else(usual, PathBuf::from)
}

/// Whether any of Claude Code's settings files has a status line.
pub fn claude_has_a_status_line(env: &Env) -> bool {
    let paths = [
        claude_folder(env).join("settings.json"),
        ".claude/settings.json".into(),
        ".claude/settings.local.json".into(),
    ];
    let mut texts = paths
        .iter()
        .filter_map(|path| config::read_text(path).ok()?);
    texts.any(|text| !lenient_json(&text)["statusLine"].is_null())
}

/// Agents allow comments and closing commas. A file that cannot be read counts as empty, and the
/// agent itself says what is wrong with it.
fn lenient_json(text: &str) -> Value {
    json5::from_str(text).unwrap_or_default()
}
