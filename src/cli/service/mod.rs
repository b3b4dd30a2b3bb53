//! `standin service`: installs, removes and inspects a per-user background service.
//!
//! `launch` works out the command line and environment. `systemd`, `launchd` and `windows` each
//! implement [`Manager`], which renders the service file and names the commands that control the
//! service. This file writes the service file and runs those commands.

mod launch;
mod launchd;
mod systemd;
mod windows;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

pub use self::launch::Launch;
use super::{
    Exit,
    output::{note, say},
    setup::env_file::add_variables,
};
use crate::{
    config::{Config, Env, Sources},
    server::Client,
    system::{self, ServiceManager},
};

/// Run standin in the background: under systemd or launchd, or at log-in on Windows
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Install the service for this user, and start it
    Install {
        /// First copy the keys that only this shell has to the .env beside the config file
        #[arg(long)]
        copy_keys: bool,
    },
    /// Stop the service and remove it
    Uninstall,
    /// Ask the service manager how it is
    Status,
    /// Print the service file
    Print {
        /// A systemd user unit, on any platform
        #[arg(long, conflicts_with = "launchd")]
        systemd: bool,
        /// A launchd agent, on any platform
        #[arg(long)]
        launchd: bool,
        /// For Windows, whatever this system is
        #[arg(long, conflicts_with_all = ["systemd", "launchd"])]
        windows: bool,
    },
}

/// Command lines to run in order, each a program followed by its arguments.
type Commands = Vec<Vec<String>>;

/// A service manager. Its methods only describe files and commands, and change nothing.
trait Manager {
    /// Fails, with advice, if this manager cannot be used here.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }
    /// Where the service file goes.
    fn path(&self) -> Result<PathBuf, Exit>;
    /// The service file's content.
    fn file(&self, launch: &Launch, config: &Config) -> Result<String, Exit>;
    /// The commands that enable and start, or restart, the service whose file is at `path`.
    fn start(&self, path: &str) -> Commands;
    fn stop(&self) -> Commands;
    fn status(&self) -> Commands;
    /// A shell command that follows the service's log.
    fn log_hint(&self) -> String;
}

impl Args {
    pub async fn run(self, sources: &Sources) -> Result<(), Exit> {
        let kind = match self.action {
            Action::Print { systemd: true, .. } => ServiceManager::Systemd,
            Action::Print { launchd: true, .. } => ServiceManager::Launchd,
            Action::Print { windows: true, .. } => ServiceManager::WindowsLogIn,
            _ => system::SERVICE_MANAGER,
        };
        let manager = &*manager(kind, sources).await;
        let path = manager.path()?;
        match self.action {
            Action::Print { .. } => {
                let config = sources.load()?;
                let launch = Launch::of_the_service(sources)?;
                say(manager.file(&launch, &config)?.trim_end());
            }
            Action::Install { copy_keys } => install(manager, sources, copy_keys).await?,
            Action::Status | Action::Uninstall if !path.exists() => {
                return Err(Exit::failure(
                    "the service is not installed. `standin service install` does that.",
                ));
            }
            Action::Status => execute(&manager.status()).map_err(Exit::failure)?,
            Action::Uninstall => {
                execute(&manager.stop()).unwrap_or_else(note);
                fs::remove_file(&path).map_err(|error| Exit::at(&path, error))?;
                say(format!(
                    "Removed {}. The config, keys and ledger are untouched.",
                    path.display()
                ));
            }
        }
        Ok(())
    }
}

async fn manager(kind: ServiceManager, sources: &Sources) -> Box<dyn Manager> {
    match kind {
        ServiceManager::Systemd => Box::new(systemd::Systemd),
        ServiceManager::Launchd => Box::new(launchd::Launchd),
        ServiceManager::WindowsLogIn => {
            let daemon = async {
                Client::find(&sources.load_leniently().ok()?)
                    .await
                    .ok()?
                    .service_process
            };
            Box::new(windows::LogIn {
                process: daemon.await,
            })
        }
    }
}

/// What to tell a user whose daemon is not running, if it is installed as a service.
pub async fn trouble(sources: &Sources) -> Option<String> {
    let manager = manager(system::SERVICE_MANAGER, sources).await;
    let advice = || {
        format!(
            "The service is installed, but has stopped or keeps failing. Its log says why: {}. \
             If standin has moved, `standin service install` mends it.",
            manager.log_hint()
        )
    };
    manager.path().ok()?.exists().then(advice)
}

/// Fails if something has the port, other than the service that is about to be replaced.
async fn require_a_free_port(config: &Config, is_installed: bool) -> Result<(), Exit> {
    let address = config.settings.listen.0;
    let is_taken = std::net::TcpListener::bind(address)
        .is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse);
    if !is_taken {
        return Ok(());
    }
    let client = Client::new(address, config.admin_key.clone()).map_err(Exit::failure)?;
    let holder = match client.health().await {
        Ok(health) if health.temporary => "the daemon of a `standin run`. Quit its agents",
        _ if !client.is_up().await => "another program. Stop that",
        _ if is_installed => return Ok(()),
        _ => "a standin that is no service. Stop that",
    };
    Err(Exit::failure(format!(
        "{address} is in use by {holder}, or change `listen` in the config. Nothing was installed."
    )))
}

