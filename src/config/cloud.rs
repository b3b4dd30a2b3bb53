//! The clouds that resell Claude and GPT. Each serves the usual protocols, at addresses of its own.
//!
//! A [`Cloud`] is recognised by its host. It then says which protocol a model speaks there, under
//! which path, and whether the region costs extra.

use url::Url;

use crate::protocol::{Endpoint, Protocol};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    Bedrock,
    Vertex,
    Foundry,
    Azure,
}

impl Cloud {
    /// Whether `host` is one of this cloud's, in any region or of any resource.
    pub(super) fn has_host(self, host: &str) -> bool {
        match self {
            Self::Bedrock => {
                host.starts_with("bedrock-")
                    && [".amazonaws.com", ".api.aws"]
                        .iter()
                        .any(|end| host.ends_with(end))
            }
            Self::Vertex => host.contains("aiplatform.") && host.ends_with(".googleapis.com"),
            Self::Foundry => host.ends_with(".services.ai.azure.com"),
            Self::Azure => host.ends_with(".openai.azure.com"),
        }
    }

    /// The protocol in which the cloud serves the model `id`. A deployment at Foundry may have any
    /// name, so there the base URL can tell too.
    pub(super) fn protocol_of(self, id: &str, base_path: &str) -> Protocol {
        let id = id.to_lowercase();
        match self {
            _ if id.contains("claude") => Protocol::Anthropic,
            Self::Foundry if base_path.contains("/anthropic") => Protocol::Anthropic,
            _ => Protocol::OpenAi,
        }
    }

    /// The path under which the cloud speaks `protocol`, given that of the provider's base URL. `None`
    /// if that is not a usual one, such as a gateway's or an older form of Azure's.
    pub(super) fn path_for(self, protocol: Protocol, base_path: &str) -> Option<String> {
        if self == Self::Vertex {
            let is_usual = base_path.rsplit('/').nth(1) == Some("locations");
            return (is_usual && protocol == Protocol::OpenAi)
                .then(|| format!("{base_path}/endpoints/openapi"));
        }
        let ends = ["/anthropic/v1", "/anthropic", "/openai/v1", "/openai"];
        let root = ends
            .iter()
            .find_map(|end| base_path.strip_suffix(end))
            .or(base_path.is_empty().then_some(""))?;
        let maker = if protocol == Protocol::Anthropic {
            "anthropic"
        } else {
            "openai"
        };
        Some(format!("{root}/{maker}/v1"))
    }

    /// Whether Claude costs a tenth more here, as it does in one region of Bedrock or Vertex.
    pub(super) fn is_regional(self, id: &str, base_url: &Url) -> bool {
        id.contains("claude")
            && match self {
                Self::Bedrock => !id.contains("global."),
                Self::Vertex => !base_url.path().trim_end_matches('/').ends_with("/global"),
                Self::Foundry | Self::Azure => false,
            }
    }
}

/// Where Vertex serves the Claude model `id`, below the provider's base URL.
pub(super) fn vertex_path(id: &str, endpoint: Endpoint, streams: bool) -> String {
    let (model, verb) = match endpoint {
        Endpoint::CountTokens => ("count-tokens", "rawPredict"),
        _ if streams => (id, "streamRawPredict"),
        _ => (id, "rawPredict"),
    };
    // A client may name the model, and must not be able to name another path with it.
    format!(
        "/publishers/anthropic/models/{}:{verb}",
        model.replace(['/', '\\'], "%2F")
    )
}

pub fn vertex_base_url(project: &str, location: &str) -> String {
    let host = match location {
        "global" => "aiplatform.googleapis.com".into(),
        "us" | "eu" => format!("aiplatform.{location}.rep.googleapis.com"),
        _ => format!("{location}-aiplatform.googleapis.com"),
    };
    format!("https://{host}/v1/projects/{project}/locations/{location}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn a_cloud_is_known_by_its_host_and_its_ids_are_priced() {
        let [global, us, region] =
            ["global", "us", "us-east5"].map(|location| vertex_base_url("p", location));
        let bedrock = "https://bedrock-runtime.eu-west-1.amazonaws.com";
        for (base_url, id, url_ends_in, input_price) in [
            (
                bedrock,
                "global.anthropic.claude-opus-5-5",
                ".com/anthropic/v1/messages",
                4.0,
            ),
            (
                bedrock,
                "eu.anthropic.claude-haiku-4-5-20251001-v1:0",
                ".com/anthropic/v1/messages",
                1.1,
            ),
            (
                "https://bedrock-mantle.us-east-1.api.aws/anthropic/v1",
                "openai.gpt-5.5",
                ".aws/openai/v1/chat/completions",
                5.0,
            ),
            (
                &global,
                "claude-haiku-4-5@20251001",
                "//aiplatform.googleapis.com/v1/projects/p/locations/global/publishers/anthropic/models/claude-haiku-4-5@20251001:streamRawPredict",
                1.0,
            ),
            (
                &us,
                "claude-opus-5-5",
                "//aiplatform.us.rep.googleapis.com/v1/projects/p/locations/us/publishers/anthropic/models/claude-opus-5-5:streamRawPredict",
                4.4,
            ),
            (
                &region,
                "claude-opus-5-5",
                "//us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5/publishers/anthropic/models/claude-opus-5-5:streamRawPredict",
                4.4,
            ),
            (
                "https://r.services.ai.azure.com",
                "claude-opus-5-5",
                ".com/anthropic/v1/messages",
                4.0,
            ),
            (
                "https://r.openai.azure.com/",
                "gpt-5.5",
                ".com/openai/v1/chat/completions",
                5.0,
            ),
            (
                "https://r.openai.azure.com/openai/deployments/d?api-version=1",
                "gpt-5.5",
                "/deployments/d/chat/completions?api-version=1",
                5.0,
            ),
        ] {
            let config = Config::from_text(&format!(
                "providers.p.base_url = '{base_url}'\nmodels.m = {{ provider = 'p', id = '{id}' }}"
            ));
            let model = config.unwrap().primary;
            let url = model.url(Endpoint::Chat, true).unwrap();
            assert!(url.as_str().ends_with(url_ends_in), "{url}");
            let usage = crate::protocol::Usage {
                input: 1000,
                ..Default::default()
            };
            assert!(
                (model.tariff().unwrap().of(&usage) * 1000.0 - input_price).abs() < 1e-9,
                "{id}"
            );
        }
    }
}
