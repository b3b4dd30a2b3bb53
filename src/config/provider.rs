//! A checked provider: its base URL, its vendor, and the keys and headers that its calls carry. The
//! vendor is the one that the settings name, or else the one that the URL's host belongs to.

use std::{collections::BTreeMap, str::FromStr, sync::Arc};

use http::{HeaderMap, HeaderName, HeaderValue};
use indexmap::IndexMap;
use reqwest::Url;
use url::Host;

use super::{
    Catalogue, Cloud, Env, Key, Listing, Name, ProviderSettings, Vendor, VendorKind, error::Flaw,
};
use crate::{fingerprint::Fingerprint, protocol::Protocol};

#[derive(Debug)]
pub struct Provider {
    pub name: Name,
    /// Identifies the provider by name alone, for its rate limits.
    pub fingerprint: Fingerprint,
    pub base_url: Url,
    pub vendor: Option<&'static Vendor>,
    pub credential: Credential,
    /// The usable keys, in the order of `api_key_env`.
    pub keys: Vec<Key>,
    /// One for each of `keys`, or a single one if there are none. Never empty.
    pub key_fingerprints: Vec<Fingerprint>,
    /// The header for the key, if it is not the protocol's usual one.
    pub key_header: Option<KeyHeader>,
    pub headers: HeaderMap,
    pub settings: ProviderSettings,
}

/// Where the secret for a provider's calls comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credential {
    None,
    Variables,
    Command,
    /// The client's own login, on that client's calls alone.
    ClientLogin,
}

/// A parsed `api_key_header`: a header's name, and any scheme, such as `Bearer`, before the key.
#[derive(Debug)]
pub struct KeyHeader {
    name: HeaderName,
    scheme: String,
}

impl FromStr for KeyHeader {
    type Err = http::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, scheme) = text.split_once(':').unwrap_or((text, ""));
        HeaderValue::from_str(scheme)?;
        Ok(Self {
            name: name.trim().parse()?,
            scheme: scheme.trim().to_owned(),
        })
    }
}

impl KeyHeader {
    /// The header's name and value for `key`.
    pub fn with(&self, key: &str) -> (HeaderName, String) {
        let value = format!("{} {key}", self.scheme);
        (self.name.clone(), value.trim_start().to_owned())
    }
}

impl Provider {
    pub(super) fn new(
        name: &Name,
        settings: &ProviderSettings,
        keys: Vec<Key>,
    ) -> Result<Self, Flaw> {
        let flaw = |key, message| Flaw::at(&["providers", name, key], message);
        let base_url = base_url(&settings.base_url).ok_or_else(|| {
            flaw(
                "base_url",
                r#"expected a URL such as "https://api.example.com/v1""#,
            )
        })?;
        let named_vendor = settings.vendor.as_deref().map(|given| {
            let path = ["providers", name, "vendor"];
            Vendor::named(given)
                .ok_or_else(|| Flaw::unknown(&path, "vendor", given, Vendor::names()))
        });
        let key_header = settings
            .api_key_header
            .as_deref()
            .map(str::parse)
            .transpose();
        let vendor = named_vendor.transpose()?.or(Vendor::at(&base_url));
        let credential =
            credential(settings, vendor).map_err(|(key, message)| flaw(key, message))?;
        if vendor.and_then(Vendor::cloud) == Some(Cloud::Vertex)
            && !base_url.path().contains("/locations/")
        {
            return Err(flaw(
                "base_url",
                "expected a URL that ends in /projects/PROJECT/locations/LOCATION",
            ));
        }
        let identity = |key: &str| Fingerprint::of([name, base_url.as_str(), key]);
        let mut key_fingerprints: Vec<_> = keys.iter().map(|key| identity(key.expose())).collect();
        if keys.is_empty() {
            key_fingerprints.push(identity(&settings.api_key_command.join("\0")));
        }
        Ok(Self {
            name: name.clone(),
            fingerprint: Fingerprint::of(["provider", name]),
            key_header: key_header.map_err(|_| {
                flaw(
                    "api_key_header",
                    r#"expected a header such as "api-key" or "Authorization: Bearer""#,
                )
            })?,
            headers: headers(&settings.headers, ["providers", name])?,
            settings: settings.clone(),
            vendor,
            credential,
            base_url,
            keys,
            key_fingerprints,
        })
    }

