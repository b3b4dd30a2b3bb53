//! Finds a vendor's address in the variables that its own tools and SDKs use.

use crate::config::{Cloud, Env, Vendor, vertex_base_url};

/// The vendor's base URL from `VENDOR_BASE_URL`, or else from the variables that its own tools
/// read.
pub fn from_variables(vendor: &Vendor, env: &Env) -> Option<String> {
    let read = |name: &str| Some(env.get(name)?.trim().trim_end_matches('/'));
    let under = |url: &str, path: &str| format!("{}{path}", url.strip_suffix(path).unwrap_or(url));
    match (vendor.name, read(&vendor.url_variable())) {
        // Anthropic's own tools take a base URL without `/v1`.
        ("anthropic", Some(url)) => Some(under(url, "/v1")),
        (_, Some(url)) => Some(url.to_owned()),
        ("openai", None) => read("OPENAI_API_BASE").map(String::from),
        ("gemini", None) => read("GOOGLE_GEMINI_BASE_URL")
            .map(|url| under(url.trim_end_matches("/v1beta"), "/v1beta/openai")),
        ("ollama", None) => read("OLLAMA_HOST").map(|host| under(&ollama_url(host), "/v1")),
        ("bedrock", None) => read("ANTHROPIC_BEDROCK_BASE_URL")
            .map(String::from)
            .or_else(|| {
                Some(format!(
                    "https://bedrock-runtime.{}.amazonaws.com",
                    read("AWS_REGION").or(read("AWS_DEFAULT_REGION"))?
                ))
            }),
        ("vertex", None) => {
            let (project, location) = (
                read("ANTHROPIC_VERTEX_PROJECT_ID")?,
                read("CLOUD_ML_REGION").unwrap_or("global"),
            );
            Some(match read("ANTHROPIC_VERTEX_BASE_URL") {
                Some(url) => format!("{url}/projects/{project}/locations/{location}"),
                None => vertex_base_url(project, location),
            })
        }
        ("foundry", None) => read("ANTHROPIC_FOUNDRY_BASE_URL")
            .map(String::from)
            .or_else(|| {
                Some(format!(
                    "https://{}.services.ai.azure.com",
                    read("ANTHROPIC_FOUNDRY_RESOURCE")?
                ))
            }),
        ("azure", None) => read("AZURE_OPENAI_ENDPOINT").map(String::from),
        _ => None,
    }
}

/// `OLLAMA_HOST` may lack the scheme, the host or the port, and may be the address that Ollama binds.
fn ollama_url(given: &str) -> String {
    let given = given.replace("0.0.0.0", "127.0.0.1");
    match given.rsplit_once(':') {
        _ if given.contains("://") => given,
        Some(("", port)) => format!("http://127.0.0.1:{port}"),
        Some((_, port)) if !port.ends_with(']') => format!("http://{given}"),
        _ => format!("http://{given}:11434"),
    }
}

/// The variable from which a cloud's base URL is built, and the command that prints a signed-in
/// user's access token. `None` for Bedrock, which has a default address.
pub fn needs(cloud: Cloud) -> Option<(&'static str, Vec<&'static str>)> {
    let az = |resource| {
        vec![
            "az",
            "account",
            "get-access-token",
            "--resource",
            resource,
            "--query",
            "accessToken",
            "-o",
            "tsv",
        ]
    };
    match cloud {
        Cloud::Bedrock => None,
        Cloud::Vertex => Some((
            "ANTHROPIC_VERTEX_PROJECT_ID",
            vec!["gcloud", "auth", "print-access-token"],
        )),
        Cloud::Foundry => Some(("ANTHROPIC_FOUNDRY_RESOURCE", az("https://ai.azure.com"))),
        Cloud::Azure => Some((
            "AZURE_OPENAI_ENDPOINT",
            az("https://cognitiveservices.azure.com"),
        )),
    }
}
