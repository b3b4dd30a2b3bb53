//! Turns merged settings into a [`Config`]. It checks ranges and references, reads the keys, and
//! builds the providers, models and routes in that order. The first flaw ends the load, unless it
//! is a plain misspelling, which is corrected in memory before a retry.

use std::{collections::HashSet, path::Path, sync::Arc};

use indexmap::IndexMap;

use super::{
    Budget, CLIENT_KEY_ENV, CacheMode, Catalogue, Config, ConfigError, Env, Key, KeyFault,
    KeyProblem, Keywords, Model, Name, Overrides, Projects, Provider, Route, Settings, Span,
    Target,
    error::{Document, Flaw},
    layers::Layers,
    route::{refuse_cycles, require_route},
    source,
};

impl Config {
    pub(super) fn from_document(
        document: &Document,
        env: &Env,
        flags: &Overrides,
    ) -> Result<Self, ConfigError> {
        let mut layers = Layers::new(document, env, flags)?;
        loop {
            match layers
                .settings()
                .and_then(|settings| build(settings, env, &document.path))
            {
                Err(flaw) if layers.correct(&flaw) => {}
                Err(flaw) => return Err(layers.locate(&flaw)),
                Ok(config) => {
                    return Ok(Self {
                        file_is_blank: document.parse()?.is_empty(),
                        ..config
                    });
                }
            }
        }
    }

    /// Loads a config from `text` alone, with no variables or flags, and so with no keys.
    pub fn from_text(text: &str) -> Result<Self, ConfigError> {
        let document = Document::new("config.toml".into(), text.to_owned());
        Self::from_document(&document, &Env::default(), &Overrides::default())
    }
}

fn build(settings: Settings, env: &Env, file: &Path) -> Result<Config, Flaw> {
    check_ranges(&settings)?;
    check_references(&settings)?;
    let mut secrets = Secrets {
        env,
        problems: Vec::new(),
    };

    let data_dir = source::data_dir(settings.data_dir.as_deref(), file);
    // A damaged catalogue file must not stop the daemon. `doctor` reports it.
    let catalogue = Catalogue::load(&data_dir).unwrap_or_else(|_| Catalogue::built_in());

    let providers = build_providers(&settings, &mut secrets)?;
    let models = build_models(&settings, &providers, &catalogue)?;
    let mut routes = IndexMap::new();
    for (name, own) in &settings.routes {
        routes.insert(
            name.clone(),
            Arc::new(Route::new(name, own, &settings, &models)?),
        );
    }
    refuse_cycles(&routes)?;
    let no_route = || {
        Flaw::at(
            &["routes"],
            "add a [routes.default] table with a list of `models`",
        )
    };
    let default_route = routes
        .get("default")
        .or(routes.values().next())
        .ok_or_else(no_route)?
        .clone();

    let mut optional = |variable: Option<&str>, path: &[&str]| match variable {
        Some(variable) => secrets.read(variable, path),
        None => Ok(None),
    };
    Ok(Config {
        admin_key: optional(env.get(CLIENT_KEY_ENV).map(|_| CLIENT_KEY_ENV), &[])?,
        webhook_url: optional(
            settings.alerts.webhook_url_env.as_deref(),
            &["alerts", "webhook_url_env"],
        )?,
        redis_url: optional(
            settings.cluster.redis_url_env.as_deref(),
            &["cluster", "redis_url_env"],
        )?,
        hard_keywords: Keywords::new(
            &settings.routing.hard_keywords,
            &["routing", "hard_keywords"],
        )?,
        primary: first_model(&default_route, &routes).ok_or_else(no_route)?,
        login_provider: Provider::for_logins(&providers, env)?,
        projects: Projects::new(&settings)?,
        shows_notices: settings
            .alerts
            .desktop
            .unwrap_or_else(|| crate::system::has_a_desktop(|name| env.get(name).is_some())),
        data_dir,
        catalogue,
        key_problems: secrets.problems,
        stays_locked: false,
        file_is_blank: false,
        default_route,
        providers,
        models,
        routes,
        settings,
    })
}

fn build_providers(
    settings: &Settings,
    secrets: &mut Secrets,
) -> Result<IndexMap<Name, Arc<Provider>>, Flaw> {
    let mut providers = IndexMap::new();
    for (name, own) in &settings.providers {
        let has_models = settings
            .models
            .values()
            .any(|model| model.provider == *name);
        let mut keys = Vec::new();
        for variable in &own.api_key_env {
            // A provider with no models serves only unlisted models of its vendor, so its key is
            // optional.
            keys.extend(match has_models {
                true => secrets.read(variable, &["providers", name, "api_key_env"])?,
                false => Key::from_env(secrets.env, variable.trim()).ok(),
            });
        }
        providers.insert(name.clone(), Arc::new(Provider::new(name, own, keys)?));
    }
    Ok(providers)
}

fn build_models(
    settings: &Settings,
    providers: &IndexMap<Name, Arc<Provider>>,
    catalogue: &Catalogue,
) -> Result<IndexMap<Name, Arc<Model>>, Flaw> {
    let mut models = IndexMap::new();
    for (name, own) in &settings.models {
        let known = providers.keys().map(AsRef::as_ref);
        let unknown = || {
            Flaw::unknown(
                &["models", name, "provider"],
                "provider",
                &own.provider,
                known,
            )
        };
        let provider = providers.get(&own.provider).ok_or_else(unknown)?;
        models.insert(
            name.clone(),
            Arc::new(Model::new(
                name,
                own,
                provider,
                settings.timeouts,
                catalogue,
            )?),
        );
    }
    Ok(models)
}

