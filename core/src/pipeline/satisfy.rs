//! Combines the answers of access rules. An error is a denial that is certain, whatever the unknown answers are.

use std::ops::ControlFlow;

use http::header::WWW_AUTHENTICATE;

use super::Answer;
use crate::policy::LocalResponse;
use crate::spec::{Reason, Satisfy};

pub(super) struct SatisfyEvaluator {
    satisfy: Satisfy,
    denial: Option<LocalResponse>,
}

impl SatisfyEvaluator {
    pub fn new(satisfy: Satisfy) -> Self {
        Self { satisfy, denial: None }
    }

    /// Breaks with the outcome once the remaining rules need not be asked.
    pub fn add(&mut self, answer: Answer) -> ControlFlow<Result<(), LocalResponse>> {
        match (self.satisfy, answer) {
            (Satisfy::All, Answer::Allow | Answer::Unknown) => ControlFlow::Continue(()),
            (Satisfy::All, Answer::Deny(denial)) => ControlFlow::Break(Err(denial)),
            (Satisfy::Any, Answer::Allow | Answer::Unknown) => ControlFlow::Break(Ok(())),
            // It is no verdict, and hiding it behind a prompt for a password would hide an outage.
            (Satisfy::Any, Answer::Deny(denial)) if denial.reason == Reason::AuthFailed => {
                ControlFlow::Break(Err(denial))
            }
            (Satisfy::Any, Answer::Deny(mut denial)) => {
                // Or a browser would not ask for the password that would do.
                if denial.reason == Reason::Unauthenticated {
                    let earlier = self.denial.iter().flat_map(|earlier| &earlier.headers);
                    denial.headers.splice(..0, earlier.filter(|(name, _)| name == WWW_AUTHENTICATE).cloned());
                }
                // A client that could still sign in is asked to, rather than turned away.
                if asks_to_sign_in(&denial) || !self.denial.as_ref().is_some_and(asks_to_sign_in) {
                    self.denial = Some(denial);
                }
                ControlFlow::Continue(())
            }
        }
    }

    pub fn finish(self) -> Result<(), LocalResponse> {
        self.denial.map_or(Ok(()), Err)
    }
}

fn asks_to_sign_in(denial: &LocalResponse) -> bool {
    matches!(denial.reason, Reason::Unauthenticated | Reason::SignIn)
}

#[cfg(test)]
mod tests {
    use super::Answer::{Allow, Unknown};
    use super::Reason::{AddressDenied, AuthDenied, Unauthenticated};
    use super::*;

    fn deny(reason: Reason) -> Answer {
        Answer::Deny(reason.into())
    }

    fn denial<const N: usize>(satisfy: Satisfy, answers: [Answer; N]) -> Option<Reason> {
        let mut evaluator = SatisfyEvaluator::new(satisfy);
        let early = answers.into_iter().try_for_each(|answer| evaluator.add(answer)).break_value();
        early.unwrap_or_else(|| evaluator.finish()).err().map(|denial| denial.reason)
    }

    #[test]
    fn satisfy_all_stops_at_the_first_denial() {
        assert_eq!(denial(Satisfy::All, [Allow, Unknown]), None);
        assert_eq!(denial(Satisfy::All, [Unknown, deny(Unauthenticated)]), Some(Unauthenticated));
        assert_eq!(denial(Satisfy::All, [deny(AddressDenied), deny(Unauthenticated)]), Some(AddressDenied));
    }

    #[test]
    fn satisfy_any_denies_only_if_every_rule_does() {
        assert_eq!(denial(Satisfy::Any, []), None);
        assert_eq!(denial(Satisfy::Any, [deny(AddressDenied), Allow]), None);
        assert_eq!(denial(Satisfy::Any, [deny(AddressDenied), Unknown]), None);
        assert_eq!(denial(Satisfy::Any, [deny(AddressDenied), deny(AuthDenied)]), Some(AuthDenied));
    }

    #[test]
    fn satisfy_any_keeps_the_challenge_for_a_password() {
        let headers = vec![(WWW_AUTHENTICATE, http::HeaderValue::from_static("Basic"))];
        let mut evaluator = SatisfyEvaluator::new(Satisfy::Any);
        let basic = LocalResponse { headers: headers.clone(), ..Unauthenticated.into() };
        assert!(
            [Answer::Deny(basic), deny(Unauthenticated)]
                .into_iter()
                .all(|it| evaluator.add(it).is_continue())
        );
        assert_eq!(evaluator.finish().unwrap_err().headers, headers);
    }

    #[test]
    fn satisfy_any_prefers_asking_to_sign_in() {
        assert_eq!(denial(Satisfy::Any, [deny(Unauthenticated), deny(AuthDenied)]), Some(Unauthenticated));
    }
}
