//! Keeps the output that the manual shows equal to the real one. `UPDATE_DOCS=1` rewrites it.

use std::sync::{Mutex, PoisonError};

/// `page` is a path from the project's root. It has a code block that starts with `$ postern {line}`.
pub fn shows(page: &str, line: &str, output: &str) {
    static ONE_WRITER: Mutex<()> = Mutex::new(());
    let _turn = ONE_WRITER.lock().unwrap_or_else(PoisonError::into_inner);
    let path = format!("{}/{page}", env!("CARGO_MANIFEST_DIR"));
    let (text, prompt) = (std::fs::read_to_string(&path).unwrap(), format!("$ postern {line}\n"));
    let (before, rest) = text.split_once(&prompt).unwrap_or_else(|| panic!("{page} lacks {prompt}"));
    let (shown, after) = rest.split_once("```").unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, [before, &prompt, output, "```", after].concat()).unwrap();
    } else {
        assert_eq!(shown, output, "{page} is out of date; run with UPDATE_DOCS=1");
    }
}
