//! Windows.
//!
//! Files are private here by their place: the user's own application folders admit no other user, and
//! what is made in them inherits that.

use std::{
    borrow::Cow,
    ffi::OsStr,
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use etcetera::{BaseStrategy, base_strategy::Windows};
use tokio::{net::TcpSocket, process::Command, signal::windows as console};

use super::{ServiceManager, Signal};

pub const SERVICE_MANAGER: ServiceManager = ServiceManager::WindowsLogIn;
pub const NULL_DEVICE: &str = "NUL";
const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
const CREATE_NO_WINDOW: u32 = 0x0800_0000;

/// Under `%APPDATA%`.
pub fn config_folder() -> PathBuf {
    known_folder(Windows::config_dir)
}

/// Under `%LOCALAPPDATA%`, which is not copied between machines.
pub fn data_folder() -> PathBuf {
    known_folder(Windows::cache_dir)
}

fn known_folder(pick: fn(&Windows) -> PathBuf) -> PathBuf {
    Windows::new()
        .map_or_else(|_| std::env::temp_dir(), |home| pick(&home))
        .join("standin")
}

/// The form in which two names of environment variables are compared.
pub fn variable_key(name: &str) -> Cow<'_, str> {
    name.to_ascii_uppercase().into()
}

/// Windows has no numeric user id. Only launchd's commands ask for it.
pub fn user_id() -> u32 {
    0
}

pub(super) fn is_own(_: &fs::Metadata) -> bool {
    true
}

pub(super) fn private_folders() -> fs::DirBuilder {
    fs::DirBuilder::new()
}

pub(super) fn private_files() -> fs::OpenOptions {
    fs::OpenOptions::new()
}

/// Windows sets no such limit.
pub fn raise_the_limit_on_open_files() {}

pub(super) fn is_the_limit_on_open_files(error: &io::Error) -> bool {
    const ERROR_TOO_MANY_OPEN_FILES: i32 = 4;
    const WSAEMFILE: i32 = 10024;
    matches!(
        error.raw_os_error(),
        Some(ERROR_TOO_MANY_OPEN_FILES | WSAEMFILE)
    )
}

/// Does nothing. Windows lets a restarted daemon bind its port again by default, and `SO_REUSEADDR`
/// would let another program take the port over.
pub fn allow_rebinding(_: &TcpSocket) -> io::Result<()> {
    Ok(())
}

/// Does nothing. Windows itself drops a connection whose data goes unacknowledged for about 20 s.
pub fn limit_the_wait_for_acks(
    builder: reqwest::ClientBuilder,
    _: Duration,
) -> reqwest::ClientBuilder {
    builder
}

/// A command for the program that a shell would find under this name, which may be a `.cmd` file.
///
/// npm's shims are passed by, since `cmd.exe` cannot hand on a line break. The standard library
/// quotes the arguments of any other batch file.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let path = which::which(&program).unwrap_or_else(|_| program.as_ref().into());
    let is_a_batch_file = path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("cmd"));
    let shim = is_a_batch_file
        .then(|| fs::read_to_string(&path).ok())
        .flatten();
    let folder = path.parent().unwrap_or(Path::new(""));
    match shim.as_deref().and_then(target_of_an_npm_shim) {
        Some(target) if target.ends_with(".exe") => Command::new(folder.join(target)),
        Some(script) => {
            let mut node = Command::new(
                Some(folder.join("node.exe"))
                    .filter(|own| own.exists())
                    .unwrap_or("node".into()),
            );
            node.arg(folder.join(script));
            node
        }
        None => Command::new(path),
    }
}

