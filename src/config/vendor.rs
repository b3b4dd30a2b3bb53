//! The table of vendors that standin knows by name: their addresses, key variables, recommended
//! models and protocols. A vendor is looked up by name, by host, or by the name of a model that it
//! makes. To support another, add a row to [`VENDORS`].

use reqwest::Url;

use super::{Cloud, DEFAULT_KEY_ENV};
use crate::protocol::{Prefill, PrefillFlag, Protocol};

/// A hosted API or a kind of local server. A provider in the config may belong to one.
#[derive(Debug, PartialEq)]
pub struct Vendor {
    pub name: &'static str,
    pub kind: VendorKind,
    /// For a cloud this is only an example, since its address depends on the user's account.
    pub base_url: &'static str,
    /// The variables that may hold the key, the usual one first.
    pub key_variables: &'static [&'static str],
    /// The recommended models, which `init` and `add` prefer: a strong one, and a cheap one.
    pub models: &'static [&'static str],
    /// Name prefixes of the models that this vendor makes.
    pub makes: &'static [&'static str],
    /// The vendor's name in LiteLLM's model map.
    pub litellm_name: Option<&'static str>,
    /// The protocol that `base_url` is for.
    pub protocol: Protocol,
    /// The other protocols that the vendor speaks, each with the path that takes the place of the
    /// one in `base_url`. They take the same key in the same header.
    pub also_speaks: &'static [(Protocol, &'static str)],
    /// How to send a prefill to those of the vendor's models that accept one.
    pub prefill: Option<Prefill>,
    /// A warning that `init` and `add` print for this vendor.
    pub caution: Option<&'static str>,
    pub other_names: &'static [&'static str],
    /// Hosts that identify the vendor, besides the one in `base_url`.
    pub other_hosts: &'static [&'static str],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VendorKind {
    /// It charges by the token.
    Api,
    /// A subscription with an API key. Its calls cost nothing more.
    Plan,
    /// A subscription that only the client's own login opens.
    Login,
    Cloud(Cloud),
    /// A server that users run themselves.
    Local,
}

const DEFAULTS: Vendor = Vendor {
    name: "",
    kind: VendorKind::Api,
    base_url: "",
    key_variables: &[],
    models: &[],
    makes: &[],
    litellm_name: None,
    protocol: Protocol::OpenAi,
    also_speaks: &[],
    prefill: None,
    caution: None,
    other_names: &[],
    other_hosts: &[],
};

const DEPLOYMENT_NAMES: &str =
    "If your deployments have other names than these models, set each model's `id`.";

