//! Access control: checks of `Host` and `Origin`, CORS, and client keys.
//!
//! Any web page can send a request to 127.0.0.1, and must not be able to spend the user's credit,
//! so [`check_request`] runs before every handler. Keys are checked by the handlers, through
//! [`identify`] or the [`Caller`] and [`Admin`] extractors.

use std::{borrow::Cow, net::IpAddr, sync::Arc};

use axum::{
    extract::{FromRequestParts, Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use base64::Engine as _;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header, request::Parts};
use http_body::Body as _;

use super::{App, label, respond};
use crate::{
    config::{ClientSettings, Config, Key, Name, Settings, sha256_hex},
    protocol::{ApiError, random_id},
    relay::Caller,
};

const MAX_LABEL_CHARS: usize = 64;

/// Marks a request from another account of this machine, to a daemon that has no keys.
#[derive(Clone, Copy)]
pub struct AnotherUser;

/// Middleware for every route: rejects a foreign `Host` or `Origin`, answers CORS preflights, and
/// gives each response a request id.
pub async fn check_request(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let origin = request.headers().get(header::ORIGIN).cloned();
    let has_a_body = !request.body().is_end_stream();
    let checked = check_site(
        request.headers(),
        &app.engine.config().settings,
        app.address.ip().is_loopback(),
    );
    let checked = checked.and_then(|()| check_account(&request));
    let origin = origin.filter(|_| checked.is_ok());
    let mut response = match checked {
        Err(error) => respond::refuse(&error, request.uri(), request.headers()),
        Ok(()) if origin.is_some() && request.method() == Method::OPTIONS => {
            preflight(request.headers())
        }
        Ok(()) => next.run(request).await,
    };
    let headers = response.headers_mut();
    // A response has an id by now only if it has a ledger record, and then the request's body was
    // read to its end.
    if !headers.contains_key(respond::REQUEST_ID) {
        headers.insert(
            respond::REQUEST_ID,
            respond::header_text(&random_id("req_")),
        );
        // The server closes a connection whose request body is unread. Without this header, the
        // client would send its next request on that dead connection.
        if has_a_body {
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
    }
    if let Some(origin) = origin {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(
            header::ACCESS_CONTROL_EXPOSE_HEADERS,
            HeaderValue::from_static("*"),
        );
        headers.insert(header::VARY, HeaderValue::from_static("origin"));
    }
    response
}

fn preflight(headers: &HeaderMap) -> Response {
    let asked = headers
        .get(header::ACCESS_CONTROL_REQUEST_HEADERS)
        .cloned()
        .unwrap_or(HeaderValue::from_static("*"));
    let allowed = [
        (
            header::ACCESS_CONTROL_ALLOW_METHODS,
            HeaderValue::from_static("GET, POST"),
        ),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, asked),
    ];
    (StatusCode::NO_CONTENT, allowed).into_response()
}

/// With no keys, the daemon serves its own user and root. Others get the bare status of `/health`.
fn check_account(request: &Request) -> Result<(), ApiError> {
    if request.extensions().get::<AnotherUser>().is_none() || request.uri().path() == "/health" {
        return Ok(());
    }
    let message = "This standin belongs to another user. Its owner can give you a key with `standin key new NAME`.";
    Err(ApiError::new(
        StatusCode::FORBIDDEN,
        "another_user",
        message,
    ))
}

/// Rejects a foreign `Host`, which means DNS rebinding, and a foreign `Origin`, which means a
/// cross-origin call from a web page, unless the settings list them.
fn check_site(headers: &HeaderMap, settings: &Settings, on_loopback: bool) -> Result<(), ApiError> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let listed = |list: &[String], given: &str| {
        list.iter()
            .any(|entry| entry == "*" || entry.trim_end_matches('/').eq_ignore_ascii_case(given))
    };
    let host = text(header::HOST).unwrap_or("localhost");
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| port.bytes().all(|b| b.is_ascii_digit()))
        .map_or(host, |(name, _)| name);
    let is_ours = match name.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => ip.is_loopback() || !on_loopback,
        Err(_) => name.eq_ignore_ascii_case("localhost"),
    };
    if !is_ours && !listed(&settings.allowed_hosts, name) && !listed(&settings.allowed_hosts, host)
    {
        let message =
            "This Host is not allowed. To reach standin by that name, add it to `allowed_hosts`.";
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "host_not_allowed",
            message,
        ));
    }
    let is_same_site = |origin: &str| is_ours && origin.strip_prefix("http://") == Some(host);
    if text(header::ORIGIN)
        .is_some_and(|origin| !is_same_site(origin) && !listed(&settings.allowed_origins, origin))
    {
        let message = "Web pages may not call standin. To admit this one, add its Origin to `allowed_origins`.";
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "origin_not_allowed",
            message,
        ));
    }
    Ok(())
}

