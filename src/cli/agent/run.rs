//! `standin run`: starts a coding agent through standin, and leaves the agent's own settings as they
//! are.
//!
//! It first makes sure that the code will go where the user thinks: the model exists, and the agent's
//! own settings choose no other provider. When the agent ends, it says what that cost and who answered.

use std::ffi::OsString;

use super::{
    Agent,
    daemon::Lease,
    launch::Launcher,
    own_choices::{Effect, OwnChoice, Search},
    settings::{NO_KEY, Settings},
};
use crate::{
    cli::{
        exit::Exit,
        inquiry::{self, Reply},
        output::{note, one_line},
    },
    config::{CLIENT_KEY_ENV, Clearance, Config, Key, Likeness, Name, Sources, nearest},
    engine::Tally,
    server::{format, path_prefix},
    system,
    upstream::Pool,
};

/// Start a coding agent through standin, and leave the agent's own settings as they are
#[derive(clap::Args)]
pub struct Args {
    agent: Agent,
    /// The route or model to ask for [default: the default route]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Use standin's providers even though the agent's own settings choose another
    #[arg(long)]
    anyway: bool,
    /// Passed on to the agent
    #[arg(
        trailing_var_arg = true,
        allow_hyphen_values = true,
        value_name = "ARGS"
    )]
    arguments: Vec<OsString>,
}

impl Args {
    pub async fn run(self, sources: Sources) -> Result<(), Exit> {
        let config = sources.load()?;
        let key = config.admin_key.as_ref().map(Key::expose);
        if key.is_none() && config.requires_key() {
            return Err(Exit::usage(format!(
                "this standin needs a key. Set {CLIENT_KEY_ENV} to yours."
            )));
        }
        let clearance = Clearance {
            projects: config.projects.of_the_working_directory(),
            ..Clearance::default()
        };
        let own_choices = Search::run(self.agent, &sources.process_env, &self.arguments);
        self.refuse_conflicts(&own_choices, &config)?;
        if let Some(name) = &self.model {
            require_known(name, &config).await?;
        }

        let no_files = |error| Exit::failure(format!("cannot write a temporary file: {error}"));
        let folder = system::files::temporary_folder().map_err(no_files)?;
        let lease = Lease::take(&sources, &config).await?;
        let launcher = Launcher {
            sources: &sources,
            settings: Settings {
                config: &config,
                url: lease.client.url.clone() + &path_prefix(&lease.id, &clearance.projects),
                key: key.unwrap_or(NO_KEY),
                // An agent that is told of its project's route knows the right window.
                named: self
                    .model
                    .as_deref()
                    .or(clearance.own_route(&config).map(Name::as_str)),
            },
            arguments: &self.arguments,
            own_choices: &own_choices,
            folder: folder.path(),
        };
        let mut command = launcher.command(self.agent).map_err(no_files)?;
        // Lets commands that the agent runs, such as `standin status --line`, find this daemon.
        command.env("STANDIN_LISTEN", lease.client.address.to_string());
        let ended = run_to_the_end(&mut command).await;
        if let Some(tally) = lease.end(&config).await.filter(|tally| tally.requests > 0) {
            summary(&tally).for_each(|line| note(one_line(&line)));
        }
        ended
    }

    fn refuse_conflicts(&self, choices: &[OwnChoice], config: &Config) -> Result<(), Exit> {
        let mut conflicts = choices
            .iter()
            .filter(|choice| choice.conflicts_with(config));
        let binding = conflicts
            .clone()
            .find(|choice| choice.effect == Effect::Binding);
        let Some(OwnChoice {
            place,
            setting,
            provider,
            ..
        }) = binding.or(conflicts.next().filter(|_| !self.anyway))
        else {
            return Ok(());
        };
        // A URL's path, query and user may hold a key.
        let url = url::Url::parse(provider).ok().filter(|url| url.has_host());
        let provider = url.map_or(provider.clone(), |url| url.origin().ascii_serialization());
        let ours: Vec<_> = config.providers.keys().map(Name::as_str).collect();
        let way_on = match binding {
            Some(_) => "The agent would pass standin by. Remove that setting, or start the agent without standin.".into(),
            None => format!(
                "standin would send your code to {} instead. If that is allowed, put --anyway after the agent's name. \
                 If not, start the agent without standin.",
                ours.join(", ")
            ),
        };
        Err(Exit::usage(format!(
            "{}\n{way_on}",
            one_line(&format!("{setting} in {place} chooses {provider}."))
        )))
    }
}

/// Fails unless the config, the catalogue or a provider knows `name`. A typo would otherwise fall
/// through to the default route.
async fn require_known(name: &str, config: &Config) -> Result<(), Exit> {
    let model = config.unlisted(name, &config.primary);
    let is_known = config.routes.contains_key(name)
        || config
            .models
            .values()
            .any(|model| model.name == name || model.id == name)
        || config.routes.values().any(|route| {
            route.settings.claims.iter().all(|claim| claim != "*") && route.claims(name)
        })
        || model
            .listing
            .as_ref()
            .is_some_and(|listing| listing.likeness != Likeness::Predecessor);
    if is_known {
        return Ok(());
    }
    let list = inquiry::get(
        inquiry::model_list_url(&model),
        &model,
        Some(0),
        config,
        &Pool::default(),
    )
    .await;
    if matches!(&list, Reply::Json(list) if inquiry::listed_models(list).any(|(id, _)| inquiry::is_alias_of(id, name)))
    {
        return Ok(());
    }
    let names = config
        .routes
        .keys()
        .chain(config.models.keys())
        .map(Name::as_str);
    let hint = match nearest(name, names) {
        Some(near) => format!("Did you mean {near}?"),
        None => "If it is a model, add it to the config.".into(),
    };
    Err(Exit::usage(format!(
        "neither the config, the catalogue nor {} knows {name:?}. {hint}",
        model.provider.name
    )))
}

fn summary(tally: &Tally) -> impl Iterator<Item = String> {
    let requests = |count: u64| format!("{count} request{}", if count == 1 { "" } else { "s" });
    let cost = match (tally.has_unpriced_calls, tally.usd > 0.0) {
        (true, false) => "unpriced".into(),
        (true, true) => format!("over {}", format::dollars(tally.usd)),
        (false, _) => format::dollars(tally.usd),
    };
    let stand_ins = tally.stand_ins.iter().map(|(model, stand_in)| {
        let time = format::seconds(stand_in.millis.div_ceil(1000));
        format!(
            "{model} stood in for {time} ({})",
            requests(stand_in.requests)
        )
    });
    let stand_ins = stand_ins.collect::<Vec<_>>().join("; ");
    let second =
        (!stand_ins.is_empty()).then(|| format!("standin: {stand_ins}. `standin why` says why."));
    [format!("standin: {}, {cost}.", requests(tally.requests))]
        .into_iter()
        .chain(second)
}

/// The agent's exit status becomes standin's. As in a shell, 127 means not found and 126 could not start.
async fn run_to_the_end(command: &mut tokio::process::Command) -> Result<(), Exit> {
    let program = command.as_std().get_program().display().to_string();
    match system::run_in_the_foreground(command).await {
        Ok(0) => Ok(()),
        Ok(status) => Err(Exit::REPORTED.with_status(status)),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(Exit::failure(format!(
            "{program} is not installed, or not on PATH"
        ))
        .with_status(127)),
        Err(error) => {
            Err(Exit::failure(format!("cannot start {program}: {error}")).with_status(126))
        }
    }
}