/// The known vendors, in the order in which `init` lists the providers that it finds.
pub const VENDORS: &[Vendor] = &[
    Vendor {
        name: "holysheep",
        base_url: "https://api.holysheep.ai/v1",
        key_variables: &[DEFAULT_KEY_ENV],
        models: &["gpt-5.5", "deepseek-v4"],
        ..DEFAULTS
    },
    Vendor {
        name: "openai",
        base_url: "https://api.openai.com/v1",
        key_variables: &["OPENAI_API_KEY"],
        models: &["gpt-6.2-sol", "gpt-6-luna"],
        makes: &[
            "gpt-",
            "chatgpt-",
            "o1",
            "o3",
            "o4",
            "codex-",
            "text-embedding-3",
        ],
        litellm_name: Some("openai"),
        also_speaks: &[(Protocol::Responses, "/v1")],
        ..DEFAULTS
    },
    Vendor {
        name: "anthropic",
        base_url: "https://api.anthropic.com/v1",
        key_variables: &["ANTHROPIC_API_KEY"],
        models: &["claude-opus-5-5", "claude-haiku-5-5"],
        makes: &["claude-"],
        litellm_name: Some("anthropic"),
        protocol: Protocol::Anthropic,
        prefill: Some(Prefill::Plain(true)),
        ..DEFAULTS
    },
    Vendor {
        name: "openrouter",
        base_url: "https://openrouter.ai/api/v1",
        key_variables: &["OPENROUTER_API_KEY"],
        also_speaks: &[
            (Protocol::Responses, "/api/v1"),
            (Protocol::Anthropic, "/api/v1"),
        ],
        models: &["openai/gpt-6.2-sol", "deepseek/deepseek-flash"],
        ..DEFAULTS
    },
    Vendor {
        name: "gemini",
        base_url: "https://generativelanguage.googleapis.com/v1beta/openai",
        key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        models: &["gemini-4-carbon", "gemini-3.8-flash"],
        makes: &["gemini-"],
        litellm_name: Some("gemini"),
        other_names: &["google"],
        ..DEFAULTS
    },
    // DeepSeek accepts a prefill only under /beta, so the user's config has to turn that on.
    Vendor {
        name: "deepseek",
        base_url: "https://api.deepseek.com/v1",
        key_variables: &["DEEPSEEK_API_KEY"],
        models: &["deepseek-v4-pro", "deepseek-flash"],
        makes: &["deepseek-"],
        litellm_name: Some("deepseek"),
        also_speaks: &[(Protocol::Anthropic, "/anthropic/v1")],
        ..DEFAULTS
    },
    Vendor {
        name: "xai",
        base_url: "https://api.x.ai/v1",
        key_variables: &["XAI_API_KEY"],
        models: &["grok-4.7", "grok-4.3"],
        makes: &["grok-"],
        litellm_name: Some("xai"),
        also_speaks: &[(Protocol::Responses, "/v1")],
        ..DEFAULTS
    },
    Vendor {
        name: "moonshot",
        base_url: "https://api.moonshot.ai/v1",
        key_variables: &["MOONSHOT_API_KEY"],
        models: &["kimi-k3.1-pro", "kimi-k2.7-code"],
        makes: &["kimi-", "moonshot-"],
        litellm_name: Some("moonshot"),
        also_speaks: &[(Protocol::Anthropic, "/anthropic/v1")],
        other_names: &["kimi"],
        other_hosts: &["api.moonshot.cn"],
        ..DEFAULTS
    },
    Vendor {
        name: "zai",
        base_url: "https://api.z.ai/api/paas/v4",
        key_variables: &["ZAI_API_KEY"],
        models: &["glm-5.4", "glm-5.3-flash"],
        makes: &["glm-"],
        litellm_name: Some("zai"),
        also_speaks: &[(Protocol::Anthropic, "/api/anthropic/v1")],
        other_hosts: &["open.bigmodel.cn"],
        ..DEFAULTS
    },
    Vendor {
        name: "qwen",
        base_url: "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        key_variables: &["DASHSCOPE_API_KEY"],
        models: &["qwen4-max", "qwen3.8-flash"],
        makes: &["qwen"],
        litellm_name: Some("dashscope"),
        other_names: &["dashscope"],
        other_hosts: &["dashscope.aliyuncs.com"],
        ..DEFAULTS
    },
    Vendor {
        name: "mistral",
        base_url: "https://api.mistral.ai/v1",
        key_variables: &["MISTRAL_API_KEY"],
        models: &["mistral-large-latest", "mistral-small-latest"],
        makes: &[
            "mistral-",
            "ministral-",
            "magistral-",
            "codestral-",
            "devstral-",
        ],
        litellm_name: Some("mistral"),
        prefill: Some(Prefill::Flagged(PrefillFlag::Prefix)),
        ..DEFAULTS
    },
    Vendor {
        name: "together",
        base_url: "https://api.together.ai/v1",
        key_variables: &["TOGETHER_API_KEY", "TOGETHERAI_API_KEY"],
        models: &["zai-org/GLM-5.3", "moonshotai/Kimi-K3.1-Pro"],
        litellm_name: Some("together_ai"),
        other_hosts: &["api.together.xyz"],
        ..DEFAULTS
    },
    Vendor {
        name: "fireworks",
        base_url: "https://api.fireworks.ai/inference/v1",
        key_variables: &["FIREWORKS_API_KEY", "FIREWORKS_AI_API_KEY"],
        models: &[
            "accounts/fireworks/models/kimi-k3p1-pro",
            "accounts/fireworks/models/glm-5p3",
        ],
        litellm_name: Some("fireworks_ai"),
        ..DEFAULTS
    },
    Vendor {
        name: "groq",
        base_url: "https://api.groq.com/openai/v1",
        key_variables: &["GROQ_API_KEY"],
        models: &["openai/gpt-oss-120b", "qwen/qwen3.8-27b"],
        litellm_name: Some("groq"),
        ..DEFAULTS
    },
    Vendor {
        name: "cerebras",
        base_url: "https://api.cerebras.ai/v1",
        key_variables: &["CEREBRAS_API_KEY"],
        models: &["gpt-oss-120b", "qwen-3.8-27b"],
        litellm_name: Some("cerebras"),
        ..DEFAULTS
    },
    Vendor {
        name: "kimi-coding",
        kind: VendorKind::Plan,
        base_url: "https://api.kimi.com/coding/v1",
        key_variables: &["KIMI_API_KEY"],
        models: &["kimi-for-coding"],
        // Its chat endpoint admits only agents that it knows by name, and this one admits all:
        // <https://github.com/kodustech/kodus-ai/issues/1257>.
        protocol: Protocol::Anthropic,
        other_names: &["kimi-for-coding", "kimi-code"],
        other_hosts: &["api.kimi.ai"],
        ..DEFAULTS
    },
    Vendor {
        name: "zai-coding",
        kind: VendorKind::Plan,
        base_url: "https://api.z.ai/api/coding/paas/v4",
        key_variables: &["ZAI_CODING_API_KEY"],
        models: &["glm-5.4", "glm-5.3-flash"],
        also_speaks: &[(Protocol::Anthropic, "/api/anthropic/v1")],
        other_names: &["zai-coding-plan"],
        ..DEFAULTS
    },
    Vendor {
        name: "bedrock",
        kind: VendorKind::Cloud(Cloud::Bedrock),
        base_url: "https://bedrock-runtime.us-east-1.amazonaws.com",
        key_variables: &["AWS_BEARER_TOKEN_BEDROCK"],
        models: &[
            "global.anthropic.claude-opus-5-5",
            "global.anthropic.claude-haiku-5-5",
        ],
        ..DEFAULTS
    },
    Vendor {
        name: "vertex",
        kind: VendorKind::Cloud(Cloud::Vertex),
        base_url: "https://aiplatform.googleapis.com/v1/projects/PROJECT/locations/global",
        models: &["claude-opus-5-5", "claude-haiku-5-5"],
        ..DEFAULTS
    },
    Vendor {
        name: "foundry",
        kind: VendorKind::Cloud(Cloud::Foundry),
        base_url: "https://RESOURCE.services.ai.azure.com",
        key_variables: &["ANTHROPIC_FOUNDRY_API_KEY"],
        models: &["claude-opus-5-5", "claude-haiku-5-5"],
        caution: Some(DEPLOYMENT_NAMES),
        ..DEFAULTS
    },
    Vendor {
        name: "azure",
        kind: VendorKind::Cloud(Cloud::Azure),
        base_url: "https://RESOURCE.openai.azure.com",
        key_variables: &["AZURE_OPENAI_API_KEY"],
        models: &["gpt-6.2-sol", "gpt-6-luna"],
        caution: Some(DEPLOYMENT_NAMES),
        other_names: &["azure-openai"],
        ..DEFAULTS
    },
    Vendor {
        name: "chatgpt",
        kind: VendorKind::Login,
        base_url: "https://chatgpt.com/backend-api/codex",
        protocol: Protocol::Responses,
        ..DEFAULTS
    },
    Vendor {
        name: "ollama",
        kind: VendorKind::Local,
        base_url: "http://127.0.0.1:11434/v1",
        caution: Some(
            "Ollama's usual window is too small for an agent. Start it with OLLAMA_CONTEXT_LENGTH=64000.",
        ),
        ..DEFAULTS
    },
    Vendor {
        name: "lmstudio",
        kind: VendorKind::Local,
        base_url: "http://127.0.0.1:1234/v1",
        ..DEFAULTS
    },
    // llama.cpp serves its one model under any name.
    Vendor {
        name: "llamacpp",
        kind: VendorKind::Local,
        base_url: "http://127.0.0.1:8080/v1",
        models: &["local"],
        other_names: &["local"],
        ..DEFAULTS
    },
    Vendor {
        name: "vllm",
        kind: VendorKind::Local,
        base_url: "http://127.0.0.1:8000/v1",
        ..DEFAULTS
    },
];

