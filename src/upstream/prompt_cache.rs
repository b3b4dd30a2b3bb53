//! What a model's name and protocol say about how its provider caches and counts.

use crate::config::{Model, PromptCache};

impl Model {
    pub fn is_claude(&self) -> bool {
        self.id.contains("claude") || self.id.starts_with("anthropic/")
    }

    /// Never `Auto`.
    pub fn prompt_cache(&self) -> PromptCache {
        let name = self.id.rsplit('/').next().unwrap_or_default();
        let is_openais = name.starts_with("gpt-") && !name.starts_with("gpt-oss")
            || self.provider.base_url.host_str() == Some("api.openai.com");
        match self.settings.prompt_cache {
            PromptCache::Auto if !self.counts_cache_reads() => PromptCache::Marks,
            PromptCache::Auto if is_openais => PromptCache::Key,
            PromptCache::Auto => PromptCache::Off,
            chosen => chosen,
        }
    }

    /// Whether tokens that are read from the prompt cache count against its rate limits.
    pub fn counts_cache_reads(&self) -> bool {
        !self.is_claude() && !self.protocol.dialect().caches_only_when_asked()
    }
}
