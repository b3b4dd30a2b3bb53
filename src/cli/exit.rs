//! How a command fails: status 2 if what it was given is wrong, else 1.

use std::{fmt::Display, process::ExitCode};

use crate::{config::ConfigError, server::StartError};

pub struct Exit {
    status: u8,
    message: Option<String>,
}

impl Exit {
    /// The output has already said what is wrong.
    pub const REPORTED: Self = Self {
        status: 1,
        message: None,
    };

    pub fn failure(message: impl Display) -> Self {
        Self {
            status: 1,
            message: Some(message.to_string()),
        }
    }

    pub fn usage(message: impl Display) -> Self {
        Self {
            status: 2,
            message: Some(message.to_string()),
        }
    }

    pub fn at(path: &std::path::Path, error: impl Display) -> Self {
        Self::failure(format!("{}: {error}", path.display()))
    }

    pub fn with_status(self, status: u8) -> Self {
        Self { status, ..self }
    }

    pub fn report(self) -> ExitCode {
        if let Some(message) = self.message {
            super::output::note(format!("standin: {message}"));
        }
        self.status.into()
    }
}

impl From<ConfigError> for Exit {
    fn from(error: ConfigError) -> Self {
        Self::usage(error)
    }
}

impl From<StartError> for Exit {
    fn from(error: StartError) -> Self {
        if let StartError::Config(error) = error {
            error.into()
        } else {
            Self::failure(error)
        }
    }
}
