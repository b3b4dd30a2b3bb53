//! The commands that point a coding agent at standin. `settings` works out what each agent must be
//! told. `connect` prints that for the user to apply, and `run` starts the agent with it.
//!
//! For `run`, `own_choices` looks for settings that name another provider, `daemon` finds or starts
//! a daemon, and `launch` builds the command. `codex` reads and overrides Codex's config.

mod codex;
pub mod connect;
pub mod daemon;
mod launch;
mod own_choices;
pub mod run;
mod settings;

/// The agents that `run` can start.
#[derive(Clone, Copy, clap::ValueEnum)]
enum Agent {
    #[value(alias = "claude-code")]
    Claude,
    Codex,
    Opencode,
    Aider,
    Cline,
}
