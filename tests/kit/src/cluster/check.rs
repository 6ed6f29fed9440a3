//! Tests that share a cluster, since an API server takes seconds to start.
//!
//! Each check is a `#[test]`. The first of a group to start runs all of the group that the command line
//! selects, in one child process and in the declared order. Each test then reports its own result and output.

use std::collections::BTreeMap;
use std::env;
use std::panic::AssertUnwindSafe;
use std::process::Command;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::{Cluster, in_own_network, network};

/// Declares the module `$group`, with a test for each function. A function takes the [`Cluster`], or what
/// `$prepare` makes of it. It must also pass alone, since a filter may select no other.
#[macro_export]
macro_rules! cluster_tests {
    ($group:ident: [$($name:ident),* $(,)?]) => {
        $crate::cluster_tests!($group: [$($name),*], $crate::Cluster::clone);
    };
    ($group:ident: [$($name:ident),* $(,)?], $prepare:path) => {
        mod $group {
            mod shared_cluster {
                fn checks() -> Vec<$crate::Check> {
                    vec![$($crate::Check::new(stringify!($name), async |cluster| {
                        super::super::$name($prepare(&cluster)).await
                    })),*]
                }
                $(
                    #[test]
                    fn $name() {
                        $crate::run_in_group(checks);
                    }
                )*
            }
        }
    };
}

/// Comes between the group and the check in a test's name.
const SEPARATOR: &str = "::shared_cluster::";
/// Names the checks that the child runs.
const SELECTED: &str = "POSTERNTEST_CHECKS";
/// Starts the line that ends a check's output.
const RESULT: &str = "\nend of check ";

static SCHEDULE: LazyLock<Mutex<Schedule>> = LazyLock::new(|| Mutex::new(Schedule::from_command_line()));
static GROUP_ENDED: Condvar = Condvar::new();

pub struct Check {
    name: &'static str,
    run: Box<dyn FnOnce(Cluster) -> LocalBoxFuture<'static, ()>>,
}

impl Check {
    pub fn new(name: &'static str, run: impl AsyncFnOnce(Cluster) + 'static) -> Self {
        Self { name, run: Box::new(|cluster| async move { run(cluster).await }.boxed_local()) }
    }
}

/// The body of each test that [`cluster_tests`] declares.
pub fn run_in_group(checks: fn() -> Vec<Check>) {
    if network::is_own() {
        return in_own_network(run_selected(checks()));
    }
    let Outcome { passed, output } = outcome_of(&network::test_name());
    println!("{output}");
    assert!(passed, "the check failed; its output is above");
}

#[derive(Default)]
struct Schedule {
    /// The selected checks of each group that has not started.
    pending: BTreeMap<String, Vec<String>>,
    /// By test name.
    outcomes: BTreeMap<String, Outcome>,
}

struct Outcome {
    passed: bool,
    output: String,
}

impl Schedule {
    /// Asks the test harness which tests its filters select.
    fn from_command_line() -> Self {
        let mut list = Command::new(env::current_exe().expect("this program has a path"));
        let listed = list.arg("--list").args(env::args_os().skip(1)).output().expect("this program runs");
        let mut schedule = Self::default();
        for line in String::from_utf8_lossy(&listed.stdout).lines() {
            if let Some((group, check)) = line.strip_suffix(": test").and_then(|it| it.split_once(SEPARATOR))
            {
                schedule.pending.entry(group.to_owned()).or_default().push(check.to_owned());
            }
        }
        assert!(!schedule.pending.is_empty(), "`--list` names no cluster test: {listed:?}");
        schedule
    }
}

/// The harness starts tests in the order of their names, so all its threads would wait for one group. A thread
/// whose group is already running therefore runs another.
fn outcome_of(test: &str) -> Outcome {
    let (own_group, _) = test.split_once(SEPARATOR).expect("`cluster_tests` named this test");
    let mut schedule = lock();
    loop {
        if let Some(outcome) = schedule.outcomes.remove(test) {
            return outcome;
        }
        match schedule.pending.remove_entry(own_group).or_else(|| schedule.pending.pop_first()) {
            Some((group, checks)) => {
                drop(schedule);
                let outcomes = run_group(&group, &checks);
                schedule = lock();
                schedule.outcomes.extend(outcomes);
                GROUP_ENDED.notify_all();
            }
            None => schedule = GROUP_ENDED.wait(schedule).unwrap_or_else(PoisonError::into_inner),
        }
    }
}

fn lock() -> MutexGuard<'static, Schedule> {
    SCHEDULE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives every check an outcome and never panics, since other threads wait for them.
fn run_group(group: &str, checks: &[String]) -> Vec<(String, Outcome)> {
    let test = |check: &str| format!("{group}{SEPARATOR}{check}");
    let (ended_well, output) =
        match network::test_inside(&test(&checks[0])).env(SELECTED, checks.join(" ")).output() {
            Ok(child) => (
                child.status.success(),
                String::from_utf8_lossy(&[child.stdout, child.stderr].concat()).into_owned(),
            ),
            Err(error) => (false, format!("this test needs Linux and `unshare`; run scripts/test: {error}")),
        };
    let (mut outcomes, mut rest) = (BTreeMap::new(), output.as_str());
    while let Some((output, after)) = rest.split_once(RESULT) {
        let (line, after) = after.split_once('\n').unwrap_or((after, ""));
        let (check, result) = line.split_once(' ').unwrap_or((line, ""));
        outcomes
            .insert(check, Outcome { passed: result.starts_with("ok"), output: format!("{output}\n{line}") });
        rest = after;
    }
    // The cluster failed after the last check, so no single check is to blame.
    if !ended_well && outcomes.len() == checks.len() {
        outcomes.clear();
        rest = &output;
    }
    let unfinished = || Outcome { passed: false, output: format!("{rest}\nthe shared cluster failed") };
    checks
        .iter()
        .map(|check| (test(check), outcomes.remove(check.as_str()).unwrap_or_else(unfinished)))
        .collect()
}

async fn run_selected(checks: Vec<Check>) {
    let selected = env::var(SELECTED).expect("the parent names the checks");
    let cluster = Cluster::start().await;
    for Check { name, run } in checks {
        if selected.split(' ').any(|selected| selected == name) {
            let start = Instant::now();
            let passed = AssertUnwindSafe(run(cluster.clone())).catch_unwind().await.is_ok();
            cluster.clear().await;
            println!("{RESULT}{name} {} in {:.1?}", if passed { "ok" } else { "FAILED" }, start.elapsed());
        }
    }
}
