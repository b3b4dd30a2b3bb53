//! `standin add`: adds one provider and its picked models to an existing config, and appends the
//! models to the default route. The edited text must load before any file is written.

use super::{FoundProvider, NamedVendor, draft::Draft, refuse_flags, store_keys, vendor_by_name};
use crate::{
    cli::{Exit, output::say},
    config::{Sources, is_one_model},
    system::files,
    upstream::Pool,
};

/// Add a provider and its current models to the config
#[derive(clap::Args)]
pub struct Args {
    /// Such as gemini, groq or ollama
    #[arg(value_parser = vendor_by_name)]
    provider: NamedVendor,
}

impl Args {
    pub async fn run(self, sources: &Sources) -> Result<(), Exit> {
        refuse_flags(sources, "add")?;
        let path = &sources.config_file;
        let text = sources.text_for_editing()?;
        let config = sources.load()?;
        let NamedVendor { vendor, table } = self.provider;
        let mut providers = config.providers.values();
        if let Some(same) = providers.find(|one| *one.name == *table || one.vendor == Some(vendor))
        {
            return Err(Exit::at(
                path,
                format!("has this provider already, as [providers.{}]", same.name),
            ));
        }
        let found = FoundProvider::new(self.provider, &sources.env()?);
        if found.is_at(config.settings.listen) {
            return Err(Exit::failure(format!(
                "{} is standin's own address. Give another in {}, or change `listen`.",
                found.base_url,
                vendor.url_variable()
            )));
        }
        let found = found
            .survey(sources, &Pool::default())
            .await?
            .require_models()?;

        let mut draft = Draft::parse(&text).map_err(|error| Exit::at(path, error.message()))?;
        draft.add_provider(&found);
        let names: Vec<_> = found
            .models
            .iter()
            .map(|pick| draft.add_model(table, pick))
            .collect();
        let route = &config.default_route.name;
        let listed = config.reachable_models(&config.default_route);
        let mut is_in_route = true;
        for (pick, name) in found.models.iter().zip(&names) {
            is_in_route &= draft
                .extend_route(route, std::slice::from_ref(name))
                .is_some();
            if let Some(twin) = listed
                .iter()
                .rfind(|model| is_in_route && is_one_model(&model.id, &pick.id))
            {
                draft.move_last_behind(route, &twin.name);
            }
        }
        sources.load_text(draft.to_string())?;

        found.report();
        // Store the key first, since a running daemon reloads as soon as the config changes.
        store_keys(&[found], sources)?;
        files::replace(path, &draft.to_string()).map_err(|error| Exit::at(path, error))?;
        say(format!("Wrote {}", path.display()));
        say(format!(
            "Your code may now go to {table}, unless a project says otherwise."
        ));
        say(if names.is_empty() {
            "A client that is signed in to ChatGPT now uses its plan first.".into()
        } else if is_in_route {
            format!(
                "The new models are in the route {route}: each behind the same model at another provider, or else last."
            )
        } else {
            format!(
                "The route {route} has no list of models, so put the new ones in a route yourself."
            )
        });
        Ok(())
    }
}