/// Every value in the headers that could be the client's key. A client may send a placeholder in
/// one header and its key in the other, and a browser may send the key as either the user name or
/// the password of Basic authentication.
pub fn presented_keys(headers: &HeaderMap) -> Vec<Cow<'_, [u8]>> {
    let mut keys = Vec::from_iter(
        headers
            .get("x-api-key")
            .map(|key| Cow::from(key.as_bytes())),
    );
    match headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '))
    {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case("bearer") => {
            keys.push(key.trim().as_bytes().into())
        }
        Some((scheme, pair)) if scheme.eq_ignore_ascii_case("basic") => {
            let pair = base64::engine::general_purpose::STANDARD
                .decode(pair.trim())
                .unwrap_or_default();
            keys.extend(
                pair.splitn(2, |&byte| byte == b':')
                    .map(|half| half.to_vec().into()),
            );
        }
        _ => {}
    }
    keys
}

/// Whether `key` is the admin key or a client's key. No provider may see one of those.
pub fn is_own_key(key: &Key, config: &Config) -> bool {
    holder(&[key.expose().as_bytes().into()], config).is_some()
}

/// Whose key a caller has shown.
enum Holder<'a> {
    Client(&'a Name, &'a ClientSettings),
    Admin,
}

/// The holder of any of `keys`. A named client comes before the admin.
fn holder<'a>(keys: &[Cow<'_, [u8]>], config: &'a Config) -> Option<Holder<'a>> {
    let hashes: Vec<_> = keys.iter().map(|key| sha256_hex(key)).collect();
    let was_shown = |hash: &str| hashes.iter().any(|shown| shown.eq_ignore_ascii_case(hash));
    let mut clients = config.settings.clients.iter();
    if let Some((name, client)) = clients.find(|(_, client)| was_shown(&client.key_sha256)) {
        return Some(Holder::Client(name, client));
    }
    let admin_key = config.admin_key.as_ref()?;
    was_shown(&sha256_hex(admin_key.expose().as_bytes())).then_some(Holder::Admin)
}

/// Authenticates the caller. If the config requires no key, every caller is an admin. Keys are
/// compared by their hashes, so timing reveals nothing about a key.
pub fn identify(headers: &HeaderMap, config: &Config) -> Result<Caller, ApiError> {
    let anonymous = || {
        let given = label::of(headers);
        let mut label: String = given
            .trim()
            .chars()
            .filter(|c| !c.is_control())
            .take(MAX_LABEL_CHARS)
            .collect();
        // The ledger attributes spending by client name, so a self-chosen label must not equal a
        // configured client's name, or that client's budget would be charged.
        if config.settings.clients.contains_key(&*label) {
            label += " (label)";
        }
        Caller {
            label: label.into(),
            is_admin: true,
            ..Caller::default()
        }
    };
    if !config.requires_key() {
        return Ok(anonymous());
    }
    match holder(&presented_keys(headers), config) {
        Some(Holder::Client(name, client)) => Ok(Caller {
            label: name.clone(),
            account: Some(name.clone()),
            is_admin: client.admin,
            ..Caller::default()
        }),
        Some(Holder::Admin) => Ok(anonymous()),
        None => Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "invalid_api_key",
            "standin needs its own client key, as `Authorization: Bearer KEY` or `x-api-key: KEY`.",
        )),
    }
}

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        identify(&parts.headers, &app.engine.config())
            .map_err(|error| respond::refuse(&error, &parts.uri, &parts.headers))
    }
}

/// An extractor that admits only admins, who may see and steer everyone's traffic.
pub struct Admin;

impl FromRequestParts<Arc<App>> for Admin {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let mut refusal = match Caller::from_request_parts(parts, app).await {
            Ok(caller) if caller.is_admin => return Ok(Self),
            Ok(_) => {
                let error = ApiError::new(
                    StatusCode::FORBIDDEN,
                    "admin_only",
                    "This needs an admin key.",
                );
                return Err(respond::refuse(&error, &parts.uri, &parts.headers));
            }
            Err(refusal) => refusal,
        };
        refusal.headers_mut().insert(
            header::WWW_AUTHENTICATE,
            HeaderValue::from_static("Basic realm=\"standin\""),
        );
        Err(refusal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_site_and_listed_ones_pass() {
        let allowed_hosts = vec!["proxy.example".into()];
        let allowed_origins = vec!["https://app.example/".into()];
        let settings = Settings {
            allowed_hosts,
            allowed_origins,
            ..Settings::default()
        };
        for (host, origin, passes) in [
            ("127.0.0.1:8000", None, true),
            ("[::1]:8000", None, true),
            ("[::1]", None, true),
            ("LOCALHOST", None, true),
            ("proxy.example:443", Some("https://app.example"), true),
            ("localhost:8000", Some("http://localhost:8000"), true),
            ("localhost:8000", Some("http://localhost:3000"), false),
            ("localhost:8000", Some("null"), false),
            ("localhost.evil.example", None, false),
            ("127.0.0.1.evil.example:8000", None, false),
            ("localhost:1@evil.example", None, false),
            ("192.0.2.1", None, false),
        ] {
            let origin = origin.map(|origin| (header::ORIGIN, origin));
            let headers = [(header::HOST, host)]
                .into_iter()
                .chain(origin)
                .map(|(name, value)| (name, value.parse().unwrap()));
            assert_eq!(
                check_site(&headers.collect(), &settings, true).is_ok(),
                passes,
                "{host}"
            );
        }
    }
}