    /// The one provider that may get a client's ChatGPT login.
    pub(super) fn for_logins(
        providers: &IndexMap<Name, Arc<Self>>,
        env: &Env,
    ) -> Result<Arc<Self>, Flaw> {
        let mut configured = providers
            .values()
            .filter(|provider| provider.credential == Credential::ClientLogin);
        match (configured.next(), configured.next()) {
            (_, Some(second)) => Err(Flaw::at(
                &["providers", &second.name],
                "only one provider may take the client's login",
            )),
            (Some(only), None) => Ok(only.clone()),
            (None, None) => {
                let usual = Vendor::named("chatgpt").map_or("", |vendor| vendor.base_url);
                let settings = ProviderSettings {
                    base_url: env.get("CHATGPT_BASE_URL").unwrap_or(usual).into(),
                    vendor: Some("chatgpt".into()),
                    ..ProviderSettings::default()
                };
                Self::new(&"chatgpt".into(), &settings, Vec::new()).map(Arc::new)
            }
        }
    }

    pub fn cloud(&self) -> Option<Cloud> {
        self.vendor?.cloud()
    }

    /// Whether its calls are paid for by a subscription.
    pub fn is_a_plan(&self) -> bool {
        self.credential == Credential::ClientLogin
            || self
                .vendor
                .is_some_and(|vendor| vendor.kind == VendorKind::Plan)
    }

    /// The protocol of its model `id`, unless the model has its own setting.
    pub(super) fn protocol_of(&self, id: &str) -> Protocol {
        let by_vendor = match self.vendor.map(|vendor| (vendor.kind, vendor.protocol)) {
            Some((VendorKind::Cloud(cloud), _)) => Some(cloud.protocol_of(id, self.base_path())),
            Some((VendorKind::Login, protocol)) => Some(protocol),
            _ => None,
        };
        self.settings.protocol.or(by_vendor).unwrap_or_default()
    }

    /// The path under which this provider's cloud speaks `protocol`, if it is a cloud.
    pub(super) fn cloud_path(&self, protocol: Protocol) -> Option<String> {
        self.cloud()?.path_for(protocol, self.base_path())
    }

    /// The base URL with `path` appended to its path. Any query is kept.
    pub fn url(&self, path: &str) -> Url {
        self.url_under(self.base_path(), path)
    }

    pub(super) fn url_under(&self, base_path: &str, path: &str) -> Url {
        let mut url = self.base_url.clone();
        url.set_path(&format!("{base_path}{path}"));
        url
    }

    /// The path under which the vendor speaks `protocol`. `None` if the config states a protocol.
    pub(super) fn native_path(&self, protocol: Protocol) -> Option<String> {
        let vendor = self.vendor.filter(|_| self.settings.protocol.is_none())?;
        match vendor.cloud() {
            // A cloud serves GPT in both of OpenAI's protocols, and Claude only in its own.
            Some(_) => self
                .cloud_path(protocol)
                .filter(|_| protocol == Protocol::Responses),
            None => vendor.path_for(protocol, self.base_path()),
        }
    }

    fn base_path(&self) -> &str {
        self.base_url.path().trim_end_matches('/')
    }

    /// The base URL without the parts that may hold a secret.
    pub fn public_url(&self) -> String {
        format!(
            "{}{}",
            self.base_url.origin().ascii_serialization(),
            self.base_url.path().trim_end_matches('/')
        )
    }

