//! Results on stdout.

use std::io::{self, IsTerminal, Write};

use clap::{Args, ValueEnum};
use serde::Serialize;
use tools::text::{Text, escape_json};

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

impl OutputFlags {
    pub fn print<T: Serialize>(self, result: &T, render: impl FnOnce(&T, &mut Text)) -> anyhow::Result<()> {
        let printed = match self.output {
            Format::Json => escape_json(&serde_json::to_string_pretty(result)?) + "\n",
            Format::Text => rendered(|text| render(result, text)),
        };
        Ok(write(printed.as_bytes())?)
    }
}

/// In colour, if stdout shows that.
pub fn rendered(render: impl FnOnce(&mut Text)) -> String {
    let mut text = Text::new(wants_colour() && io::stdout().is_terminal());
    render(&mut text);
    text.into_string()
}

/// For a report beside a result. It goes to stderr, where nothing can be done about a failure.
pub fn aside(render: impl FnOnce(&mut Text)) {
    let mut text = Text::new(wants_colour() && io::stderr().is_terminal());
    render(&mut text);
    let _ = io::stderr().write_all(text.into_string().as_bytes());
}

fn wants_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// A reader that has gone, such as `head`, is no error.
pub fn write(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}
