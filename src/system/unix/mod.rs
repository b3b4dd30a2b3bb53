//! Linux and macOS.

mod child;

use std::{
    borrow::Cow,
    ffi::OsStr,
    fs, io,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::PathBuf,
    time::Duration,
};

use etcetera::{BaseStrategy, base_strategy::Xdg};
use rustix::{
    io::Errno,
    process::{Resource, Rlimit, geteuid, getrlimit, setrlimit},
};
use tokio::{
    net::TcpSocket,
    process::Command,
    signal::unix::{self, SignalKind},
};

pub use self::child::run_in_the_foreground;
use super::{ServiceManager, Signal};

const IS_MACOS: bool = cfg!(target_os = "macos");
pub const SERVICE_MANAGER: ServiceManager = if IS_MACOS {
    ServiceManager::Launchd
} else {
    ServiceManager::Systemd
};
pub const NULL_DEVICE: &str = "/dev/null";

pub fn config_folder() -> PathBuf {
    xdg_folder(Xdg::config_dir)
}

pub fn data_folder() -> PathBuf {
    xdg_folder(Xdg::data_dir)
}

/// standin's folder under an XDG base directory, or under `/var/lib` if there is no home.
fn xdg_folder(pick: fn(&Xdg) -> PathBuf) -> PathBuf {
    Xdg::new()
        .map_or_else(|_| PathBuf::from("/var/lib"), |home| pick(&home))
        .join("standin")
}

/// The form in which two names of environment variables are compared.
pub fn variable_key(name: &str) -> Cow<'_, str> {
    name.into()
}

pub fn user_id() -> u32 {
    geteuid().as_raw()
}

pub(super) fn is_own(file: &fs::Metadata) -> bool {
    file.uid() == user_id()
}

pub(super) fn private_folders() -> fs::DirBuilder {
    let mut builder = fs::DirBuilder::new();
    builder.mode(0o700);
    builder
}

pub(super) fn private_files() -> fs::OpenOptions {
    let mut options = fs::OpenOptions::new();
    options.mode(0o600);
    options
}

/// Raises the soft limit on open files, which may be as low as 256, as far as is allowed.
pub fn raise_the_limit_on_open_files() {
    // These are tried in order, since macOS may report no hard limit and yet refuse more than
    // 10,240.
    const WANTED: [u64; 2] = [65_536, 10_240];
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    for wanted in WANTED {
        let allowed = wanted.min(maximum.unwrap_or(u64::MAX));
        let has_enough = current.is_none_or(|current| current >= allowed);
        if has_enough
            || setrlimit(
                Resource::Nofile,
                Rlimit {
                    current: Some(allowed),
                    maximum,
                },
            )
            .is_ok()
        {
            return;
        }
    }
}

pub(super) fn is_the_limit_on_open_files(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE)
    )
}

/// Lets a restarted daemon bind its port while connections of the last one linger.
pub fn allow_rebinding(socket: &TcpSocket) -> io::Result<()> {
    socket.set_reuseaddr(true)
}

/// Fails a connection on which nothing that is sent is acknowledged for `wait`, where that can be set.
pub fn limit_the_wait_for_acks(
    builder: reqwest::ClientBuilder,
    _wait: Duration,
) -> reqwest::ClientBuilder {
    #[cfg(target_os = "linux")]
    let builder = builder.tcp_user_timeout(_wait);
    builder
}

/// A command for the program that a shell would find under this name.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    Command::new(program)
}

/// Keeps a child out of reach of the terminal's Ctrl-C and Ctrl-Z.
pub fn detach(command: &mut Command) {
    command.process_group(0);
}

/// The words of a command, as the user's shell takes them.
pub fn shell_command<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words
        .into_iter()
        .map(shell_word)
        .collect::<Vec<_>>()
        .join(" ")
}

/// The line that sets a variable in the user's shell.
pub fn shell_export(name: &str, value: &str) -> String {
    format!("export {name}={}", shell_word(value))
}

/// A command for an agent to run in a shell of its own choice.
pub fn hook_command<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    shell_command(words)
}

fn shell_word(text: &str) -> String {
    let is_plain = text
        .chars()
        .all(|c| c.is_alphanumeric() || "-_./:".contains(c));
    if is_plain {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

pub fn has_a_desktop(is_set: impl Fn(&str) -> bool) -> bool {
    IS_MACOS
        || ["DISPLAY", "WAYLAND_DISPLAY", "XDG_CURRENT_DESKTOP"]
            .into_iter()
            .any(is_set)
}

/// The command that shows `text` on the desktop. The text is an argument, and never part of a script.
pub fn notice(text: &str) -> Command {
    const APPLESCRIPT: &str =
        "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run";
    let mut command = Command::new(if IS_MACOS { "osascript" } else { "notify-send" });
    if IS_MACOS {
        command.args(["-e", APPLESCRIPT, "standin", text]);
    } else {
        // Notification servers read the body as markup.
        command.args([
            "--app-name=standin",
            "--",
            "standin",
            &maud::html! { (text) }.into_string(),
        ]);
    }
    command
}

/// Tells systemd that the daemon is ready.
pub fn report_readiness() {
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
}

/// Tells systemd that the daemon is stopping.
pub fn report_stopping() {
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Stopping]);
}

/// Listens for SIGTERM, SIGINT and SIGHUP.
pub struct Signals([unix::Signal; 3]);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self([
            unix::signal(SignalKind::terminate())?,
            unix::signal(SignalKind::interrupt())?,
            unix::signal(SignalKind::hangup())?,
        ]))
    }

    pub async fn next(&mut self) -> Signal {
        let [terminate, interrupt, hangup] = &mut self.0;
        tokio::select! {
            Some(()) = terminate.recv() => Signal::Stop,
            Some(()) = interrupt.recv() => Signal::Stop,
            Some(()) = hangup.recv() => Signal::Reload,
            else => Signal::StopAtOnce,
        }
    }
}
