//! The command line and environment with which another program can start this binary with the
//! current settings. They are used for services, an MCP client's config, the status line and the
//! daemon of `standin run`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    cli::Exit,
    config::{Sources, base_url, secrets_in_url},
    system::files::create_folder,
};

/// Variables that are read only from the process's environment, never from `.env`, so a service
/// file has to set them.
#[rustfmt::skip]
const INHERITED_VARIABLES: [&str; 13] = [
    "HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy", "NO_PROXY", "no_proxy",
    "SSL_CERT_FILE", "SSL_CERT_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "TZ",
];

pub struct Launch {
    pub program: String,
    pub arguments: Vec<String>,
    pub environment: Vec<(&'static str, String)>,
    /// Proxy variables that are left out of `environment` because they hold a password.
    pub withheld: Vec<&'static str>,
}

impl Launch {
    /// Fails on a path that is not UTF-8, or a value with a control character.
    pub fn of(sources: &Sources, subcommand: &str) -> Result<Self, Exit> {
        let text = |path: &Path| {
            path.to_str()
                .map(String::from)
                .ok_or_else(|| Exit::at(path, "the path is not UTF-8"))
        };
        let flags = &sources.overrides;
        let given = [
            (
                "--config",
                sources
                    .config_file
                    .exists()
                    .then(|| text(&sources.config_file))
                    .transpose()?,
            ),
            (
                "--env-file",
                sources.env_file.as_deref().map(text).transpose()?,
            ),
            ("--listen", flags.listen.clone()),
            ("--upstream", flags.upstream.clone()),
            ("--api-key-env", flags.api_key_env.clone()),
            ("--primary", flags.primary.clone()),
            (
                "--fallback",
                (!flags.fallback.is_empty()).then(|| flags.fallback.join(",")),
            ),
            (
                "--log-format",
                flags
                    .log_format
                    .map(|format| format!("{format:?}").to_lowercase()),
            ),
        ];
        let flags = given
            .into_iter()
            .filter_map(|(flag, value)| Some([flag.to_owned(), value?]))
            .flatten();
        let set = INHERITED_VARIABLES
            .into_iter()
            .filter_map(|name| Some((name, sources.process_env.get(name)?.to_owned())));
        let (secret, environment): (Vec<_>, _) = set.partition(|(name, value)| {
            name.to_lowercase().ends_with("proxy") && value.contains('@')
        });
        let launch = Self {
            program: text(&std::env::current_exe().map_err(Exit::failure)?)?,
            arguments: [subcommand.to_owned()].into_iter().chain(flags).collect(),
            withheld: secret.into_iter().map(|(name, _)| name).collect(),
            environment,
        };
        let words = [&launch.program]
            .into_iter()
            .chain(&launch.arguments)
            .chain(launch.environment.iter().map(|(_, value)| value));
        let unwritable = words
            .into_iter()
            .find(|word| word.contains(char::is_control))
            .cloned();
        match unwritable {
            Some(word) => Err(Exit::usage(format!(
                "{word:?} has a control character, which a service file cannot hold"
            ))),
            None => Ok(launch),
        }
    }

    /// Fails also on a secret in `--upstream`, since other users can read a service's file and its
    /// command line.
    pub fn of_the_service(sources: &Sources) -> Result<Self, Exit> {
        let upstream = sources.overrides.upstream.as_deref().and_then(base_url);
        if upstream.is_some_and(|url| secrets_in_url(&url).next().is_some()) {
            return Err(Exit::usage(format!(
                "--upstream holds a password or a key, which must stay out of the service file.\n\
                 Leave the flag out, and set HOLYSHEEP_BASE_URL to that URL in {}.",
                sources.dot_env().display()
            )));
        }
        Self::of(sources, "serve")
    }

    /// Copies the program into `data_dir` if it runs from a package runner's cache, as under `npx` or
    /// `uvx`. Such a cache may be emptied at any time.
    pub fn leave_the_cache(&mut self, data_dir: &Path) -> Result<Option<ProgramCopy>, Exit> {
        let program = Path::new(&self.program);
        let mut folders = program
            .iter()
            .map(|folder| folder.to_string_lossy().to_lowercase());
        let is_a_cache = |name: &str| {
            ["_npx", "dlx", ".cache", "cache", "caches"].contains(&name)
                || name.starts_with("bunx-")
        };
        let Some(name) = program
            .file_name()
            .filter(|_| folders.any(|name| is_a_cache(&name)))
        else {
            return Ok(None);
        };
        let copy = ProgramCopy::make(program, data_dir.join("bin").join(name))?;
        self.program = copy.path.to_string_lossy().into_owned();
        Ok(Some(copy))
    }
}

/// A copy of the program for a service to run. Unless it is kept, dropping it brings back the copy
/// that it replaced.
pub struct ProgramCopy {
    path: PathBuf,
    replaced: Option<PathBuf>,
}

impl ProgramCopy {
    fn make(program: &Path, path: PathBuf) -> Result<Self, Exit> {
        // A running program cannot be written to, but it can be moved aside.
        let aside = path.with_extension("old");
        let replaced = fs::rename(&path, &aside).is_ok().then_some(aside);
        let copy = Self { path, replaced };
        copy.path
            .parent()
            .map_or(Ok(()), create_folder)
            .and_then(|()| fs::copy(program, &copy.path))
            .map_err(|error| Exit::at(&copy.path, error))?;
        Ok(copy)
    }

    pub fn keep(mut self) {
        if let Some(replaced) = self.replaced.take() {
            let _ = fs::remove_file(replaced);
        }
    }
}

impl Drop for ProgramCopy {
    fn drop(&mut self) {
        if let Some(replaced) = &self.replaced {
            let _ = fs::rename(replaced, &self.path);
        }
    }
}
