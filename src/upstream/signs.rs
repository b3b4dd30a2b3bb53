//! The codes and words by which providers name each kind of failure.
//!
//! A status alone misleads: an empty account is a 429 at OpenAI, a 400 at Anthropic and a 403 at
//! new-api. Every row applies to every model, because gateways relay other vendors' errors. Each
//! names the providers that it is for and, where one was found, a public report.

use std::ops::RangeInclusive;

use crate::{outcome::Cause, protocol::ParsedError};

/// An error shows this sign if it has one of `codes`, with any status, or if its message has one of
/// `words` and it came with one of `statuses` or inside a 200. Codes and words are in lower case.
pub struct Sign {
    pub cause: Cause,
    pub codes: &'static [&'static str],
    pub statuses: RangeInclusive<u16>,
    pub words: &'static [&'static str],
}

/// The first row that matches decides.
#[rustfmt::skip]
pub const SIGNS: &[Sign] = &[
    // OpenAI, Anthropic and OpenRouter.
    // Azure: https://github.com/compl-ai/compl-ai/issues/20
    // DeepSeek: https://github.com/666ghj/BettaFish/issues/108
    Sign {
        cause: Cause::ContentPolicy,
        codes: &["content_policy_violation", "content_filter", "responsibleaipolicyviolation", "refusal", "moderation_blocked"],
        statuses: 400..=451,
        words: &["safety system", "content management", "content filtering", "content exists risk", "content policy", "requires moderation"],
    },
    // OpenAI: https://github.com/Aider-AI/aider/issues/1880
    Sign { cause: Cause::OverMinuteLimit, codes: &[], statuses: 413..=429, words: &["request too large for"] },
    // new-api: https://github.com/QuantumNous/new-api/issues/991
    // Bedrock: https://github.com/RooCodeInc/Roo-Code/issues/5050
    Sign { cause: Cause::RateLimited, codes: &[], statuses: 400..=429, words: &["负载已饱和", "too many tokens, please wait"] },
    // Qwen behind a gateway: https://github.com/can1357/oh-my-pi/issues/8476
    Sign { cause: Cause::RateLimited, codes: &[], statuses: 429..=429, words: &["error-code#token-limit"] },
    // OpenRouter: https://github.com/Gitlawb/openclaude/issues/936
    Sign { cause: Cause::DailyQuota, codes: &[], statuses: 400..=429, words: &["free-models-per-day", "too many tokens per day"] },
    // A ChatGPT plan, as Codex's own source reads it.
    Sign { cause: Cause::PlanLimit, codes: &["usage_limit_reached", "usage_not_included"], statuses: 429..=429, words: &[] },
    // Bedrock gives a quota a 400.
    Sign {
        cause: Cause::RateLimited,
        codes: &["servicequotaexceededexception", "throttlingexception", "modelnotreadyexception", "ratelimitreached"],
        statuses: 400..=400,
        words: &["servicequotaexceededexception"],
    },
    Sign {
        cause: Cause::Forbidden,
        codes: &[],
        statuses: 400..=404,
        words: &["is not authorized to perform", "use case details have not been submitted", "not allowed to use publisher model"],
    },
    // OpenRouter and new-api.
    // OpenAI: https://github.com/langchain-ai/langchainjs/issues/1929
    // Anthropic: https://github.com/anthropics/claude-quickstarts/issues/83
    // DeepSeek: https://platform.deepseek.com/api-docs/quick_start/error_codes
    // one-api: https://github.com/songquanpeng/one-api/issues/228
    Sign {
        cause: Cause::NoCredit,
        codes: &[
            "insufficient_quota", "credit_balance_exhausted", "organization_spend_limit_exceeded", "project_spend_limit_exceeded",
            "organization_usage_limit_exceeded", "enforced_spend_limit_reached", "contract_spend_limit_reached", "billing_error",
            "billing_hard_limit_reached", "payment_required", "insufficient_user_quota", "pre_consume_token_quota_failed",
        ],
        statuses: 400..=429,
        words: &[
            "credit balance", "insufficient balance", "insufficient credit", "insufficient funds", "api usage limits",
            "quota is not enough", "out of credit", "more credits", "额度已用尽", "额度不足", "余额不足",
        ],
    },
    // OpenAI, Anthropic, OpenRouter and one-api.
    // Gemini, with a 400: https://github.com/zeroclaw-labs/zeroclaw/issues/194
    Sign {
        cause: Cause::BadKey,
        codes: &["invalid_api_key", "authentication_error", "authentication", "api_key_invalid"],
        statuses: 400..=403,
        words: &["api key not valid", "api key expired", "incorrect api key", "invalid api key", "token has expired", "authentication failed", "无效的令牌", "令牌已过期"],
    },
    // Anthropic, for a forced call, and local servers.
    // DeepSeek: https://github.com/jxxghp/MoviePilot/issues/5863
    // OpenRouter: https://github.com/HartsyAI/SwarmUI-MagicPromptExtension/issues/50
    Sign {
        cause: Cause::Unsupported,
        codes: &[],
        statuses: 400..=501,
        words: &[
            "variant `image_url`", "image input", "support image", "support vision", "images are not supported", "image_url is only supported",
            "not a multimodal model", "support tool", "support function", "\"any\" are not supported", "support this tool_choice",
        ],
    },
    // OpenAI, Azure, DeepSeek and OpenRouter.
    // new-api, with a 503: https://github.com/QuantumNous/new-api/issues/6915
    Sign {
        cause: Cause::UnknownModel,
        codes: &["model_not_found", "deploymentnotfound", "model_decommissioned"],
        statuses: 400..=503,
        words: &["model not exist", "not a valid model", "no available channel", "无可用渠道", "unknown model", "model not found", "invalid model",
            "model identifier is invalid", "on-demand throughput"],
    },
    // Anthropic and OpenRouter.
    // Gemini: https://github.com/google-gemini/gemini-cli/issues/24641
    Sign {
        cause: Cause::Forbidden,
        codes: &["permission_error", "permission_denied"],
        statuses: 400..=400,
        words: &["location is not supported"],
    },
    // Bedrock, xAI, Groq, LM Studio, MiniMax, Kimi and Mistral.
    // OpenAI: https://github.com/crewAIInc/crewAI-examples/issues/121
    // Anthropic: https://github.com/anthropics/claude-code/issues/12186
    // Gemini: https://github.com/google-gemini/gemini-cli/issues/4231
    // llama.cpp: https://github.com/ggml-org/llama.cpp/pull/15780
    Sign {
        cause: Cause::Overflow,
        codes: &["context_length_exceeded", "exceed_context_size_error", "request_too_large", "payload_too_large"],
        statuses: 400..=422,
        words: &[
            "context length", "context window", "context overflow", "context size", "input length", "prompt length", "prompt too long",
            "input tokens exceed", "prompt is too long", "exceed context limit",
            "maximum number of tokens allowed", "input is too long",
            "reduce the length of the messages",  "exceeded model token limit", "too large for model with",
            "tokens + `max_new_tokens` must be",
        ],
    },
    // OpenAI, Anthropic and Gemini.
    Sign {
        cause: Cause::RateLimited,
        codes: &["rate_limit_exceeded", "rate_limit_error", "slow_down", "resource_exhausted"],
        statuses: 429..=429,
        words: &[],
    },
];

