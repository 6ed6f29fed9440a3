//! `completions`, in a real shell.

use std::process::Command;

use crate::command::run;

#[test]
fn bash_completes_a_flag_with_our_script() {
    let ask = "COMP_WORDS=(postern check --stri); COMP_CWORD=2; _postern postern --stri check; echo \"${COMPREPLY[@]}\"";
    let folder = testkit::tempdir().unwrap();
    let script = folder.path().join("complete.bash");
    std::fs::write(&script, run("completions bash").stdout + ask).unwrap();
    assert_eq!(Command::new("bash").arg(script).output().unwrap().stdout, b"--strict\n");
}

#[test]
fn a_closed_pipe_is_no_error() {
    for line in ["completions zsh", "routes --manifests docs/examples/store.yaml"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = Command::new(crate::BINARY).args(line.split(' ')).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}
