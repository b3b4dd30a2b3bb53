//! A launchd agent.

use std::path::PathBuf;

use maud::{PreEscaped, html};

use super::{Commands, Exit, Launch, Manager, commands, home};
use crate::config::Config;

const LABEL: &str = "dev.standin.agent";
const LOG: &str = "Library/Logs/standin.log";
const PROLOGUE: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
"#;

pub struct Launchd;

impl Manager for Launchd {
    fn path(&self) -> Result<PathBuf, Exit> {
        Ok(home()?.join(format!("Library/LaunchAgents/{LABEL}.plist")))
    }

    fn file(&self, launch: &Launch, config: &Config) -> Result<String, Exit> {
        let log = home()?.join(LOG);
        let yes = PreEscaped("<true/>");
        let plist = html! {
            plist version="1.0" { "\n" dict {
                "\n  " key { "Label" } string { (LABEL) }
                "\n  " key { "ProgramArguments" } array {
                    @for word in [&launch.program].into_iter().chain(&launch.arguments) { "\n    " string { (word) } }
                    "\n  "
                }
                "\n  " key { "EnvironmentVariables" } dict {
                    @for (name, value) in &launch.environment { key { (name) } string { (value) } }
                }
                "\n  " key { "RunAtLoad" } (yes)
                "\n  " key { "KeepAlive" } (yes)
                "\n  " key { "ExitTimeOut" } integer { (config.settings.timeouts.shutdown.0.as_secs() + 5) }
                "\n  " key { "SoftResourceLimits" } dict { key { "NumberOfFiles" } integer { "10240" } }
                "\n  " key { "StandardErrorPath" } string { (log.display()) }
                "\n"
            } "\n" }
        };
        Ok(format!("{PROLOGUE}{}\n", plist.into_string()))
    }

    /// An agent that is already loaded keeps its old file, so it is unloaded first, which may well fail.
    fn start(&self, path: &str) -> Commands {
        commands([
            &[
                "sh",
                "-c",
                r#"launchctl unload "$0" 2>/dev/null; true"#,
                path,
            ],
            &["launchctl", "load", "-w", path],
        ])
    }

    fn stop(&self, path: &str) -> Commands {
        commands([&["launchctl", "unload", path]])
    }

    fn status(&self) -> Commands {
        commands([&["launchctl", "list", LABEL]])
    }

    fn log_hint(&self) -> String {
        format!("tail -f ~/{LOG}")
    }
}