/// Whether a 429 is Gemini's daily quota. Gemini words that like a busy minute, and tells them
/// apart only in the details, or by `limit: 0` in the message:
/// <https://github.com/UKGovernmentBEIS/inspect_ai/issues/5526>.
pub fn is_a_daily_quota(error: &ParsedError) -> bool {
    error.error["details"].to_string().contains("PerDay") || error.message.contains("limit: 0")
}

/// Whether a 403 or a 404 is about the key, the account, the model or the path, and so holds for
/// every request. Any other is about something that one request names, such as a file.
pub fn holds_for_every_request(error: &ParsedError) -> bool {
    #[rustfmt::skip]
    const SUBJECTS: &[&str] = &[
        "key", "token", "credentials", "account", "organization", "team", "user", "plan",
        "subscription", "billing", "credits", "region", "country", "location", "ip", "model",
        "models", "deployment", "endpoint", "endpoints", "url", "path", "route", "page", "post",
        "method", "agents",
    ];
    /// A message made only of these words, such as "404 not found", is taken to be about the URL.
    #[rustfmt::skip]
    const BARE: &[&str] = &[
        "", "403", "404", "405", "410", "error", "not", "found", "forbidden", "gone", "allowed",
        "access", "permission", "denied", "resource", "no", "such",
    ];
    let message = error.message.to_ascii_lowercase();
    let mut words = message.split(|c: char| !c.is_ascii_alphanumeric());
    words.clone().any(|word| SUBJECTS.contains(&word)) || words.all(|word| BARE.contains(&word))
}
