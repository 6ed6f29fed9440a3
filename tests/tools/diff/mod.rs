//! `postern diff`.

mod across;
mod causes;
mod live;
mod reading;
mod sides;

use testkit::{Objects, TempDir, Value, documents, tempdir, write_atomically};

use crate::command::{Ran, run_in};

/// A site whose one `rewrite-target` changes its whole host under ingress-nginx.
const SHOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tools/diff/shop");
const LEAVING_NGINX: &str = "--old-dialect ingress-nginx --new-dialect standard";

/// A folder with `old.yaml`, `new.yaml` and `urls`.
pub fn folder(old: impl Objects, new: impl Objects, urls: impl AsRef<[u8]>) -> TempDir {
    let folder = tempdir().unwrap();
    write_atomically(folder.path().join("old.yaml"), documents(old));
    write_atomically(folder.path().join("new.yaml"), documents(new));
    write_atomically(folder.path().join("urls"), urls);
    folder
}

/// Paths in `urls` are on `a.test`.
fn diff(old: impl Objects, new: impl Objects, urls: impl AsRef<[u8]>, flags: &str) -> Ran {
    let line = format!("diff --old old.yaml --new new.yaml --requests urls --host a.test -o json {flags}");
    run_in(folder(old, new, urls).path(), &line)
}

/// Each change as `REQUEST, KIND: CAUSE`. It also checks the exit status.
fn changes(ran: &Ran) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut all = Vec::new();
    for found in ran.json()["differences"].as_array().unwrap() {
        assert_eq!(found["cause"], found["changes"][0]["cause"]);
        for change in found["changes"].as_array().unwrap() {
            let request = text(&found["request"]).replace("GET http://a.test", "");
            all.push(format!("{request}, {}: {}", text(&change["kind"]), text(&change["cause"])));
        }
    }
    assert_eq!(ran.status, i32::from(!all.is_empty()), "{ran:#?}");
    all
}

#[track_caller]
fn assert_noted(ran: &Ran, start: &str) {
    let notes = &ran.json()["notes"];
    let count =
        notes.as_array().unwrap().iter().filter(|note| note.as_str().unwrap().starts_with(start)).count();
    assert_eq!(count, 1, "{start:?} in {notes:#}");
}

#[track_caller]
fn assert_refused(ran: &Ran, cause: &str) {
    assert!(ran.status == 2 && ran.stdout.is_empty() && ran.stderr.contains(cause), "{cause:?} in {ran:#?}");
}