impl Vendor {
    /// Finds a vendor by name, ignoring case and punctuation, so "Z.ai" and "LM Studio" match.
    pub fn named(name: &str) -> Option<&'static Self> {
        let plain = |name: &str| {
            name.replace(|c: char| !c.is_alphanumeric(), "")
                .to_lowercase()
        };
        let wanted = plain(name);
        VENDORS.iter().find(|vendor| {
            vendor
                .other_names
                .iter()
                .chain([&vendor.name])
                .any(|own| plain(own) == wanted)
        })
    }

    pub fn names() -> impl Iterator<Item = &'static str> + Clone {
        VENDORS.iter().map(|vendor| vendor.name)
    }

    /// Finds a hosted vendor by the host of `url`. Local servers never match, since any program may
    /// listen on a local port.
    pub fn at(url: &Url) -> Option<&'static Self> {
        let host = url.host_str()?;
        let has_the_host = |vendor: &&Self| match vendor.kind {
            VendorKind::Local => false,
            VendorKind::Cloud(cloud) => cloud.has_host(host),
            _ => {
                vendor.base_url.split('/').nth(2) == Some(host)
                    || vendor.other_hosts.contains(&host)
            }
        };
        // A vendor's plan may share its host, and differ only in the path.
        let mut candidates = VENDORS.iter().filter(has_the_host);
        candidates
            .clone()
            .find(|vendor| url.as_str().starts_with(vendor.base_url))
            .or(candidates.next())
    }

    pub fn cloud(&self) -> Option<Cloud> {
        match self.kind {
            VendorKind::Cloud(cloud) => Some(cloud),
            _ => None,
        }
    }

    /// The vendor that makes `model`, by its name's prefix. `None` for a name with a tag, a path or
    /// "-oss": those mark open weights, which others than the maker serve.
    pub fn maker_of(model: &str) -> Option<&'static Self> {
        if model.contains([':', '/']) || model.contains("-oss") {
            return None;
        }
        VENDORS
            .iter()
            .find(|vendor| vendor.makes.iter().any(|start| model.starts_with(start)))
    }

    /// The path under which a provider of this vendor speaks `protocol`, given the path of its base
    /// URL. `None` if the vendor does not speak it, or if the two paths differ and the provider's
    /// is not the usual one.
    pub fn path_for(&self, protocol: Protocol, base_path: &str) -> Option<String> {
        let usual = &self.base_url[self.base_url.match_indices('/').nth(2)?.0..];
        match self.also_speaks.iter().find(|(own, _)| *own == protocol) {
            Some((_, path)) if *path != usual => {
                Some(format!("{}{path}", base_path.strip_suffix(usual)?))
            }
            Some(_) => Some(base_path.to_owned()),
            None => (protocol == self.protocol).then(|| base_path.to_owned()),
        }
    }

    /// Whether this is a server that users run themselves.
    pub fn is_local(&self) -> bool {
        self.kind == VendorKind::Local
    }

    /// The variable that gives `init` and `add` another base URL for this vendor.
    pub fn url_variable(&self) -> String {
        format!("{}_BASE_URL", self.name.to_uppercase().replace('-', "_"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vendor_is_found_as_people_spell_it() {
        for (spelling, name) in [
            ("Z.ai", "zai"),
            ("LM Studio", "lmstudio"),
            ("llama.cpp", "llamacpp"),
            ("xAI", "xai"),
            ("DashScope", "qwen"),
        ] {
            assert_eq!(Vendor::named(spelling).unwrap().name, name);
        }
        assert_eq!(Vendor::named(""), None);
    }

    #[test]
    fn only_a_hosted_vendor_is_known_by_its_host() {
        for vendor in VENDORS {
            let found = Vendor::at(&vendor.base_url.parse().unwrap());
            assert_eq!(found, Some(vendor).filter(|_| !vendor.is_local()));
        }
        let lookalike = "https://api.openai.com.example.org/v1".parse().unwrap();
        assert_eq!(Vendor::at(&lookalike), None);
    }
}
