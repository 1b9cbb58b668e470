//! The `walstat` command.

// The modules are listed in dependency order: each imports only from modules declared before it.
mod output;

mod args;
mod views;

mod follow;
mod input;
mod shell;

mod commands;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    output::Time::preload_local_zone();
    let cli = commands::Cli::try_parse().unwrap_or_else(|error| {
        let hidden = output::hide_passwords(error.to_string());
        if hidden == error.to_string() {
            error.exit();
        }
        clap::Error::raw(error.kind(), hidden.trim_start_matches("error: ")).exit()
    });
    match cli.run() {
        Ok(status) => ExitCode::from(status as u8),
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::tell("error", with_causes(&error));
            ExitCode::from(2)
        }
    }
}

/// Formats an error with its causes, and with the option that would fix it, if there is one. A
/// cause that is already in the text is skipped, because the library's errors include their source
/// in their own message.
fn with_causes(error: &anyhow::Error) -> String {
    let mut text = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !text.contains(&cause) {
            text += &format!(": {cause}");
        }
    }
    text + &error.downcast_ref().map(views::coverage::remedy).unwrap_or_default()
}
