//! Runs a route's or a host's script.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::{LocalResponse, Variables, redirect, rewrite};
use crate::request::{Capture, Request};
use crate::spec::{
    AddressRule, AfterRewrite, Builtin, Condition, Pattern, Piece, Policies, Reason, Route, RoutingPolicies,
    Step, Test, Variable, Verdict,
};

/// Says whether the request must be routed again.
pub fn run(
    policies: &RoutingPolicies,
    route: Option<&Route>,
    request: &mut Request,
) -> Result<bool, LocalResponse> {
    let mut script = Script { policies, route, request, reroute: false };
    let _ = script.steps(&policies.script)?;
    Ok(script.reroute)
}

/// Gives the request to a nested or named location. `Ok` means that it must be routed again.
pub fn enter(
    location: &Arc<Policies>,
    route: Option<&Route>,
    request: &mut Request,
) -> Result<(), LocalResponse> {
    request.scope_mut().location = Some(location.clone());
    if !run(&location.routing, route, request)? {
        check_addresses(&location.access.addresses, request)?;
        return Err(Reason::NoRoute.into());
    }
    request.scope_mut().location = None;
    Ok(())
}

fn check_addresses(rules: &[AddressRule], request: &Request) -> Result<(), Reason> {
    let rule = rules.iter().find(|rule| rule.covers(request.client.address));
    rule.is_none_or(|rule| rule.verdict == Verdict::Allow).then_some(()).ok_or(Reason::AddressDenied)
}

struct Script<'a> {
    policies: &'a RoutingPolicies,
    route: Option<&'a Route>,
    request: &'a mut Request,
    reroute: bool,
}

impl Script<'_> {
    fn steps(&mut self, steps: &[Step]) -> Result<ControlFlow<()>, LocalResponse> {
        for step in steps {
            if self.step(step)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn step(&mut self, step: &Step) -> Result<ControlFlow<()>, LocalResponse> {
        match step {
            Step::Set(name, value) => {
                let value = self.variables().expand_for_access(value)?;
                self.request.scope_mut().set(name, value);
            }
            Step::If(condition, steps) => {
                if self.test(condition)? {
                    return self.steps(steps);
                }
            }
            Step::Redirect { status, location, trim_slash } => {
                let location = self.variables().expand(location)?;
                return Err(redirect::to(*status, location, *trim_slash, self.policies, self.request));
            }
            Step::Respond(status, None) if *status == Reason::HungUp.status() => {
                return Err(Reason::HungUp.into());
            }
            Step::Respond(status, text) => {
                let body = text.as_ref().map(|text| self.variables().expand(text)).transpose()?;
                return Err(LocalResponse {
                    status: *status,
                    body: body.map(Into::into),
                    ..Reason::FixedResponse.into()
                });
            }
            Step::Rewrite(rule) => {
                let Some(captures) = self.variables().capture_path(&rule.pattern)? else {
                    return Ok(ControlFlow::Continue(()));
                };
                self.keep(&rule.pattern, captures);
                let result = rewrite::expand(rule, &self.variables())?;
                if let AfterRewrite::Redirect(status) = rule.then {
                    return Err(redirect::to(status, result, false, self.policies, self.request));
                }
                self.request.rewrite(result.into())?;
                self.reroute = rule.then != AfterRewrite::Break;
                if rule.then != AfterRewrite::Continue {
                    return Ok(ControlFlow::Break(()));
                }
            }
            Step::Break => {
                self.reroute = false;
                return Ok(ControlFlow::Break(()));
            }
            Step::Internal => self.request.is_internal().then_some(()).ok_or(Reason::NoRoute)?,
            Step::CheckAddresses(rules) => check_addresses(rules, self.request)?,
            Step::Location(nested) if nested.path.matches(self.request.path()).map_err(Reason::from)? => {
                enter(&nested.policies, self.route, self.request)?;
                self.reroute = true;
                return Ok(ControlFlow::Break(()));
            }
            Step::Location(_) => {}
        }
        Ok(ControlFlow::Continue(()))
    }

    fn test(&mut self, condition: &Condition) -> Result<bool, Reason> {
        let pattern = match &condition.test {
            Test::Matches(pattern) if pattern.groups() > 0 => pattern,
            _ => return self.variables().holds(condition),
        };
        let captures = if condition.subject.pieces() == [Piece::Variable(Variable::Builtin(Builtin::Uri))] {
            self.variables().capture_path(pattern)?
        } else {
            let subject = self.variables().expand_for_access(&condition.subject)?;
            let capture =
                |group: std::ops::Range<usize>| Capture { decoded: subject[group].to_vec(), as_sent: None };
            pattern.captures(&subject)?.map(|groups| groups.into_iter().skip(1).map(capture).collect())
        };
        Ok(captures.map(|captures| self.keep(pattern, captures)).is_some() != condition.negated)
    }

    fn keep(&mut self, pattern: &Pattern, captures: Vec<Capture>) {
        let scope = self.request.scope_mut();
        for (number, name) in pattern.named_groups() {
            let value = captures.get(number - 1).map(|capture| capture.decoded.clone());
            scope.set(&name.to_ascii_lowercase().into(), value.unwrap_or_default());
        }
        scope.captures = Some(captures);
    }

    fn variables(&self) -> Variables<'_> {
        Variables::new(self.request, self.route)
    }
}
