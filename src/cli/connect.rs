//! `standin connect`.

use serde_json::json;

use super::{
    Exit,
    output::{self, note, say},
    service::Launch,
};
use crate::{config::Sources, mcp, server::Client};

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
        if self.mcp && self.client != Agent::Cline {
            return Err(Exit::usage(
                "--mcp knows only Cline's settings. Any MCP client can run `standin mcp` on stdio.",
            ));
        } else if self.mcp {
            let Launch {
                program, arguments, ..
            } = Launch::of(sources, "mcp")?;
            let timeout = mcp::longest_call(&config).as_secs();
            note("Add this to ~/.cline/data/settings/cline_mcp_settings.json:");
            if !config
                .providers
                .values()
                .all(|provider| provider.settings.api_key_env.is_empty())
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
            output::json(
                &json!({ "mcpServers": { "standin": { "command": program, "args": arguments, "timeout": timeout } } }),
            );
            return Ok(());
        }
        let url = Client::url_of(config.settings.listen.0);
        let route = &config.default_route.name;
        let key = if config.requires_key() {
            "YOUR_STANDIN_KEY"
        } else {
            "unused"
        };
        let is_ours_too = config.providers.values().any(|provider| {
            provider
                .settings
                .api_key_env
                .iter()
                .any(|name| name == "OPENAI_API_KEY")
        });
        if is_ours_too && [Agent::Aider, Agent::Openai].contains(&self.client) {
            note(
                "Use these in another shell than standin's: it reads its own key from OPENAI_API_KEY.",
            );
        }
        let model = shell_word(route);
        let quoted = json!(route);
        say(match self.client {
            Agent::Cline => format!(
                "Cline CLI:\n\n  cline auth --provider openai-compatible --apikey {key} --modelid {model} --baseurl {url}/v1\n\n\
                 Cline in VS Code, on its settings screen (settings.json has no such keys):\n\n  \
                 API Provider  OpenAI Compatible\n  Base URL      {url}/v1\n  API Key       {key}\n  Model ID      {route}"
            ),
            Agent::ClaudeCode => format!(
                "export ANTHROPIC_BASE_URL={url}\nexport ANTHROPIC_AUTH_TOKEN={key}\n\
                 # Claude Code asks for Claude's model names. A route takes them with: claims = [\"claude-*\"]"
            ),
            Agent::Codex => {
                note("Put this at the top of ~/.codex/config.toml:");
                let key_field = if config.requires_key() {
                    note("Then set STANDIN_API_KEY to your standin key.");
                    r#", env_key = "STANDIN_API_KEY""#
                } else {
                    ""
                };
                format!(
                    "model = {quoted}\nmodel_provider = \"standin\"\n\
                     model_providers.standin = {{ name = \"standin\", base_url = \"{url}/v1\"{key_field} }}"
                )
            }
            Agent::Opencode => {
                note("Merge this into opencode.json:");
                let provider = json!({
                    "npm": "@ai-sdk/openai-compatible",
                    "name": "standin",
                    "options": { "baseURL": format!("{url}/v1"), "apiKey": key },
                    "models": { &**route: {} },
                });
                let settings = json!({ "model": format!("standin/{route}"), "provider": { "standin": provider } });
                format!("{settings:#}")
            }
            Agent::Aider => {
                format!(
                    "export OPENAI_API_BASE={url}/v1\nexport OPENAI_API_KEY={key}\naider --model openai/{model}"
                )
            }
            Agent::Continue => format!(
                "# In Continue's config.yaml:\nmodels:\n  - name: standin\n    provider: openai\n    model: {quoted}\n    \
                 apiBase: {url}/v1\n    apiKey: {key}"
            ),
            Agent::Openai => format!(
                "export OPENAI_BASE_URL={url}/v1\nexport OPENAI_API_KEY={key}\n# Then ask for the model {quoted}."
            ),
        });
        Ok(())
    }
}

fn shell_word(text: &str) -> String {
    let is_plain = text
        .chars()
        .all(|c| c.is_alphanumeric() || "-_./:".contains(c));
    if is_plain {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
