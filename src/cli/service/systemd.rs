//! The service on Linux: a systemd user unit, controlled with `systemctl --user`. The unit waits
//! for the daemon's readiness notice, and restarts the daemon unless the config is at fault.

use std::path::PathBuf;

use super::{Commands, Exit, Launch, Manager, commands};
use crate::config::Config;

const UNIT: &str = "standin.service";

pub struct Systemd;

impl Manager for Systemd {
    fn path(&self) -> Result<PathBuf, Exit> {
        // This shell's XDG_CONFIG_HOME is used only if the unit is already there, since systemd may
        // not have that variable.
        let by_this_shell = crate::system::config_folder()
            .with_file_name("systemd/user")
            .join(UNIT);
        Ok(if by_this_shell.exists() {
            by_this_shell
        } else {
            super::home()?.join(".config/systemd/user").join(UNIT)
        })
    }

    /// The unit has no hardening that needs a mount namespace, since on many systems that keeps a
    /// user unit from starting.
    fn file(&self, launch: &Launch, config: &Config) -> Result<String, Exit> {
        if launch.program.contains(['"', '\'', '\\']) {
            return Err(Exit::failure(
                "systemd cannot start a program whose path has a quote or a backslash; move standin",
            ));
        }
        let program = quoted(&launch.program);
        let arguments: Vec<_> = launch
            .arguments
            .iter()
            .map(|argument| quoted(&argument.replace('$', "$$")))
            .collect();
        let variable = |(name, value): &(_, _)| {
            format!("Environment={}\n", quoted(&format!("{name}={value}")))
        };
        let arguments = arguments.join(" ");
        let environment = launch.environment.iter().map(variable).collect::<String>();
        let stop_seconds = config.settings.timeouts.shutdown.0.as_secs() + 5;
        Ok(format!(
            "[Unit]
Description=standin, a failover proxy for coding agents
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={program} {arguments}
ExecReload=/bin/sh -c 'kill -HUP $$MAINPID'
{environment}Restart=always
RestartSec=2
# Status 2 is a mistake in the config, and 203 a missing program. A restart mends neither.
RestartPreventExitStatus=2 203
TimeoutStopSec={stop_seconds}
LimitNOFILE=65536
UMask=0077
NoNewPrivileges=yes
LockPersonality=yes
MemoryDenyWriteExecute=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM

[Install]
WantedBy=default.target
"
        ))
    }

    fn check(&self) -> Result<(), String> {
        let asked = std::process::Command::new("systemctl")
            .args(["--user", "show-environment"])
            .output();
        asked.ok().filter(|answer| answer.status.success()).map(drop).ok_or_else(|| {
            "systemd runs no services for this user here. Log in directly and not through su or sudo, or run \
             `loginctl enable-linger` and log in again. With no systemd, as in a container, run `standin serve`."
                .into()
        })
    }

    /// The unit is enabled by its path, so that systemd links it in if it looks elsewhere.
    fn start(&self, path: &str) -> Commands {
        commands([
            &["systemctl", "--user", "daemon-reload"],
            &["systemctl", "--user", "enable", path],
            &["systemctl", "--user", "restart", UNIT],
        ])
    }

    fn stop(&self) -> Commands {
        commands([&["systemctl", "--user", "disable", "--now", UNIT]])
    }

    fn status(&self) -> Commands {
        commands([&["systemctl", "--user", "--no-pager", "status", UNIT]])
    }

    fn log_hint(&self) -> String {
        "journalctl --user -u standin -f".into()
    }
}

/// Quotes `word` for a unit file, in which `%` would begin a specifier.
fn quoted(word: &str) -> String {
    format!(
        "\"{}\"",
        word.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('%', "%%")
    )
}