/// The first model of `route`, following the first rule or arm at each step.
fn first_model(route: &Route, routes: &IndexMap<Name, Arc<Route>>) -> Option<Arc<Model>> {
    match &route.target {
        Target::Models(models) => models.first().cloned(),
        chooser => first_model(routes.get(*chooser.next_routes().first()?)?, routes),
    }
}

/// Reads keys, and collects the problems with them instead of failing.
struct Secrets<'a> {
    env: &'a Env,
    problems: Vec<KeyProblem>,
}

impl Secrets<'_> {
    /// `None` if the key is missing or unusable. Fails only if `variable` does not look like a
    /// variable's name: it may be the secret itself, which must not be shown as a missing variable.
    fn read(&mut self, variable: &str, path: &[&str]) -> Result<Option<Key>, Flaw> {
        let variable = variable.trim();
        match Key::from_env(self.env, variable) {
            Ok(key) => Ok(Some(key)),
            Err(KeyFault::Missing) if !looks_like_variable_name(variable) => Err(Flaw::at(
                path,
                "expected the name of an environment variable, such as OPENAI_API_KEY; the secret itself goes in .env",
            )),
            Err(fault) => {
                self.problems.push(KeyProblem {
                    variable: variable.to_owned(),
                    fault,
                });
                Ok(None)
            }
        }
    }
}

/// Whether `name` is plausibly a variable's name and not a pasted key. Some keys are valid names,
/// but those are long and mix digits with lowercase letters.
fn looks_like_variable_name(name: &str) -> bool {
    let keylike =
        name.len() >= 16 && name.contains(char::is_numeric) && name.contains(char::is_lowercase);
    !name.is_empty()
        && !keylike
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn check_ranges(settings: &Settings) -> Result<(), Flaw> {
    let Settings {
        timeouts,
        retry,
        health,
        cache,
        ledger,
        ..
    } = settings;
    let positive = |span: Option<Span>, path: &[&str]| match span {
        Some(span) if span.0.is_zero() => Err(Flaw::at(path, "expected a time above zero")),
        _ => Ok(()),
    };
    let keys = ["connect", "first_token", "stall", "response"];
    for (key, span) in keys.into_iter().zip([
        timeouts.connect,
        timeouts.first_token,
        timeouts.stall,
        timeouts.response,
    ]) {
        positive(Some(span), &["timeouts", key])?;
    }
    for (name, own) in settings
        .models
        .iter()
        .map(|(name, model)| (name, model.timeouts))
    {
        for (key, span) in
            keys.into_iter()
                .zip([own.connect, own.first_token, own.stall, own.response])
        {
            positive(span, &["models", name, "timeouts", key])?;
        }
    }
    positive(Some(health.window), &["health", "window"])?;
    positive(Some(ledger.retention), &["ledger", "retention"])?;
    let checks = [
        (
            retry.max_attempts != Some(0),
            ["retry", "max_attempts"],
            "expected 1 or more",
        ),
        (
            health.consecutive > 0,
            ["health", "consecutive"],
            "expected 1 or more",
        ),
        (
            health.failure_rate.0 <= 1.0,
            ["health", "failure_rate"],
            "expected a share from 0 to 1, such as 0.3",
        ),
        (
            cache.min_similarity.0 <= 1.0,
            ["cache", "min_similarity"],
            "expected a share from 0 to 1, such as 0.7",
        ),
    ];
    checks
        .iter()
        .find(|(holds, ..)| !holds)
        .map_or(Ok(()), |(_, path, message)| Err(Flaw::at(path, *message)))
}

fn check_references(settings: &Settings) -> Result<(), Flaw> {
    let check_budget = |budget: &Budget, path: &[&str]| match &budget.over_limit_route {
        Some(route) => require_route(
            settings,
            route,
            &[path, &["budget", "over_limit_route"]].concat(),
        ),
        None => Ok(()),
    };
    check_budget(&settings.budget, &[])?;

    let mut hashes = HashSet::new();
    for (name, client) in &settings.clients {
        let hash = &client.key_sha256;
        if hash.len() != 64 || !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(Flaw::at(
                &["clients", name, "key_sha256"],
                "expected the hash that `standin key new` prints",
            ));
        }
        if !hashes.insert(hash.to_lowercase()) {
            return Err(Flaw::at(
                &["clients", name, "key_sha256"],
                "another client has this key; make a new one",
            ));
        }
        for route in client.routes.iter().flatten() {
            require_route(settings, route, &["clients", name, "routes"])?;
        }
        check_budget(&client.budget, &["clients", name])?;
    }

    let cache = &settings.cache;
    for (key, model) in [
        ("embeddings_model", &cache.embeddings_model),
        ("judge_model", &cache.judge_model),
    ] {
        if let Some(model) = model
            .as_ref()
            .filter(|model| !settings.models.contains_key(*model))
        {
            return Err(Flaw::unknown(
                &["cache", key],
                "model",
                model,
                settings.models.keys().map(AsRef::as_ref),
            ));
        }
    }
    match settings
        .routes
        .iter()
        .find(|(_, route)| route.cache == Some(CacheMode::Semantic))
    {
        Some((name, _)) if cache.embeddings_model.is_none() => Err(Flaw::at(
            &["routes", name, "cache"],
            "semantic matching needs `embeddings_model` under [cache]",
        )),
        _ => Ok(()),
    }
}
