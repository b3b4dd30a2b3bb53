//! What one request has learned about one model: the fixes that the model has asked for, and the
//! ways of continuing a cut answer at which it has failed.

use crate::{
    config::Model,
    outcome::{Cause, Class},
    protocol::plain::Form,
    rescue::Method,
    routing::{CountedFailure, Methods, Remaining, Step},
    stream::{Approach, ClientStream},
    upstream::{CallEnd, Fix, FixScope, Report},
};

#[derive(Default)]
pub struct Notes {
    fixes: Vec<(Fix, FixScope)>,
    /// The method of the attempt that is under way.
    method: Option<Method>,
    failed_methods: Vec<Method>,
    /// The failure of this request that counted against the model's health.
    pub counted_failure: Option<CountedFailure>,
}

impl Notes {
    pub fn fixes(&self) -> impl Iterator<Item = &Fix> {
        self.fixes.iter().map(|(fix, _)| fix)
    }

    /// The fixes of the call that was answered. Of several plain forms only the last counts, since
    /// the others were refused.
    pub fn fixes_that_worked(&self) -> impl Iterator<Item = &(Fix, FixScope)> {
        let last_form = self
            .fixes()
            .filter(|fix| matches!(fix, Fix::Simplify(_)))
            .last();
        self.fixes
            .iter()
            .filter(move |(fix, _)| !matches!(fix, Fix::Simplify(_)) || Some(fix) == last_form)
    }

    /// Chooses how to ask for the rest. `None` if the client has nothing to continue.
    pub fn approach(&mut self, step: &Step, stream: &ClientStream) -> Option<Approach> {
        let methods = stream.methods(&step.model);
        let left: Vec<_> = methods
            .iter()
            .filter(|method| !self.failed_methods.contains(method))
            .collect();
        let is_last_chance = step.behind_it == Remaining::Nothing
            || step.behind_it == Remaining::Retries && left.len() <= 1;
        self.method = match left.first() {
            _ if methods.is_empty() => None,
            // On the last chance, resend the original request. Its reply either repeats the sent
            // text and is joined, or can follow the visible mark as a new answer.
            _ if is_last_chance && !self.failed_methods.is_empty() && stream.may_mark() => {
                Some(Method::Replay)
            }
            Some(best) => Some(**best),
            None => Some(Method::Echo),
        };
        self.method.map(|method| Approach {
            method,
            is_last_chance,
        })
    }

    pub fn methods(&self, model: &Model, stream: &ClientStream) -> Methods {
        let has_failed = |method| self.failed_methods.contains(method);
        if stream.methods(model).iter().all(has_failed) {
            Methods::AllTried
        } else {
            Methods::SomeLeft
        }
    }

    pub fn consume(&mut self, report: &Report) {
        if let Some((Fix::Blind, _)) = report.fix {
            // The images may have been the only problem, so without them the model gets its
            // settings back.
            self.fixes
                .retain(|(fix, _)| *fix != Fix::Simplify(Form::Bare));
        }
        self.fixes.extend(report.fix.clone());
        let CallEnd::Failed(failure) = &report.end else {
            return;
        };
        if failure.cause == Cause::MethodFailed || failure.cause.class() == Class::WrongAnswer {
            let newly_failed = self
                .method
                .filter(|method| !self.failed_methods.contains(method));
            self.failed_methods.extend(newly_failed);
        }
    }
}
