//! Decides what a failure means, given what was sent. The same refusal may call for a fix, rule out
//! a way of continuing, rule out the model, or be the client's own mistake.
//!
//! The fix comes from the error's wording if that is known, and otherwise from the generic fixes in
//! `upstream/fix/ladder.rs`. The plan then decides when the model is called again.

use super::Attempt;
use crate::{
    config::Credential,
    outcome::{Cause, Failure},
    protocol::{plain::Form, stored::NOT_FOUND_CODE},
    rescue::Method,
    upstream::{Fitted, Fix, FixScope, Refusal, Report, Secret, Tailoring, diagnose, fit},
};

impl Attempt<'_> {
    /// Interprets the failure of a call, and notes in `report` the fix that it calls for.
    pub(super) fn interpret(
        &self,
        mut failure: Failure,
        secret: &Secret,
        sent: &Fitted,
        method: Option<Method>,
        report: &mut Report,
    ) -> Failure {
        let model = &self.step.model;
        secret.key().into_iter().for_each(|key| failure.redact(key));
        match (model.provider.credential, secret.key(), failure.cause) {
            (Credential::ClientLogin, ..) if failure.status == Some(401) => {
                return Failure {
                    cause: Cause::LoginRefused,
                    ..failure
                };
            }
            (Credential::Command, Some(key), Cause::BadKey)
                if !self.fixes.contains(&Fix::RenewKey) =>
            {
                self.upstreams.key_commands().forget(&model.provider, key);
                report.fix = Some((Fix::RenewKey, FixScope::Request));
                return Failure {
                    cause: Cause::Fixable,
                    ..failure
                };
            }
            (.., Cause::ContentPolicy) if self.passes_the_filter() => {
                return Failure {
                    cause: Cause::Filtered,
                    ..failure
                };
            }
            _ => {}
        }
        let has_lost_the_history = failure.detail.as_deref() == Some(NOT_FOUND_CODE)
            && self.job.shorthand.is_some()
            && !self.fixes.contains(&Fix::SendHistory);
        let by_its_words = match has_lost_the_history {
            true => Some((Fix::SendHistory, FixScope::Request)),
            false => diagnose(&failure, &sent.body, model, &self.fixes),
        };
        let by_its_words = by_its_words.filter(|(fix, _)| self.changes_the_call(fix, sent));
        let is_explained = by_its_words
            .as_ref()
            .is_some_and(|(_, scope)| *scope != FixScope::LastResort);
        let is_over_the_window = || {
            model
                .context_window()
                .is_some_and(|window| sent.prompt_tokens() > window.get())
        };
        let is_the_clients_own =
            !sent.altered && method.is_none() && self.job.is_first_choice(model);
        failure.cause = match (failure.cause, method) {
            _ if is_explained => Cause::Fixable,
            (Cause::BadRequest, _) if is_over_the_window() => Cause::Overflow,
            (Cause::BadRequest, Some(Method::Resume | Method::Prefill)) => Cause::MethodFailed,
            (Cause::BadRequest, _) if !is_the_clients_own => Cause::Rejected,
            (cause, _) => cause,
        };
        let generic_fix = || {
            self.generic_fixes(failure.cause)
                .into_iter()
                .find(|(fix, _)| self.changes_the_call(fix, sent))
        };
        report.fix = by_its_words.or_else(generic_fix);
        failure
    }

    /// Notes the fix for a request that was found not to fit before it was sent.
    pub(super) fn rule_out(&self, failure: Failure, report: &mut Report) -> Failure {
        // A plain form that was learned on an earlier turn may be impossible to build for this
        // request. Retry once with the request as given.
        let as_given = Fix::Simplify(Form::AsGiven);
        if failure.cause == Cause::Untranslatable
            && Fix::form(&self.fixes) > Form::AsGiven
            && !self.fixes.contains(&as_given)
        {
            report.fix = Some((as_given, FixScope::Request));
            return failure;
        }
        report.fix = self
            .generic_fixes(failure.cause)
            .into_iter()
            .next()
            .filter(|_| !failure.is_too_long_even_so());
        failure
    }

    fn generic_fixes(&self, cause: Cause) -> Vec<(Fix, FixScope)> {
        let model = &self.step.model;
        let refusal = Refusal {
            cause,
            request: &self.job.request,
            model,
            standing: self.job.standing(model),
            tried: &self.fixes,
            earlier_room: self.earlier_room,
        };
        let mut fixes = refusal.generic_fixes();
        fixes
            .retain(|(_, scope)| self.job.choice.options.shorten || *scope != FixScope::InAnOutage);
        fixes
    }

    /// False for a plain form that cannot be built, or that would repeat the call that was refused.
    fn changes_the_call(&self, fix: &Fix, sent: &Fitted) -> bool {
        if !matches!(fix, Fix::Simplify(_)) {
            return true;
        }
        let fixes = [&self.fixes[..], std::slice::from_ref(fix)].concat();
        let model = &self.step.model;
        let has_more_to_lose = Fix::form(&self.fixes) == Form::AsGiven
            && self
                .job
                .forwarded
                .to(model, self.job.first_choice())
                .has_betas()
            || Fix::protocol(&fixes, model) != Some(model.protocol);
        let plainer = fit(
            &self.job.request,
            model,
            Tailoring {
                fixes: &fixes,
                ..self.tailoring()
            },
        );
        plainer.is_ok_and(|plainer| has_more_to_lose || plainer.body != sent.body)
    }
}
