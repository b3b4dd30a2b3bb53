//! The doctor's free checks of one provider. With each key it fetches the list of models, and the
//! credit balance if the provider has such an endpoint. It then looks for each configured model in
//! the list.

use url::Url;

use super::Finding;
use crate::{
    cli::inquiry::{self, Reply, get},
    config::{Config, Credential, Model, Provider, nearest},
    outcome::{Cause, Failure},
    upstream::{Pool, key_command},
};

/// Finds nothing for a provider that has no models, or none of the keys that it needs.
pub async fn examine(provider: &Provider, config: &Config, pool: &Pool) -> Vec<Finding> {
    let models: Vec<_> = config
        .models
        .values()
        .filter(|model| model.provider.name == provider.name)
        .collect();

    let Some(first) = models.first().filter(|_| !provider.lacks_its_key()) else {
        return Vec::new();
    };
    let subject = format!("provider {}", provider.name);
    let url = provider.public_url();
    let mut findings = Vec::new();
    if provider.credential == Credential::Command {
        if let Err(failure) = key_command::run(&provider.settings.api_key_command).await {
            return vec![Finding::failure(
                &subject,
                failure.to_string(),
                "Run the command yourself to see why. You may have to sign in again.",
            )];
        }
        findings.push(Finding::ok(&subject, "its command gives a key"));
    }
    if provider.cloud().is_some() || provider.credential == Credential::ClientLogin {
        findings.push(Finding::warning(
            &subject,
            "not checked, since it lists no models",
            "`standin drill` tries it on a real request.",
        ));
        return findings;
    }
    let mut listed = None;
    let list_url = inquiry::model_list_url(first);
    let is_public = !provider.keys.is_empty()
        && matches!(
            get(list_url.clone(), first, None, config, pool).await,
            Reply::Json(_)
        );
    for key in 0..provider.key_fingerprints.len() {
        let variable = provider
            .keys
            .get(key)
            .map_or(subject.as_str(), |key| &key.variable);
        let get = async |url| get(url, first, Some(key), config, pool).await;
        let mut reply = get(list_url.clone()).await;
        // A public model list proves nothing about the key. OpenRouter's list is public, but its
        // `/key` endpoint checks the key.
        if is_public {
            match get(provider.url("/key")).await {
                Reply::Failed(failure) if failure.cause == Cause::BadKey => {
                    reply = Reply::Failed(failure)
                }
                Reply::Json(about) if about["data"].is_object() => {}
                _ => findings.push(Finding::warning(
                    variable,
                    format!("not checked, since {url} lists its models to anyone"),
                    "`standin doctor --live` tries it.",
                )),
            }
        }
        match reply {
            Reply::Json(list) => {
                listed = Some(list);
                findings.push(Finding::ok(variable, format!("{url} answers")));
            }
            Reply::Page => {
                let advice =
                    "That is a web site, and no API. Check `base_url`: it usually ends in /v1.";
                return vec![Finding::failure(
                    &subject,
                    format!("{url} serves HTML"),
                    advice,
                )];
            }
            Reply::Failed(failure) if failure.cause == Cause::Unreachable => {
                let advice = "Check `base_url`, the network and HTTPS_PROXY; \
                              start the server if it is a local one.";
                let what = format!("{url} is unreachable: {failure}");
                return vec![Finding::failure(&subject, what, advice)];
            }
            Reply::Failed(failure) => {
                findings.push(explain(&failure, provider, &subject, variable))
            }
        }
        findings.extend(check_credit(provider, variable, get).await);
    }
    if let Some(list) = listed {
        let ids: Vec<_> = inquiry::listed_models(&list).map(|(id, _)| id).collect();
        findings.extend(models.iter().map(|model| check_name(model, &ids, config)));
    }
    findings
}

/// Why the list of models was not given for the key in `variable`, and what to do about it.
fn explain(failure: &Failure, provider: &Provider, subject: &str, variable: &str) -> Finding {
    let url = provider.public_url();
    match failure.cause {
        Cause::BadKey | Cause::Forbidden if provider.credential == Credential::None => {
            Finding::failure(
                variable,
                format!("{url} wants a key: {failure}"),
                "Give the provider an `api_key_env`.",
            )
        }
        Cause::BadKey | Cause::Forbidden => Finding::failure(
            variable,
            format!("rejected by {url}: {failure}"),
            "Make a new key there, and put it in .env.",
        ),
        Cause::NoCredit => no_credit(variable),
        Cause::UnknownModel | Cause::RateLimited => Finding::warning(
            subject,
            format!("{url} gives no list of models: {failure}"),
            "Check that `base_url` ends in /v1 if it should. \
             `standin doctor --live` tries the models.",
        ),
        _ => Finding::failure(
            subject,
            format!("{url}: {failure}"),
            "Check `base_url`, or try again later.",
        ),
    }
}

/// Reads the balance of the key in `variable`. `None` if the provider does not tell it.
async fn check_credit(
    provider: &Provider,
    variable: &str,
    get: impl AsyncFn(Url) -> Reply,
) -> Option<Finding> {
    const PATH: &str = "/dashboard/billing/credit_grants";
    let mut at_root = provider.base_url.clone();
    at_root.set_path(PATH);
    for url in [provider.url(PATH), at_root] {
        let Reply::Json(credit) = get(url).await else {
            continue;
        };
        let total = &credit["total_available"];
        match total.as_f64().or_else(|| total.as_str()?.parse().ok()) {
            Some(left) if left > 0.0 => {
                return Some(Finding::ok(variable, format!("{left:.2} of credit left")));
            }
            Some(_) => return Some(no_credit(variable)),
            None => {}
        }
    }
    None
}

fn no_credit(variable: &str) -> Finding {
    Finding::failure(
        variable,
        "no credit is left",
        "Add credit at the provider, or use another key.",
    )
}

/// Checks that `model` is among the `ids` that its provider lists, and suggests one if not.
fn check_name(model: &Model, ids: &[&str], config: &Config) -> Finding {
    let subject = format!("model {}", model.name);
    let id = model.id.as_str();
    let missing = format!("{} does not list {id:?}", model.provider.name);
    let is_one_local_model = ids.len() == 1 && model.provider.credential == Credential::None;
    match nearest(id, ids.iter().copied()) {
        _ if ids.iter().any(|listed| inquiry::is_alias_of(listed, id)) => {
            Finding::ok(&subject, format!("listed by {}", model.provider.name))
        }
        near if ids.is_empty()
            || is_one_local_model && near.is_none_or(|near| near.ends_with(".gguf")) =>
        {
            Finding::warning(
                &subject,
                missing,
                "A server with one model may take any name. `standin doctor --live` tries it.",
            )
        }
        Some(near) => Finding::failure(
            &subject,
            format!("{missing}; did you mean `{}`?", config.redact(near)),
            "Correct its name or `id`.",
        ),
        None => Finding::failure(
            &subject,
            missing,
            config.redact(&format!(
                "Set its `id` to one such as {}.",
                ids[..ids.len().min(5)].join(", ")
            )),
        ),
    }
}
