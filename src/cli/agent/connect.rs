//! `standin connect`: prints the settings that point a client at standin, in that client's own
//! format. The settings go to standard output and the instructions mostly to standard error. No
//! file is changed, and a placeholder is printed in place of a real key.

use serde_json::json;

use super::{
    codex::OwnSetup,
    settings::{NO_KEY, Settings},
};
use crate::{
    cli::{
        Exit,
        output::{self, note, say},
        service::Launch,
    },
    config::{CLIENT_KEY_ENV, Config, Sources},
    mcp,
    server::Client,
    system,
};

/// Print the settings that point a client at standin
#[derive(clap::Args)]
pub struct Args {
    client: Agent,
    /// Print Cline's entry for standin's MCP server instead
    #[arg(long)]
    mcp: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Agent {
    Cline,
    #[value(alias = "claude")]
    ClaudeCode,
    Codex,
    Opencode,
    Aider,
    Continue,
    Openai,
}

impl Args {
    pub fn run(self, sources: &Sources) -> Result<(), Exit> {
        let config = sources.load()?;
        if self.mcp {
            return self.print_mcp_entry(&config, sources);
        }
        let standin_reads_openai_key = config.providers.values().any(|provider| {
            provider
                .settings
                .api_key_env
                .iter()
                .any(|name| name == "OPENAI_API_KEY")
        });
        if standin_reads_openai_key && [Agent::Aider, Agent::Openai].contains(&self.client) {
            note(
                "Use these in another shell than standin's: it reads its own key from OPENAI_API_KEY.",
            );
        }
        let settings = Settings {
            config: &config,
            url: Client::url_of(config.settings.listen.0),
            key: if config.requires_key() {
                "YOUR_STANDIN_KEY"
            } else {
                NO_KEY
            },
            named: None,
        };
        if self.client != Agent::ClaudeCode {
            note(
                "To see which model is serving, add to ~/.tmux.conf: set -g status-right '#(standin status --line)'",
            );
        }
        say(match self.client {
            Agent::Cline => cline(&settings),
            Agent::ClaudeCode => {
                let line = json!({ "statusLine": { "type": "command", "command": "standin status --line" } });
                note(format!(
                    "To see which model is serving, merge this into ~/.claude/settings.json: {line}"
                ));
                exports(settings.claude_variables())
            }
            Agent::Codex => codex(&settings),
            Agent::Opencode => {
                note("Merge this into opencode.json:");
                format!("{:#}", settings.opencode_config())
            }
            Agent::Aider => aider(&settings),
            Agent::Continue => continue_dev(&settings),
            Agent::Openai => {
                let variables = [
                    ("OPENAI_BASE_URL", settings.base_url()),
                    ("OPENAI_API_KEY", settings.key.into()),
                ];
                format!(
                    "{}\n# Then ask for the model {}.",
                    exports(variables),
                    json!(settings.model())
                )
            }
        });
        Ok(())
    }

    fn print_mcp_entry(&self, config: &Config, sources: &Sources) -> Result<(), Exit> {
        if self.client != Agent::Cline {
            return Err(Exit::usage(
                "--mcp knows only Cline's settings. Any MCP client can run `standin mcp` on stdio.",
            ));
        }
        let Launch {
            program, arguments, ..
        } = Launch::of(sources, "mcp")?;
        let timeout = mcp::longest_call(config).as_secs();
        note("Add this to ~/.cline/data/settings/cline_mcp_settings.json:");
        if config
            .providers
            .values()
            .any(|provider| !provider.settings.api_key_env.is_empty())
        {
            note(
                "With no daemon running, it needs its provider keys in the .env beside the config file.",
            );
        }
        if config.requires_key() {
            note(
                r#"This standin needs a key, so add to the entry: "env": {"STANDIN_API_KEY": "YOUR_STANDIN_KEY"}"#,
            );
        }
        let entry = json!({ "command": program, "args": arguments, "timeout": timeout });
        output::json(&json!({ "mcpServers": { "standin": entry } }));
        Ok(())
    }
}

fn cline(settings: &Settings) -> String {
    let Settings { key, .. } = settings;
    let url = settings.base_url();
    let route = settings.model();
    let model = system::shell_command([route]);
    let window = settings.sizes().context_window;
    let window = window.map_or(String::new(), |window| {
        format!("\n  Context Window Size, under Model Configuration: {window}")
    });
    format!(
        "Cline CLI:\n\n  cline auth --provider openai-compatible --apikey {key} --modelid {model} --baseurl {url}\n\n\
         Cline in VS Code, on its settings screen (settings.json has no such keys):\n\n  \
         API Provider  OpenAI Compatible\n  Base URL      {url}\n  API Key       {key}\n  Model ID      {route}{window}"
    )
}

fn codex(settings: &Settings) -> String {
    note("Put this at the top of ~/.codex/config.toml:");
    if settings.config.requires_key() {
        note(format!("Then set {CLIENT_KEY_ENV} to your standin key."));
    }
    let keys = OwnSetup::default().keys(settings);
    let lines: Vec<_> = keys
        .iter()
        .map(|(key, value)| format!("{key} = {value}"))
        .collect();
    lines.join("\n")
}

fn aider(settings: &Settings) -> String {
    if let Some(metadata) = settings.aider_metadata() {
        note(format!(
            "To tell Aider its window, put this in ~/.aider.model.metadata.json: {metadata}"
        ));
    }
    let variables = [
        ("OPENAI_API_BASE", settings.base_url()),
        ("OPENAI_BASE_URL", settings.base_url()),
        ("OPENAI_API_KEY", settings.key.into()),
    ];
    let arguments = system::shell_command(settings.aider_arguments().iter().map(String::as_str));
    format!("{}\naider {}", exports(variables), arguments)
}

fn continue_dev(settings: &Settings) -> String {
    let mut text = format!(
        "# In Continue's config.yaml:\nmodels:\n  - name: standin\n    provider: openai\n    model: {}\n    \
         apiBase: {}\n    apiKey: {}",
        json!(settings.model()),
        settings.base_url(),
        settings.key
    );
    if let Some(window) = settings.sizes().context_window {
        text += &format!("\n    defaultCompletionOptions:\n      contextLength: {window}");
        if let Some(cap) = settings.output_tokens() {
            text += &format!("\n      maxTokens: {cap}");
        }
    }
    text
}

fn exports(variables: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let line = |(name, value): (_, String)| system::shell_export(name, &value);
    variables
        .into_iter()
        .map(line)
        .collect::<Vec<_>>()
        .join("\n")
}