/// The program or Node script that a shim starts, relative to the shim's folder.
fn target_of_an_npm_shim(shim: &str) -> Option<&str> {
    let (before, target) = shim
        .trim_end()
        .strip_suffix("%*")?
        .trim_end()
        .strip_suffix('"')?
        .rsplit_once(r#""%dp0%\"#)?;
    let is_run_by_node = shim.contains("_prog=node") && before.trim_end().ends_with(r#""%_prog%""#);
    (target.ends_with(".exe") || is_run_by_node).then_some(target)
}

/// Keeps a child out of reach of the console's Ctrl-C, and gives it no window.
pub fn detach(command: &mut Command) {
    command.creation_flags(CREATE_NEW_PROCESS_GROUP | CREATE_NO_WINDOW);
}

/// Runs `command` to its end, and returns its exit status. The console sends Ctrl-C to the child by
/// itself, so standin only has to outlive it.
pub async fn run_in_the_foreground(command: &mut Command) -> io::Result<i32> {
    let _ignored = (console::ctrl_c()?, console::ctrl_break()?);
    Ok(command.status().await?.code().unwrap_or(1))
}

/// The words of a command, as PowerShell takes them.
pub fn shell_command<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let is_plain = |word: &str| {
        word.chars()
            .all(|c| c.is_alphanumeric() || "-_./:".contains(c))
    };
    let words = words.into_iter().map(|word| {
        if is_plain(word) {
            word.to_owned()
        } else {
            quoted(word)
        }
    });
    words.collect::<Vec<_>>().join(" ")
}

/// The line that sets a variable in PowerShell.
pub fn shell_export(name: &str, value: &str) -> String {
    format!("$env:{name} = {}", quoted(value))
}

/// A command for an agent to run in a shell of its own choice. Git Bash and `cmd.exe` both take
/// double quotes and forward slashes.
pub fn hook_command<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words
        .into_iter()
        .map(|word| format!("\"{}\"", word.replace('\\', "/")))
        .collect::<Vec<_>>()
        .join(" ")
}

/// PowerShell takes the typographic single quotes for quotes too.
fn quoted(text: &str) -> String {
    let doubled = text
        .chars()
        .flat_map(|c| std::iter::repeat_n(c, if "'‘’‚‛".contains(c) { 2 } else { 1 }));
    format!("'{}'", doubled.collect::<String>())
}

pub fn has_a_desktop(is_set: impl Fn(&str) -> bool) -> bool {
    !is_set("SSH_CONNECTION")
}

/// The command that shows `text` on the desktop. The text is a variable, and never part of the script.
pub fn notice(text: &str) -> Command {
    const SCRIPT: &str = "Add-Type -AssemblyName System.Windows.Forms; \
        $icon = New-Object System.Windows.Forms.NotifyIcon; \
        $icon.Icon = [System.Drawing.SystemIcons]::Information; $icon.Visible = $true; \
        $icon.ShowBalloonTip(5000, 'standin', $env:NOTICE, 'None'); Start-Sleep 6; $icon.Dispose()";
    let mut command = Command::new("powershell");
    command
        .args(["-NoProfile", "-NonInteractive", "-Command", SCRIPT])
        .env("NOTICE", text)
        .creation_flags(CREATE_NO_WINDOW);
    command
}

/// No service manager listens here.
pub fn report_readiness() {}

pub fn report_stopping() {}

/// Listens for Ctrl-C and Ctrl-Break, and for the end of the console, the session or the system.
pub struct Signals(
    console::CtrlC,
    console::CtrlBreak,
    console::CtrlClose,
    console::CtrlLogoff,
    console::CtrlShutdown,
);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self(
            console::ctrl_c()?,
            console::ctrl_break()?,
            console::ctrl_close()?,
            console::ctrl_logoff()?,
            console::ctrl_shutdown()?,
        ))
    }

    pub async fn next(&mut self) -> Signal {
        let Self(interrupt, quit, close, logoff, shutdown) = self;
        tokio::select! {
            _ = interrupt.recv() => Signal::Stop,
            _ = quit.recv() => Signal::Stop,
            _ = close.recv() => Signal::StopAtOnce,
            _ = logoff.recv() => Signal::StopAtOnce,
            _ = shutdown.recv() => Signal::StopAtOnce,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_npm_shim_is_passed_by_and_another_batch_file_is_not() {
        let for_node =
            "SET \"_prog=node\"\r\n\"%_prog%\"  \"%dp0%\\node_modules\\a\\cli.js\" %*\r\n";
        assert_eq!(
            target_of_an_npm_shim(for_node),
            Some(r"node_modules\a\cli.js")
        );
        assert_eq!(
            target_of_an_npm_shim("\"%dp0%\\bin\\a.exe\"   %*\r\n"),
            Some(r"bin\a.exe")
        );
        assert_eq!(target_of_an_npm_shim("python \"%dp0%\\a.py\" %*"), None);
    }

    #[test]
    fn a_value_stays_text_in_powershell() {
        assert_eq!(shell_export("KEY", "it's $x"), "$env:KEY = 'it''s $x'");
    }
}
