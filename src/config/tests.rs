use super::{error::Document, *};

/// One keyless provider, the models a, b and c, and a default route over a and b.
pub const THREE_MODELS: &str = r#"
[providers.p]
base_url = "http://127.0.0.1:1/v1"
[models.a]
provider = "p"
price = { input = 9, output = 27 }
[models.b]
provider = "p"
price = { input = 2, output = 4 }
[models.c]
provider = "p"
price = { input = 1, output = 1 }
[routes.default]
models = ["a", "b"]
"#;

pub fn three_models(more: &str) -> Config {
    Config::from_text(&format!("{THREE_MODELS}{more}")).unwrap()
}

pub fn load(text: &str, env: &[(&str, &str)], flags: &Overrides) -> Result<Config, ConfigError> {
    let document = Document::new("c.toml".into(), text.into());
    Config::from_document(&document, &env.iter().copied().collect(), flags)
}

fn default_order(config: &Config) -> Vec<String> {
    config
        .reachable_models(&config.default_route)
        .iter()
        .map(|model| model.name.to_string())
        .collect()
}

#[test]
fn one_variable_is_a_whole_configuration() {
    let config = load("", &[(DEFAULT_KEY_ENV, "cr_1")], &Overrides::default())
        .unwrap()
        .ready_to_serve()
        .unwrap();
    assert_eq!(default_order(&config), ["gpt-5.5", "deepseek-v4"]);
    assert_eq!(
        config.primary.provider.url("/models").as_str(),
        "https://api.holysheep.ai/v1/models"
    );
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let file = "listen = '127.0.0.1:1'\n[retry]\nmax_attempts = 2\nmax_wait = '1s'";
    let env = [
        ("STANDIN_LISTEN", "127.0.0.1:2"),
        ("STANDIN_RETRY_MAX_ATTEMPTS", "5"),
        ("STANDIN_PORT", "tcp://x"),
    ];
    let from_env = load(file, &env, &Overrides::default()).unwrap().settings;
    assert_eq!(
        (from_env.listen.0.port(), from_env.retry.max_attempts),
        (2, Some(5))
    );
    assert_eq!(from_env.retry.max_wait, Span::seconds(1));

    let flags = Overrides {
        listen: Some("localhost:3".into()),
        primary: Some("x".into()),
        ..Overrides::default()
    };
    let from_flags = load(file, &env, &flags).unwrap();
    assert_eq!(from_flags.settings.listen.0.port(), 3);
    assert_eq!(default_order(&from_flags), ["x", "deepseek-v4"]);
}

#[test]
fn a_file_replaces_the_default_tables_and_keeps_its_order() {
    let config = Config::from_text(
        "[providers.p]\nbase_url='http://h'\n[models.z]\nprovider='p'\n[models.a]\nprovider='p'",
    );
    let config = config.unwrap();
    assert_eq!(default_order(&config), ["z", "a"]);
    assert_eq!(config.providers.len(), 1);
}

#[test]
fn pasted_base_urls_work() {
    for pasted in [
        "http://h/v1",
        " http://h/v1/ ",
        "http://h/v1/chat/completions",
        "http://h/v1/messages/",
    ] {
        let flags = Overrides {
            upstream: Some(pasted.into()),
            ..Overrides::default()
        };
        assert_eq!(
            load("", &[], &flags)
                .unwrap()
                .primary
                .provider
                .url("/x")
                .as_str(),
            "http://h/v1/x"
        );
    }
}

#[test]
fn a_host_name_may_have_letters_outside_ascii() {
    let flags = Overrides {
        upstream: Some("http://Bücher.example/v1".into()),
        ..Overrides::default()
    };
    let config = load("", &[], &flags).unwrap();
    let host = config.primary.provider.base_url.host_str();
    assert_eq!(host, Some("xn--bcher-kva.example"));
}

