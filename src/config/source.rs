//! Finds and reads the config file and the env files, and loads a [`Config`] from them. Nothing is
//! read from the working directory unless the user names it, because agents start standin inside
//! repositories that the user does not control.

use std::path::{Path, PathBuf};

use super::{Config, ConfigError, Env, LogFormat, error::Document, layers::default_tables, text};
use crate::system;

/// Settings that flags can give.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Overrides {
    /// The address to listen on [default: 127.0.0.1:8000]
    #[arg(long, global = true, value_name = "ADDR")]
    pub listen: Option<String>,
    /// The base URL of the built-in provider
    #[arg(long, global = true, value_name = "URL")]
    pub upstream: Option<String>,
    /// The variable that holds the built-in provider's key, or "none" [default: HOLYSHEEP_API_KEY]
    #[arg(long, global = true, value_name = "NAME")]
    pub api_key_env: Option<String>,
    /// The first model of the built-in routes [default: gpt-5.5]
    #[arg(long, global = true, value_name = "MODEL")]
    pub primary: Option<String>,
    /// The models behind it; repeat the flag or use commas [default: deepseek-v4]
    #[arg(long, global = true, value_name = "MODEL", value_delimiter = ',')]
    pub fallback: Vec<String>,
    /// How to write the log [default: text]
    #[arg(long, global = true, value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
}

/// Where the settings come from. The files are read again on each load.
#[derive(Clone)]
pub struct Sources {
    pub config_file: PathBuf,
    /// True if the user named the config file, which must then exist. The default one need not.
    pub config_named: bool,
    /// The file given with `--env-file`.
    pub env_file: Option<PathBuf>,
    pub process_env: Env,
    pub overrides: Overrides,
}

impl Sources {
    pub fn new(
        config: Option<PathBuf>,
        env_file: Option<PathBuf>,
        overrides: Overrides,
        process_env: Env,
    ) -> Self {
        let named = config.or_else(|| process_env.get("STANDIN_CONFIG").map(PathBuf::from));
        let absolute = |path: PathBuf| std::path::absolute(&path).unwrap_or(path);
        Self {
            config_named: named.is_some(),
            config_file: named
                .map_or_else(|| system::config_folder().join("config.toml"), absolute),
            env_file: env_file.map(absolute),
            process_env,
            overrides,
        }
    }

    /// The `.env` beside the config file.
    pub fn dot_env(&self) -> PathBuf {
        self.config_file.with_file_name(".env")
    }

    /// The env files, lowest precedence first.
    pub fn env_files(&self) -> impl Iterator<Item = PathBuf> {
        [
            self.dot_env(),
            self.config_file.with_file_name(".env.local"),
        ]
        .into_iter()
        .chain(self.env_file.clone())
    }

    /// The merged variables of the env files. Only `--env-file` must exist.
    pub fn file_env(&self) -> Result<Env, ConfigError> {
        self.env_files()
            .try_fold(Env::default(), |weaker, path| match text::read(&path)? {
                Some(text) => Ok(Env::parse(&path, &text)?.over(weaker)),
                None if self.env_file.as_ref() == Some(&path) => {
                    Err(no_such_file(&path, "check --env-file"))
                }
                None => Ok(weaker),
            })
    }

    /// The config file's path for messages, or a note that the built-in settings are in use.
    pub fn describe(&self) -> String {
        let path = self.config_file.display();
        if self.config_file.exists() {
            path.to_string()
        } else {
            format!("built-in settings (there is no {path})")
        }
    }

    /// Like `load`, but falls back to a broken file's `listen` and `data_dir` lines alone. This is
    /// for finding the ledger and the daemon, which keeps running on its old settings while the
    /// file is broken.
    pub fn load_leniently(&self) -> Result<Config, ConfigError> {
        self.load().or_else(|error| {
            let text = text::read(&self.config_file)?.ok_or_else(|| error.clone())?;
            let line_of = |key| {
                let mut lines = text.lines();
                lines
                    .find(|line| line.trim_start().starts_with(key))
                    .unwrap_or_default()
            };
            let env = self
                .process_env
                .clone()
                .over(self.file_env().unwrap_or_default());
            let load_only = |keys: &[&'static str]| {
                let lines: Vec<_> = keys.iter().copied().map(line_of).collect();
                let document = Document::new(self.config_file.clone(), lines.join("\n"));
                Config::from_document(&document, &env, &self.overrides)
            };
            // The `data_dir` line may be the broken one.
            load_only(&["listen", "data_dir"])
                .or_else(|_| load_only(&["listen"]))
                .map_err(|_| error)
        })
    }

    pub fn load(&self) -> Result<Config, ConfigError> {
        let text = match text::read(&self.config_file)? {
            None if self.config_named => {
                return Err(no_such_file(&self.config_file, "`standin init` writes one"));
            }
            text => text.unwrap_or_default(),
        };
        self.load_text(text)
    }

    /// Loads a config that a daemon can start with. An empty file is refused, since it is probably
    /// an accident and would send code to the built-in provider.
    pub fn load_to_serve(&self) -> Result<Config, ConfigError> {
        let config = self.load()?;
        if config.file_is_blank && self.config_file.is_file() {
            let path = self.config_file.display();
            return Err(ConfigError::new(format!(
                "{path} has no settings; put them back, or remove it and run `standin init`"
            )));
        }
        config.ready_to_serve()
    }

    /// Loads as if the config file held `text`.
    pub fn load_text(&self, text: String) -> Result<Config, ConfigError> {
        let document = Document::new(self.config_file.clone(), text);
        Config::from_document(&document, &self.env()?, &self.overrides)
    }

    /// All variables. The process's override those in files.
    pub fn env(&self) -> Result<Env, ConfigError> {
        Ok(self.process_env.clone().over(self.file_env()?))
    }

    /// The config file's text, with the built-in tables that it relies on appended. Without them,
    /// adding one provider, model or route would replace the whole built-in table.
    pub fn text_for_editing(&self) -> Result<String, ConfigError> {
        let missing = || no_such_file(&self.config_file, "`standin init` writes one");
        let text = text::read(&self.config_file)?.ok_or_else(missing)?;
        let document = Document::new(self.config_file.clone(), text);
        let built_in = default_tables(&document.parse()?, &self.env()?, &self.overrides)?;
        let built_in =
            toml::to_string(&built_in).map_err(|error| ConfigError::new(error.to_string()))?;
        Ok(format!("{}\n\n{built_in}", document.text().trim_end())
            .trim_end()
            .to_owned()
            + "\n")
    }
}

fn no_such_file(path: &Path, advice: &str) -> ConfigError {
    ConfigError::new(format!("{}: no such file; {advice}", path.display()))
}

/// Resolves the `data_dir` setting. `~` is expanded, and a relative path starts at the config
/// file's folder, since a service has no meaningful working directory.
pub fn data_dir(given: Option<&Path>, config_file: &Path) -> PathBuf {
    let Some(given) = given else {
        return system::data_folder();
    };
    match (given.strip_prefix("~"), etcetera::home_dir()) {
        (Ok(rest), Ok(home)) => home.join(rest),
        _ => config_file.parent().unwrap_or(config_file).join(given),
    }
}
