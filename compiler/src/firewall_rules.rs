//! ModSecurity's rules, as a tenant may write them: none reads or writes a file, runs a program, makes a
//! connection or sees the process's environment.
//!
//! libmodsecurity's own scanner needs no line break between directives, so this does not rely on reading the text as
//! it does. Each line must start with a harmless directive, and no forbidden word may stand anywhere in it.

use crate::diagnostic::quoted;
use crate::values::Refusal;

/// Where ingress-nginx's image has these. The engine knows where ours are.
pub const DEFAULTS_FILE: &str = "/etc/nginx/modsecurity/modsecurity.conf";
pub const CORE_RULE_SET_FOLDER: &str = "/etc/nginx/owasp-modsecurity-crs/";

const MAX_BYTES: usize = 64 << 10;

const HARMLESS: &str = "secrule secaction secmarker secdefaultaction secruleengine secruleremovebyid \
    secruleremovebytag secruleremovebymsg secruleupdatetargetbyid secruleupdatetargetbytag secruleupdatetargetbymsg \
    secruleupdateactionbyid secrequestbodyaccess secrequestbodylimit secrequestbodynofileslimit \
    secrequestbodylimitaction secrequestbodyjsondepthlimit secresponsebodyaccess secresponsebodylimit \
    secresponsebodylimitaction secresponsebodymimetype secresponsebodymimetypesclear secargumentslimit \
    secargumentseparator seccomponentsignature";

/// Matches go to postern's own log, so these are left out.
const DROPPED: [&str; 4] = ["secaudit", "secdebuglog", "secstatusengine", "secpcrematchlimit"];

const FORBIDDEN: &str = "secaudit secdebuglog secremoterules secrulescript secgeolookupdb secunicodemapfile sectmp \
    secupload secdatadir secguardianlog secchrootdir secgsblookupdb sechttpblkey secxmlexternalentity secwebappid \
    fromfile @pmf @ipmatchf @inspectfile @fuzzyhash @validateschema @validatedtd @rbl @gsblookup setenv";

/// What the engine got from nginx, in whose configuration the text stood between single quotes.
pub fn unescape(text: &str) -> String {
    let mut rest = text.chars().peekable();
    let unescaped =
        || rest.next().map(|next| rest.next_if(|it| next == '\\' && "\\'\"".contains(*it)).unwrap_or(next));
    std::iter::from_fn(unescaped).collect::<String>().replace("\r\n", "\n")
}

/// Gives the text for the engine, with one directive on each line.
pub fn screen(text: &str) -> Result<String, Refusal> {
    if text.len() > MAX_BYTES {
        return Err(refusal(1, &format!("the rules are longer than {MAX_BYTES} bytes"), "shorten them"));
    }
    let (text, mut screened, mut directive) = (unescape(text), String::new(), String::new());
    for (number, line) in (1..).zip(text.lines().chain([""])) {
        if let Some(start) = line.trim_end().strip_suffix('\\') {
            directive += start;
            continue;
        }
        let whole = std::mem::take(&mut directive) + line;
        let (whole, lower) = (whole.trim(), whole.trim().to_ascii_lowercase());
        let name = lower.split_whitespace().next().unwrap_or("#");
        if name.starts_with('#') || DROPPED.iter().any(|start| name.starts_with(start)) {
            continue;
        }
        if !includes_our_own(whole) {
            check(name, &lower).map_err(|(cause, fix)| refusal(number, &cause, fix))?;
        }
        screened.extend([whole, "\n"]);
    }
    Ok(screened)
}

/// The file that a line includes.
pub fn included(line: &str) -> Option<&str> {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, file] if name.eq_ignore_ascii_case("include") => Some(file.trim_matches('"')),
        _ => None,
    }
}

fn includes_our_own(line: &str) -> bool {
    let is_plain = |rest: &str| {
        !rest.contains("..") && rest.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_./*".contains(&it))
    };
    included(line).is_some_and(|file| {
        file == DEFAULTS_FILE || file.strip_prefix(CORE_RULE_SET_FOLDER).is_some_and(is_plain)
    })
}

/// `line` is in lower case. The error is a cause and a fix.
fn check(name: &str, line: &str) -> Result<(), (String, &'static str)> {
    const MOVE: &str =
        "remove or reword it, or have the operator put it in the ConfigMap's `modsecurity-snippet`";
    if !HARMLESS.split(' ').any(|known| known == name) {
        return Err((format!("an Ingress may not use the directive {}", quoted(name)), MOVE));
    } else if line.contains(|it: char| it.is_control() && it != '\t') || line.ends_with('\\') {
        return Err(("it has a control character or a stray backslash".to_owned(), "remove that"));
    }
    let around = |word: &'static str| {
        line.match_indices(word).map(move |(at, _)| (&line[..at], &line[at + word.len()..]))
    };
    let is_variable = |(before, after): (&str, &str)| {
        before.ends_with([' ', '\t', '"', '\'', '|', '!', '&', ',', '{'])
            && !after.starts_with(|it: char| it.is_ascii_alphanumeric())
    };
    let found = (FORBIDDEN.split(' ').find(|word| line.contains(word)))
        .or(around("include").any(|(_, after)| after.starts_with([' ', '\t'])).then_some("include"))
        .or(around("exec").any(|(_, after)| after.trim_start().starts_with(':')).then_some("exec:"))
        .or(around("env").any(is_variable).then_some("ENV"));
    found.map_or(Ok(()), |word| {
        Err((format!("`{word}` could reach outside the request, which an Ingress's rules may not"), MOVE))
    })
}

fn refusal(line: u32, cause: &str, fix: &str) -> Refusal {
    Refusal::WithFix { cause: format!("line {line}: {cause}"), fix: fix.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_rules_pass_and_their_logging_is_left_out() {
        let text = "# Ours\r\nSecRuleEngine On\nSecAuditLog /dev/stdout\nInclude /etc/nginx/owasp-modsecurity-crs/rules/*.conf\n\
                    SecRule REQUEST_URI \"@rx /\\.env$\" \\\n  \"id:1,deny,msg:\\'no\\'\"";
        let expected = "SecRuleEngine On\nInclude /etc/nginx/owasp-modsecurity-crs/rules/*.conf\n\
                        SecRule REQUEST_URI \"@rx /\\.env$\"   \"id:1,deny,msg:'no'\"\n";
        assert_eq!(screen(text).as_deref(), Ok(expected));
    }

    #[test]
    fn no_rule_reaches_a_file_a_program_the_network_or_the_environment() {
        for text in [
            "Include /etc/passwd",
            "Include /etc/nginx/owasp-modsecurity-crs/../../passwd",
            "SecRuleEngine On Include other.conf",
            "SecRuleEngine On SecAuditLog /tmp/log",
            "SecRemoteRules key https://rules.test/",
            "SecRuleScript /tmp/a.lua \"id:1\"",
            "SecRule ARGS \"@pmFromFile /etc/passwd\" \"id:1\"",
            "SecRule ARGS \"@ipMatchF https://rules.test/\" \"id:1\"",
            "SecRule FILES_TMPNAMES \"@inspectFile /bin/true\" \"id:1\"",
            "SecAction \"id:1,ex\\\nec:/tmp/a.lua\"",
            "SecRule ARGS|ENV:HOME \"@rx .\" \"id:1\"",
            "SecAction \"id:1,redirect:/%{env.HOME}\"",
        ] {
            assert!(screen(text).is_err(), "{text}");
        }
    }
}