async fn install(manager: &dyn Manager, sources: &Sources, copy_keys: bool) -> Result<(), Exit> {
    let config = sources.load_to_serve()?;
    manager.check().map_err(Exit::failure)?;
    let path = manager.path()?;
    require_a_free_port(&config, path.exists()).await?;
    let mut launch = Launch::of_the_service(sources)?;
    let copy = launch.leave_the_cache(&config.data_dir)?;
    let file = manager.file(&launch, &config)?;
    let env_file = sources.dot_env();
    let shell_only = only_in_this_shell(&config, &sources.process_env, &sources.file_env()?);
    let names = shell_only
        .iter()
        .map(|(name, _)| *name)
        .collect::<Vec<_>>()
        .join(", ");
    if !shell_only.is_empty() && !copy_keys {
        return Err(Exit::failure(format!(
            "a service does not see this shell's variables, so it would lack {names}.\n\
             `standin service install --copy-keys` adds them to {} and installs.",
            env_file.display()
        )));
    } else if !shell_only.is_empty() {
        let variables: Vec<_> = shell_only
            .iter()
            .map(|(name, value)| (*name, value.trim()))
            .collect();
        add_variables(&env_file, &variables)?;
        say(format!("Copied {names} to {}", env_file.display()));
    }
    for name in &launch.withheld {
        note(format!(
            "{name} holds a password, so it stays out of the service file. Give it to the service manager yourself."
        ));
    }
    let earlier = fs::read(&path).ok();
    write(&path, file.as_bytes())?;
    say(format!("Wrote {}", path.display()));
    if let Err(why) = execute(&manager.start(&path.to_string_lossy())) {
        drop(copy);
        let undone = undo_the_install(sources, earlier).await?;
        return Err(Exit::failure(format!(
            "not started, {undone}: {why}. Its log says more: {}",
            manager.log_hint()
        )));
    }
    if let Some(copy) = copy {
        copy.keep();
    }
    say(format!(
        "standin now starts when you log in. See `standin status`, and its log with: {}",
        manager.log_hint()
    ));
    Ok(())
}

/// Puts back and starts the `earlier` service file, or removes the service if there was none.
/// Returns what was done, in words.
async fn undo_the_install(
    sources: &Sources,
    earlier: Option<Vec<u8>>,
) -> Result<&'static str, Exit> {
    // On Windows a manager holds the id of the daemon's process, which may have ended since.
    let manager = manager(system::SERVICE_MANAGER, sources).await;
    let path = manager.path()?;
    let Some(earlier) = earlier else {
        // A service that has never started must not be left retrying.
        let _ = execute(&manager.stop());
        let _ = fs::remove_file(path);
        return Ok("and removed again");
    };
    write(&path, &earlier)?;
    Ok(match execute(&manager.start(&path.to_string_lossy())) {
        Ok(()) => "so the earlier service is back",
        Err(_) => "and the earlier service, which was put back, does not start either",
    })
}

fn write(path: &Path, bytes: &[u8]) -> Result<(), Exit> {
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| fs::write(path, bytes))
        .map_err(|error| Exit::at(path, error))
}

/// The shell's variables that affect `config` and that the env files lack or set differently. A
/// service would not see these values.
fn only_in_this_shell<'a>(config: &Config, shell: &'a Env, files: &Env) -> Vec<(&'a str, &'a str)> {
    let secrets = config
        .providers
        .values()
        .flat_map(|provider| &provider.keys)
        .chain(&config.webhook_url)
        .chain(&config.redis_url);
    let variables: Vec<_> = secrets
        .map(|key| key.variable.as_str())
        .chain(["HOLYSHEEP_BASE_URL"])
        .collect();
    let matters = |name: &str| {
        variables.contains(&name) || name.starts_with("STANDIN_") && name != "STANDIN_CONFIG"
    };
    shell
        .iter()
        .filter(|(name, value)| {
            matters(name) && files.get(name).map(str::trim) != Some(value.trim())
        })
        .collect()
}

fn commands<const N: usize>(lines: [&[&str]; N]) -> Commands {
    lines
        .iter()
        .map(|words| words.iter().map(|&word| word.to_owned()).collect())
        .collect()
}

/// Runs the commands in order, and stops at the first that fails.
fn execute(commands: &Commands) -> Result<(), String> {
    for (program, arguments) in commands.iter().filter_map(|words| words.split_first()) {
        let line = format!("{program} {}", arguments.join(" "));
        let status = Command::new(program)
            .args(arguments)
            .status()
            .map_err(|error| format!("cannot run `{line}`: {error}"))?;
        if !status.success() {
            return Err(format!("`{line}` ended with {status}"));
        }
    }
    Ok(())
}

fn home() -> Result<PathBuf, Exit> {
    etcetera::home_dir().map_err(|_| Exit::failure("cannot find the home folder; set HOME"))
}
