//! Builds the command that starts each agent, pointed at standin by variables, flags and temporary
//! files. Every model that an agent may call, also for side requests, is pointed there.

use std::{
    env,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use serde_json::{Map, Value, json};
use tokio::process::Command;

use super::{
    Agent,
    codex::OwnSetup,
    own_choices::{CLAUDE_CLOUDS, OwnChoice, claude_has_a_status_line},
    settings::Settings,
};
use crate::{
    cli::service::Launch,
    config::{CLIENT_KEY_ENV, Sources},
    system,
};

pub struct Launcher<'a> {
    pub sources: &'a Sources,
    pub settings: Settings<'a>,
    /// The user's arguments for the agent.
    pub arguments: &'a [OsString],
    pub own_choices: &'a [OwnChoice],
    /// Where settings files are written.
    pub folder: &'a Path,
}

impl Launcher<'_> {
    pub fn command(&self, agent: Agent) -> io::Result<Command> {
        let mut command = match agent {
            Agent::Claude => self.claude()?,
            Agent::Codex => self.codex(),
            Agent::Opencode => self.opencode(),
            Agent::Aider => self.aider()?,
            Agent::Cline => self.cline()?,
        };
        bypass_proxies(&mut command);
        command.args(self.arguments);
        Ok(command)
    }

    fn file(&self, name: &str, content: &Value) -> io::Result<PathBuf> {
        let path = self.folder.join(name);
        fs::write(&path, content.to_string())?;
        Ok(path)
    }

    fn claude(&self) -> io::Result<Command> {
        let unset = CLAUDE_CLOUDS
            .into_iter()
            .chain(["ANTHROPIC_API_KEY"])
            .map(|name| (name, String::new()));
        let variables = self.settings.claude_variables().into_iter().chain(unset);
        // Claude Code's settings file overrides variables, and `--settings` overrides that file, so
        // the variables go there too.
        let in_file: Map<_, _> = variables
            .clone()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        let mut settings = json!({ "env": in_file });
        if let Some(line) = self
            .status_line()
            .filter(|_| !claude_has_a_status_line(&self.sources.process_env))
        {
            settings["statusLine"] = json!({ "type": "command", "command": line });
        }
        let mut command = system::command("claude");
        command
            .envs(variables)
            .arg("--settings")
            .arg(self.file("settings.json", &settings)?);
        Ok(command)
    }

    /// The shell command that prints standin's status line.
    fn status_line(&self) -> Option<String> {
        let Launch {
            program, arguments, ..
        } = Launch::of(self.sources, "status").ok()?;
        let words = [&program].into_iter().chain(&arguments).map(String::as_str);
        Some(system::hook_command(words.chain(["--line"])))
    }

    fn codex(&self) -> Command {
        let mut command = system::command("codex");
        if self.settings.config.requires_key() {
            command.env(CLIENT_KEY_ENV, self.settings.key);
        }
        for (key, value) in
            OwnSetup::read(&self.sources.process_env, self.arguments).keys(&self.settings)
        {
            command.arg("-c").arg(format!("{key}={value}"));
        }
        command
    }

    fn opencode(&self) -> Command {
        let mut config = self.settings.opencode_config();
        let model = config["model"].clone();
        config["enabled_providers"] = json!(["standin"]);
        config["small_model"] = model.clone();
        for choice in self.own_choices {
            if let Some(agent) = choice
                .setting
                .strip_prefix("agent.")
                .and_then(|rest| rest.strip_suffix(".model"))
            {
                config["agent"][agent]["model"] = model.clone();
            }
        }
        let mut command = system::command("opencode");
        command.env("OPENCODE_CONFIG_CONTENT", config.to_string());
        command
    }

    fn aider(&self) -> io::Result<Command> {
        let settings = &self.settings;
        let url = settings.base_url();
        let model = format!("openai/{}", settings.model());
        let mut command = system::command("aider");
        command
            .env("OPENAI_BASE_URL", &url)
            .env("AIDER_OPENAI_API_BASE", &url)
            .env("AIDER_OPENAI_API_KEY", settings.key);
        command.args(settings.aider_arguments());
        // Aider loads a `.env` over its variables, and then applies these flags.
        command.args([
            "--openai-api-base",
            &url,
            "--set-env",
            &format!("OPENAI_BASE_URL={url}"),
        ]);
        command.args(["--weak-model", &model, "--editor-model", &model]);
        if let Some(own) = settings.aider_model_settings() {
            command
                .arg("--model-settings-file")
                .arg(self.file("settings.yml", &own)?);
        }
        if let Some(metadata) = settings.aider_metadata() {
            command
                .arg("--model-metadata-file")
                .arg(self.file("metadata.json", &metadata)?);
        }
        Ok(command)
    }

    fn cline(&self) -> io::Result<Command> {
        let mut command = system::command("cline");
        command.env(
            "CLINE_PROVIDER_SETTINGS_PATH",
            self.file("providers.json", &self.settings.cline_providers())?,
        );
        // Cline's shared background process would read the user's file instead.
        command.env("CLINE_SESSION_BACKEND_MODE", "local");
        command.args(["--provider", "openai-compatible"]);
        Ok(command)
    }
}

/// Adds 127.0.0.1 to `NO_PROXY`, since some agents send even loopback traffic to the user's proxy.
fn bypass_proxies(command: &mut Command) {
    let names = ["NO_PROXY", "no_proxy"];
    let old = names
        .iter()
        .find_map(|name| env::var(name).ok().filter(|hosts| !hosts.is_empty()));
    let hosts = match old {
        Some(all) if all == "*" => all,
        Some(hosts) => format!("{hosts},127.0.0.1"),
        None => "127.0.0.1".into(),
    };
    command.envs(names.map(|name| (name, &hosts)));
}