    /// Whether the provider needs a key, and has none that is usable.
    pub fn lacks_its_key(&self) -> bool {
        self.keys.is_empty() && !self.settings.api_key_env.is_empty()
    }

    /// Whether this is a server that the user runs: one of the local vendors, by its `vendor` or its
    /// name, or else one on this machine or a private network that takes no key.
    pub fn is_local(&self) -> bool {
        let is_private = match self.base_url.host() {
            Some(Host::Ipv4(ip)) => ip.is_private(),
            Some(Host::Domain(name)) => name.ends_with(".local"),
            _ => false,
        };
        match self
            .vendor
            .or(Vendor::named(&self.name).filter(|vendor| vendor.is_local()))
        {
            Some(vendor) => vendor.is_local(),
            None => {
                self.credential == Credential::None
                    && (is_private || Self::is_loopback(&self.base_url))
            }
        }
    }

    /// Looks up the model `id` in the catalogue. `None` for a self-hosted server, where a vendor's
    /// prices and sizes do not hold. With no known vendor, taking no key counts as self-hosted.
    pub(super) fn listing(&self, id: &str, catalogue: &Catalogue) -> Option<Listing> {
        let takes_a_key = self.credential != Credential::None;
        let is_hosted = self.vendor.map_or(takes_a_key, |vendor| !vendor.is_local());
        is_hosted.then(|| catalogue.find(self.vendor, id))?
    }

    /// Whether `url` points at this machine: localhost, a loopback address, or 0.0.0.0 or `::`.
    pub fn is_loopback(url: &Url) -> bool {
        match url.host() {
            Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
            Some(Host::Ipv4(ip)) => ip.is_loopback() || ip.is_unspecified(),
            Some(Host::Ipv6(ip)) => ip.is_loopback() || ip.is_unspecified(),
            None => false,
        }
    }
}

/// Parses an HTTP or HTTPS URL, and strips an endpoint's path that was pasted along with it.
pub fn base_url(text: &str) -> Option<Url> {
    let mut url = Url::parse(text.trim())
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()))?;
    let path = url.path().trim_end_matches('/');
    let pasted = [
        "/chat/completions",
        "/messages",
        "/responses",
        "/embeddings",
        "/models",
    ];
    let path = pasted
        .iter()
        .find_map(|end| path.strip_suffix(end))
        .unwrap_or(path)
        .to_owned();
    url.set_path(&path);
    Some(url)
}

/// Parses the `headers` of `[table.owner]`.
pub(super) fn headers(
    given: &BTreeMap<String, String>,
    [table, owner]: [&str; 2],
) -> Result<HeaderMap, Flaw> {
    let parse = |(name, value): (&String, &String)| {
        let header = name
            .parse::<HeaderName>()
            .ok()
            .zip(value.trim().parse::<HeaderValue>().ok());
        header.ok_or_else(|| Flaw::at(&[table, owner, "headers", name], "not a valid HTTP header"))
    };
    given.iter().map(parse).collect()
}

/// Works out where the provider's secret comes from. An error is a setting's name and a message.
fn credential(
    settings: &ProviderSettings,
    vendor: Option<&Vendor>,
) -> Result<Credential, (&'static str, &'static str)> {
    let is_chatgpt = vendor.is_some_and(|vendor| vendor.kind == VendorKind::Login);
    match (
        &settings.api_key_env[..],
        &settings.api_key_command[..],
        settings.client_login || is_chatgpt,
    ) {
        ([], [], false) => Ok(Credential::None),
        (_, [], false) => Ok(Credential::Variables),
        ([], _, false) => Ok(Credential::Command),
        ([], [], true) if is_chatgpt || vendor.is_none() => Ok(Credential::ClientLogin),
        ([], [], true) => Err((
            "client_login",
            "standin carries only a ChatGPT login, and only to ChatGPT",
        )),
        _ => Err((
            "api_key_env",
            "give only one of `api_key_env`, `api_key_command` and `client_login`",
        )),
    }
}
