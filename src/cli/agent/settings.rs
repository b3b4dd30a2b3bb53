//! What each agent must be told. `connect` prints it, and `run` applies it.

use std::num::NonZeroU64;

use serde_json::{Value, json};

use crate::config::{Config, Sizes, Target, UnknownModels, Vendor};

/// Agents insist on a key, even where standin asks for none.
pub const NO_KEY: &str = "unused";
/// Claude Code and OpenCode ask for this much unless they are told of a lower cap.
const USUAL_OUTPUT_TOKENS: u64 = 32_000;

pub struct Settings<'a> {
    pub config: &'a Config,
    /// Without `/v1`.
    pub url: String,
    pub key: &'a str,
    /// The route or model that the user has named.
    pub named: Option<&'a str>,
}

impl Settings<'_> {
    pub fn model(&self) -> &str {
        self.named.unwrap_or(&self.config.default_route.name)
    }

    pub fn sizes(&self) -> Sizes {
        self.config.sizes(self.model())
    }

    /// For agents that keep this much of the window free, which must leave room for a prompt.
    pub fn output_tokens(&self) -> Option<u64> {
        let sizes = self.sizes();
        let cap = sizes
            .max_output_tokens
            .map_or(USUAL_OUTPUT_TOKENS, NonZeroU64::get);
        Some(cap.min(sizes.context_window?.get() / 4))
    }

    pub fn base_url(&self) -> String {
        format!("{}/v1", self.url)
    }

    pub fn claude_variables(&self) -> Vec<(&'static str, String)> {
        let mut variables = vec![
            ("ANTHROPIC_BASE_URL", self.url.clone()),
            ("ANTHROPIC_AUTH_TOKEN", self.key.to_owned()),
            // Off by default behind a proxy, which makes a long file look like a stall.
            ("CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING", "1".into()),
        ];
        let model = self.model();
        let keeps_its_names = self.serves_claudes_names();
        if keeps_its_names && self.named.is_none() {
            return variables;
        }
        // To Claude Code, "default" means one of its tiers, so that name must come by way of them.
        if !keeps_its_names || model == "default" {
            let tiers = [
                "ANTHROPIC_DEFAULT_FABLE_MODEL",
                "ANTHROPIC_DEFAULT_OPUS_MODEL",
                "ANTHROPIC_DEFAULT_SONNET_MODEL",
                "ANTHROPIC_DEFAULT_HAIKU_MODEL",
            ];
            variables.extend(tiers.map(|tier| (tier, model.to_owned())));
        }
        variables.push(("ANTHROPIC_MODEL", model.to_owned()));
        let sizes = self.sizes();
        let low_cap = sizes
            .max_output_tokens
            .filter(|cap| cap.get() < USUAL_OUTPUT_TOKENS);
        for (name, size) in [
            ("CLAUDE_CODE_MAX_CONTEXT_TOKENS", sizes.context_window),
            ("CLAUDE_CODE_MAX_OUTPUT_TOKENS", low_cap),
        ] {
            variables.extend(size.map(|size| (name, size.to_string())));
        }
        variables
    }

    /// Otherwise Claude Code would call itself Opus while another model answers.
    fn serves_claudes_names(&self) -> bool {
        let config = self.config;
        let has_anthropic =
            Vendor::named("anthropic").is_some_and(|vendor| config.has_provider_of(vendor));
        let claims_some = |claims: &[String]| {
            claims
                .iter()
                .any(|claim| claim.starts_with("claude") || claim == "*")
        };
        has_anthropic && config.settings.unknown_models == UnknownModels::Ask
            || config
                .routes
                .values()
                .any(|route| claims_some(&route.settings.claims))
    }

    /// The keys of its config file, with their values in TOML. It reads its key from `key_variable`.
    pub fn codex_keys(&self, key_variable: Option<&str>) -> Vec<(&'static str, String)> {
        let text = |text: &str| json!(text).to_string();
        let key_field =
            key_variable.map_or(String::new(), |name| format!(", env_key = {}", text(name)));
        let provider = format!(
            "{{ name = \"standin\", base_url = {}{key_field} }}",
            text(&self.base_url())
        );
        let mut keys = vec![
            (
                "model",
                text(self.named.or(self.openai_name()).unwrap_or(self.model())),
            ),
            ("model_provider", text("standin")),
            ("model_providers.standin", provider),
        ];
        keys.extend(
            self.sizes()
                .context_window
                .map(|window| ("model_context_window", window.to_string())),
        );
        keys
    }

    /// The name of an OpenAI model that leads to the default route. Codex has better tools for the names that it knows.
    fn openai_name(&self) -> Option<&str> {
        let Config {
            primary,
            routes,
            default_route,
            ..
        } = self.config;
        let name = &primary.name;
        let behind_it = routes
            .values()
            .find(|route| route.settings.models.contains(name))?;
        let is_the_same = behind_it.name == default_route.name
            && matches!(default_route.target, Target::Models(_))
            && !routes.contains_key(name);
        (is_the_same && Vendor::maker_of(name)?.name == "openai").then_some(name)
    }

    pub fn opencode_config(&self) -> Value {
        let facts = match self.sizes().context_window.zip(self.output_tokens()) {
            Some((context, output)) => json!({ "limit": { "context": context, "output": output } }),
            None => json!({}),
        };
        let provider = json!({
            "npm": "@ai-sdk/openai-compatible",
            "name": "standin",
            "options": { "baseURL": self.base_url(), "apiKey": self.key },
            "models": { self.model(): facts },
        });
        json!({ "model": format!("standin/{}", self.model()), "provider": { "standin": provider } })
    }

    /// For a name that it does not know, Aider would have each file written out whole.
    pub fn aider_arguments(&self) -> Vec<String> {
        let model = format!("openai/{}", self.model());
        let words = [
            "--model",
            &model,
            "--edit-format",
            "diff",
            "--no-show-model-warnings",
        ];
        words.map(String::from).into()
    }

    /// `None` if the window is not known.
    pub fn aider_metadata(&self) -> Option<Value> {
        let sizes = self.sizes();
        let mut facts = json!({ "litellm_provider": "openai", "mode": "chat", "max_input_tokens": sizes.context_window? });
        if let Some(cap) = sizes.max_output_tokens {
            facts["max_output_tokens"] = cap.get().into();
        }
        Some(json!({ format!("openai/{}", self.model()): facts }))
    }

    /// `None` for the name of a model, for which Aider may have better settings of its own.
    pub fn aider_model_settings(&self) -> Option<Value> {
        self.config.routes.contains_key(self.model()).then(|| {
            json!([{
                "name": format!("openai/{}", self.model()),
                "edit_format": "diff",
                "use_repo_map": true,
                "extra_params": { "extra_headers": { "x-client-source": "aider" } },
            }])
        })
    }

    /// Its `providers.json`.
    pub fn cline_providers(&self) -> Value {
        let mut settings = json!({
            "provider": "openai-compatible",
            "apiKey": self.key,
            "model": self.model(),
            "baseUrl": self.base_url(),
            "headers": { "x-client-source": "cline" },
        });
        if let Some(window) = self.sizes().context_window {
            settings["contextWindow"] = window.get().into();
        }
        let provider = json!({ "settings": settings, "updatedAt": jiff::Timestamp::UNIX_EPOCH, "tokenSource": "manual" });
        json!({ "version": 1, "lastUsedProvider": "openai-compatible", "providers": { "openai-compatible": provider } })
    }
}
