//! `standin projects`: lists the projects, and adds a folder to one.

use std::path::{Path, PathBuf};

use super::{
    exit::Exit,
    output::{self, say},
    setup::Draft,
};
use crate::{
    config::{Config, Name, ProjectSettings, Sources, fits_a_project_name},
    system::files,
};

/// List the folders whose code goes only to certain providers, or add one
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Keep a folder's code to certain providers
    Add(Add),
}

#[derive(clap::Args)]
struct Add {
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// The providers that may see it; repeat the flag or use commas
    #[arg(long, alias = "provider", value_name = "NAME", value_delimiter = ',')]
    providers: Vec<Name>,
    /// The project's name [default: the folder's]. An existing project gains the folder
    #[arg(long)]
    name: Option<String>,
    /// The route that takes the place of the default route
    #[arg(long, value_name = "NAME")]
    route: Option<Name>,
}

impl Args {
    pub fn run(self, sources: &Sources) -> Result<(), Exit> {
        let config = match self.action {
            Some(Action::Add(add)) => add.run(sources)?,
            None => sources.load()?,
        };
        if config.projects.is_empty() {
            say("There are no projects, so any request may go to any provider.");
            say("`standin projects add FOLDER --providers NAME` adds one.");
            return Ok(());
        }
        let here = config.projects.of_the_working_directory();
        let row = |(name, project): (&Name, &ProjectSettings)| {
            [
                if here.contains(name) {
                    format!("{name} (here)")
                } else {
                    name.to_string()
                },
                project.paths.join(", "),
                project.providers.join(", "),
                project
                    .route
                    .as_ref()
                    .unwrap_or(&config.default_route.name)
                    .to_string(),
            ]
        };
        output::table(
            ["project", "folders", "providers", "route"],
            config.projects.by_name.iter().map(row),
        );
        Ok(())
    }
}

impl Add {
    fn run(self, sources: &Sources) -> Result<Config, Exit> {
        let path = &sources.config_file;
        let text = sources.text_for_editing()?;
        let config = sources.load()?;
        let folder = self
            .folder
            .canonicalize()
            .ok()
            .filter(|folder| folder.is_dir());
        let folder = folder.ok_or_else(|| Exit::at(&self.folder, "no such folder"))?;
        let name = self.name.clone().unwrap_or_else(|| name_for(&folder));
        let mut draft = Draft::parse(&text).map_err(|error| Exit::at(path, error.message()))?;
        match config.projects.by_name.get(&*name) {
            None if self.providers.is_empty() => {
                let known: Vec<_> = config.providers.keys().map(Name::as_str).collect();
                return Err(Exit::usage(format!(
                    "say who may see it with --providers. You have {}.",
                    known.join(", ")
                )));
            }
            None => draft.add_project(&name, &self.providers, self.route.as_deref()),
            Some(project) if self.would_change(project) => {
                let advice = format!(
                    "has a project {name} with other settings. Edit it there, or give another --name."
                );
                return Err(Exit::at(path, advice));
            }
            Some(_) => {}
        }
        // An absolute path is stored as it was typed, so that both a symlink and its target match
        // requests. A relative one is stored with its symlinks resolved.
        let as_entered = std::path::absolute(&self.folder)
            .ok()
            .filter(|_| self.folder.is_absolute());
        draft.add_to_list(
            ["projects", &name, "paths"],
            &as_entered.unwrap_or(folder).to_string_lossy(),
        );
        let config = sources.load_text(draft.to_string())?;
        files::replace(path, &draft.to_string()).map_err(|error| Exit::at(path, error))?;
        say(format!("Wrote {}\n", path.display()));
        Ok(config)
    }

    fn would_change(&self, project: &ProjectSettings) -> bool {
        !self.providers.is_empty() && self.providers != project.providers
            || self.route.is_some() && self.route != project.route
    }
}

fn name_for(folder: &Path) -> String {
    let name = folder
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .replace(|c| !fits_a_project_name(c), "-");
    match name.trim_matches('-') {
        "" => "project".into(),
        name => name.into(),
    }
}