#[test]
fn errors_name_the_line_the_key_and_the_near_miss() {
    for (more, expected) in [
        (
            "[retry]\nmax_atempts = 3",
            "c.toml:16: retry.max_atempts: unknown key; did you mean `max_attempts`?",
        ),
        (
            "[retry]\nmax_attempts = 'sk-1'",
            "c.toml:16: retry.max_attempts: expected a whole number, zero or more",
        ),
        (
            "[timeouts]\nstall = 5",
            "c.toml:16: timeouts.stall: expected a time with a unit",
        ),
        (
            "[timeouts]\nstall = '0s'",
            "c.toml:16: timeouts.stall: expected a time above zero",
        ),
        (
            "[health]\nfailure_rate = nan",
            "c.toml:16: health.failure_rate: expected a number",
        ),
        (
            "[models.'x.1']\nprovider = 'q'",
            "c.toml:16: models.\"x.1\".provider: there is no provider called \"q\"",
        ),
        (
            "[routes.r]\nsplit = { defualt = 1 }",
            "c.toml:16: routes.r.split.defualt: there is no route called",
        ),
        (
            "[routes.r]\notherwise = 's'\n[routes.s]\nsplit = { r = 1 }",
            "c.toml:15: routes.r: these routes form a cycle: r -> s -> r",
        ),
        (
            "[routes.r]\nmodels = []",
            "c.toml:15: routes.r: give exactly one of",
        ),
        (
            "[providers.q]\nbase_url = 'api.example.com'",
            "c.toml:16: providers.q.base_url: expected a URL",
        ),
        (
            "[providers.q]\nprotocol = 'openai'",
            "c.toml:15: providers.q: `base_url` is missing",
        ),
        ("[retry]\nmax_wait = 5s", "c.toml:16: max_wait: "),
    ] {
        let error = load(&format!("{THREE_MODELS}{more}"), &[], &Overrides::default())
            .unwrap_err()
            .to_string();
        assert!(error.starts_with(expected), "{error}");
    }
    let error = load("", &[("STANDIN_LISTEN", "nowhere")], &Overrides::default()).unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("STANDIN_LISTEN: listen: expected an address"),
        "{error}"
    );
}

#[test]
fn what_is_plainly_meant_is_taken() {
    let pasted = "```toml\n[routes.r]\notherwise\u{a0}= “Default.”\nat_limit = 'ｓｐｉｌｌ'\nbuffer = 'true'\n[retry]\nmax_attempts = '3'\n[health]\nfailure_rate = '0.3'\n```";
    let config = three_models(pasted);
    let route = &config.routes["r"].settings;
    assert_eq!(
        (route.otherwise.as_deref(), route.at_limit, route.buffer),
        (Some("default"), Some(AtLimit::Spill), Some(true))
    );
    assert_eq!(
        (
            config.settings.retry.max_attempts,
            config.settings.health.failure_rate.0
        ),
        (Some(3), 0.3)
    );
}

#[test]
fn a_key_pasted_into_the_file_is_never_printed() {
    for line in [
        "api_key_env = 'sk-SECRET'",
        "api_key_env = 'cr_SECRET0123456789'",
        "api_key = 'SECRET'",
        "x = SECRET",
    ] {
        let text = format!("[providers.p]\nbase_url = 'http://h'\n{line}");
        let error = Config::from_text(&text).unwrap_err().to_string();
        assert!(
            error.starts_with("config.toml:3: ") && !error.contains("SECRET"),
            "{error}"
        );
    }
}

#[test]
fn the_shipped_examples_load_and_name_current_models() {
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/config")).unwrap() {
        let path = file.unwrap().path();
        let loaded = Config::from_text(&std::fs::read_to_string(&path).unwrap());
        let config = loaded.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        for entry in config.models.values().filter_map(|model| model.entry()) {
            assert!(
                !entry.retires_soon(config.catalogue.made),
                "{}: {}",
                path.display(),
                entry.id
            );
        }
    }
}

#[test]
fn secrets_in_headers_and_urls_are_redacted_too() {
    let config = three_models(
        "[providers.q]\nbase_url = 'http://h/v1?api-version=2026-01&key=in-the-query'\n\
         headers = { proxy-authorization = 'Bearer in-a-header', x-title = 'my-project' }\n[models.m]\nprovider = 'q'",
    );
    assert_eq!(
        config.redact("in-the-query, in-a-header, my-project 2026-01"),
        "[redacted], [redacted], my-project 2026-01"
    );
}
