//! `standin init`: writes a first config, for one named vendor or for all that it can discover. The
//! default route lists every picked model. If a provider has a second model, the config also gets
//! the routes `economy`, which begins with the second choices, and `auto`.

use futures::future::try_join_all;
use toml::Value;

use super::{
    FoundProvider, NamedVendor, draft::Draft, refuse_flags, store_keys, survey::ListOutcome,
    vendor_by_name,
};
use crate::{
    cli::{Exit, output::say},
    config::{Listen, Sources, VENDORS, is_one_model},
    system::files,
    upstream::Pool,
};

/// Write a config for the keys in your environment and the servers on this machine
#[derive(clap::Args)]
pub struct Args {
    /// Write the config for this provider alone, such as openai or ollama
    #[arg(value_parser = vendor_by_name)]
    provider: Option<NamedVendor>,
}

const HEADING: &str =
    "# standin reads this file again when it changes. `standin doctor` checks it.\n";
const OTHER_PORT: &str = "\nlisten = \"127.0.0.1:8001\" # a provider has the usual port\n";
const AUTO_ROUTE: &str = r#"
# Ask for the model "auto" to send only hard tasks to the default route.
[routes.auto]
rules = [
  { mode = "plan", route = "default" },
  { min_chars = 800, route = "default" },
  { hard_keyword = true, route = "default" },
]
otherwise = "economy"
"#;

impl Args {
    pub async fn run(self, sources: &Sources) -> Result<(), Exit> {
        refuse_flags(sources, "init")?;
        let path = &sources.config_file;
        if path.exists() {
            let advice =
                "is already there. `standin add PROVIDER` adds to it, and --config names another.";
            return Err(Exit::at(path, advice));
        }
        let found = match self.provider {
            Some(named) => vec![discover_one(named, sources).await?],
            None => discover_all(sources).await?,
        };
        if found.iter().all(|found| found.models.is_empty()) {
            return Err(Exit::usage(
                "a ChatGPT plan needs no config of its own. `standin init` finds the keys that go behind it.",
            ));
        }
        found.iter().for_each(FoundProvider::report);
        files::create(path, &config_text(&found)).map_err(|error| Exit::at(path, error))?;
        say(format!("Wrote {}", path.display()));
        store_keys(&found, sources)?;
        say_who_gets_the_code(&found);
        say(
            "Next: `standin run claude` (or codex, opencode, aider, cline). `standin doctor` checks the keys.",
        );
        Ok(())
    }
}

async fn discover_one(named: NamedVendor, sources: &Sources) -> Result<FoundProvider, Exit> {
    let found = FoundProvider::new(named, &sources.env()?);
    found
        .survey(sources, &Pool::default())
        .await?
        .require_models()
}

fn say_who_gets_the_code(found: &[FoundProvider]) {
    let mut in_order: Vec<_> = found.iter().collect();
    in_order.sort_by_key(|found| found.vendor.is_local());
    say("\nYour code will go to these, in this order as each one fails:");
    for (found, place) in in_order.into_iter().zip(1..) {
        let url = url::Url::parse(&found.base_url).ok();
        say(format!(
            "  {place}. {} at {}",
            found.table,
            url.as_ref()
                .and_then(|url| url.host_str())
                .unwrap_or_default()
        ));
    }
    say("`standin projects add FOLDER --providers NAME` keeps a folder to some of them.\n");
}

/// Surveys each vendor that has a key, and each local server that answers. If there is none, falls
/// back to the first of [`VENDORS`].
async fn discover_all(sources: &Sources) -> Result<Vec<FoundProvider>, Exit> {
    let env = sources.env()?;
    let mut candidates: Vec<_> = VENDORS
        .iter()
        .map(|vendor| FoundProvider::new(vendor.into(), &env))
        .filter(|found| found.is_in_use() || found.vendor.is_local())
        .collect();
    for looped in candidates.extract_if(.., |found| {
        found.key.is_some() && found.is_at(Listen::default())
    }) {
        let variable = looped.vendor.url_variable();
        say(format!(
            "{} is left out, since {variable} is standin's own address.",
            looped.table
        ));
    }
    let pool = Pool::default();
    let mut was_any_refused = false;
    let mut found = try_join_all(
        candidates
            .into_iter()
            .map(|found| found.survey(sources, &pool)),
    )
    .await?;
    for refused in found.extract_if(.., |found| found.list_outcome == ListOutcome::KeyRefused) {
        say(format!(
            "{} is left out, since it refused {}.",
            refused.table,
            refused.key_variable.unwrap_or("the call")
        ));
        was_any_refused = true;
    }
    found.retain(|found| {
        !found.models.is_empty() && (found.is_in_use() || found.list_outcome == ListOutcome::Listed)
    });
    if found.is_empty() && was_any_refused {
        return Err(Exit::failure(
            "no key was accepted, so nothing was written. Export one that works.",
        ));
    }
    if found.is_empty() {
        let [usual, others @ ..] = VENDORS else {
            return Ok(found);
        };
        let others: Vec<_> = others.iter().map(|vendor| vendor.name).collect();
        say(format!(
            "No provider key is set, so this is for {}. `standin init NAME` also knows {}.",
            usual.name,
            others.join(", ")
        ));
        found.push(discover_one(usual.into(), sources).await?);
    }
    Ok(found)
}

fn config_text(found: &[FoundProvider]) -> String {
    let mut draft = Draft::default();
    found.iter().for_each(|found| draft.add_provider(found));
    let mut ranked: Vec<_> = found
        .iter()
        .flat_map(|found| {
            found
                .models
                .iter()
                .enumerate()
                .map(move |(rank, pick)| (found, rank, pick))
        })
        .collect();
    // An outage takes down all of a provider's models, so every provider's first choice comes
    // before any second choice. Local models are the weakest, and go last.
    ranked.sort_by_key(|(found, rank, _)| (found.vendor.is_local(), *rank));
    // The best stand-in for a model is the same model at another provider, so that comes right behind it.
    let ids: Vec<_> = ranked.iter().map(|(_, _, pick)| pick.id.as_str()).collect();
    ranked.sort_by_key(|(found, _, pick)| {
        (
            found.vendor.is_local(),
            ids.iter().position(|id| is_one_model(id, &pick.id)),
        )
    });
    let mut names: Vec<_> = ranked
        .iter()
        .map(|(found, _, pick)| draft.add_model(found.table, pick))
        .collect();

    let is_port_taken = found.iter().any(|found| found.is_at(Listen::default()));
    let listen = if is_port_taken { OTHER_PORT } else { "" };
    let list = Value::from(names.clone());
    let mut text = format!(
        "{HEADING}{listen}{draft}\n# Tried in this order.\n[routes.default]\nmodels = {list}\n"
    );
    if let Some(first_runner_up) = ranked.iter().position(|(_, rank, _)| *rank > 0) {
        names.rotate_left(first_runner_up);
        text += &format!(
            "\n[routes.economy]\nmodels = {}\n{AUTO_ROUTE}",
            Value::from(names)
        );
    }
    text
}
