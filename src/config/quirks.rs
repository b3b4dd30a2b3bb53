//! How one model differs from the protocol that it speaks.
//!
//! Quirks follow from a model's id, vendor and protocol. They are worked out here when a model is
//! built, and again if its protocol changes, so that the request path reads only the result. Each
//! names its provider and, where there is one, a public source, so that a reader can tell when it
//! has become obsolete.
//!
//! Error wordings are not resolved for each model, because a gateway may relay any vendor's. They
//! are in `upstream/signs.rs`.

use super::{Model, PromptCache, Vendor};
use crate::protocol::{Prefill, Protocol};

const OLLAMA_PORT: u16 = 11434;

#[derive(Clone, Copy, Debug, Default)]
pub struct Quirks {
    /// How its prompt cache is asked for. Never `Auto`.
    ///
    /// Anthropic caches only what has `cache_control` marks, also behind OpenRouter:
    /// <https://platform.claude.com/docs/en/build-with-claude/prompt-caching>,
    /// <https://github.com/microsoft/vscode/issues/312939>. OpenAI picks a cache by
    /// `prompt_cache_key`: <https://github.com/microsoft/vscode-copilot-chat/pull/4608>.
    pub prompt_cache: PromptCache,
    /// Tokens read from the prompt cache count against its rate limits. Anthropic's do not.
    pub counts_cache_reads: bool,
    /// It expects the billing line that opens Claude Code's system prompt. The line changes on every
    /// turn, which defeats any other vendor's prompt cache:
    /// <https://github.com/anthropics/claude-code/issues/68900>.
    pub expects_billing_line: bool,
    /// It thinks unless it is sent `"thinking": {"type": "disabled"}`, as DeepSeek does:
    /// <https://api-docs.deepseek.com/guides/thinking_mode>.
    pub has_a_thinking_switch: bool,
    /// Whether it continues a closing assistant message. Claude does up to 4.5:
    /// <https://github.com/agenticloops-ai/agentic-ai-engineering/issues/43>. Mistral wants a flag:
    /// <https://github.com/anomalyco/opencode/issues/19115>.
    pub prefill: Prefill,
    /// Its server may leave a tool call in the text, as markup. Claude, GPT and Gemini never do, so
    /// markup from them is only ever quoted.
    pub may_write_call_markup: bool,
    /// What the reset in its `x-ratelimit-` headers means.
    pub limit_reset: LimitReset,
    /// Every 429 is a limit by the minute, even in the words of an empty account, as at Qwen:
    /// <https://github.com/can1357/oh-my-pi/issues/8476>.
    pub throttles_in_billing_words: bool,
    /// It sends a tool call only once all of it is written, unless the request has `tool_stream`,
    /// as Z.ai does: <https://github.com/adolfousier/opencrabs/issues/1347>.
    pub needs_tool_stream: bool,
    /// Its server drops what does not fit the window and answers anyway, as Ollama does:
    /// <https://github.com/ollama/ollama/blob/main/server/prompt.go>.
    pub cuts_long_prompts: bool,
    /// Its listed price is halved outside peak hours, as at DeepSeek:
    /// <https://api-docs.deepseek.com/quick_start/pricing>.
    pub has_off_peak_hours: bool,

    /// It costs a tenth more than is listed, as Claude does in one region of Bedrock or Vertex:
    /// <https://platform.claude.com/docs/en/about-claude/pricing>.
    pub is_regional: bool,

    /// Its errors name accounts, roles and projects, as those of the clouds do.
    pub has_private_errors: bool,
}

/// What happens by the time that a provider names as the reset of a rate limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LimitReset {
    /// Nothing comes back before then.
    #[default]
    AllAtOnce,
    /// The allowance refills steadily, and is full by then. OpenAI's does:
    /// <https://platform.openai.com/docs/guides/rate-limits>.
    Gradual,
}

/// Who made a model, as far as its id tells.
#[derive(Clone, Copy, PartialEq)]
enum Family {
    Claude,
    Gpt,
    Gemini,
    DeepSeek,
    Other,
}

impl Family {
    fn of(id: &str) -> Self {
        // Gateways put the vendor's name before the id.
        let name = id.rsplit('/').next().unwrap_or_default();
        let name = name
            .split_once("openai.")
            .map_or(name, |(_, on_bedrock)| on_bedrock);
        if id.contains("claude") || id.starts_with("anthropic/") {
            Self::Claude
        } else if Vendor::maker_of(name).is_some_and(|maker| maker.name == "openai") {
            Self::Gpt
        } else if name.starts_with("gemini-") {
            Self::Gemini
        } else if id.to_lowercase().contains("deepseek") {
            Self::DeepSeek
        } else {
            Self::Other
        }
    }
}

impl Quirks {
    /// The model's own settings win over what its name and vendor suggest.
    pub(super) fn of(model: &Model) -> Self {
        let family = Family::of(&model.id);
        let caches_like_anthropic =
            family == Family::Claude || model.protocol == Protocol::Anthropic;
        let is_at = |name| {
            model
                .provider
                .vendor
                .is_some_and(|vendor| vendor.name == name)
        };
        let is_at_openai = model.provider.base_url.host_str() == Some("api.openai.com");
        Self {
            prompt_cache: match model.settings.prompt_cache {
                PromptCache::Auto if caches_like_anthropic => PromptCache::Marks,
                PromptCache::Auto if family == Family::Gpt || is_at_openai => PromptCache::Key,
                PromptCache::Auto => PromptCache::Off,
                chosen => chosen,
            },
            counts_cache_reads: !caches_like_anthropic,
            limit_reset: if is_at("openai") {
                LimitReset::Gradual
            } else {
                LimitReset::AllAtOnce
            },
            throttles_in_billing_words: is_at("qwen"),
            cuts_long_prompts: is_at("ollama")
                || model.provider.base_url.port() == Some(OLLAMA_PORT),
            has_off_peak_hours: is_at("deepseek"),
            is_regional: model
                .provider
                .cloud()
                .is_some_and(|cloud| cloud.is_regional(&model.id, &model.provider.base_url)),
            has_private_errors: model.provider.cloud().is_some(),
            needs_tool_stream: (is_at("zai") || is_at("zai-coding"))
                && model.protocol == Protocol::OpenAi,
            may_write_call_markup: !matches!(family, Family::Claude | Family::Gpt | Family::Gemini),
            expects_billing_line: family == Family::Claude,
            has_a_thinking_switch: family == Family::DeepSeek,
            prefill: model
                .settings
                .prefill
                .or(listed_prefill(model))
                .unwrap_or_default(),
        }
    }
}

/// The catalogue says which models take a prefill, and the vendor how its usual API wants one.
fn listed_prefill(model: &Model) -> Option<Prefill> {
    let vendor = model.provider.vendor?;
    let takes_one = model.own_entry()?.prefill && model.protocol == vendor.protocol;
    vendor.prefill.filter(|_| takes_one)
}
