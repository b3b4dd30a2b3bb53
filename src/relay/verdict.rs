//! Chooses the error that a client gets when no model has answered.
//!
//! Each model's last failure counts. If all are refusals, or one blames the request, the client
//! gets a provider's own status and words, as it would without standin. Otherwise it gets a 502
//! that tells what happened.
//!
//! Some failures have an error of their own, and are checked first: a refused login (401), a spent
//! budget (402), no file descriptors (503), a prompt that is too long even when shortened (400) and
//! an unknown stored history (400).

use std::time::Duration;

use http::StatusCode;

use super::Job;
use crate::{
    outcome::{Attempt, Cause, Class, Failure, Record},
    protocol::{ApiError, Endpoint, OVERFLOW_CODE, Request, stored},
    system::open_files,
    upstream::quotes_the_prompt,
};

const USUAL_RETRY_AFTER: Duration = Duration::from_secs(5);

pub fn error(record: &Record, job: &Job) -> ApiError {
    let request = &job.request;
    let last_failures = last_failures(record, job);
    let summary = summary(record, job, &last_failures);
    let failures: Vec<_> = last_failures
        .into_iter()
        .map(|(_, failure)| failure)
        .collect();

    let own = |cause| failures.iter().find(|failure| failure.cause == cause);
    if let Some(failure) = own(Cause::LoginRefused) {
        return relayed(failure, StatusCode::UNAUTHORIZED, request, summary);
    }
    if let Some(failure) = own(Cause::OverBudget) {
        return over_budget(failure.detail.clone().unwrap_or(summary));
    }
    if own(Cause::OutOfFiles).is_some() {
        return out_of_files();
    }

    if let Some(failure) = failures
        .iter()
        .find(|failure| failure.is_too_long_even_so())
    {
        return overflow(failure, request, summary);
    }
    if own(Cause::UnknownHistory).is_some() {
        let message = "Previous response not found. Send the whole history in `input`.";
        return ApiError::new(StatusCode::BAD_REQUEST, stored::NOT_FOUND_CODE, message);
    }
    // When all refuse, the client hears what it would have heard without us.
    let the_clients = failures
        .iter()
        .find(|failure| failure.cause.class() == Class::Clients);
    let first_refusal = failures
        .first()
        .filter(|_| failures.iter().all(|failure| status(failure).is_some()));
    match first_refusal
        .or(the_clients)
        .and_then(|failure| Some((*failure, status(failure)?)))
    {
        Some((failure, _)) if failure.cause == Cause::Overflow => {
            overflow(failure, request, summary)
        }
        // No model can compact, so answer 404, as a provider without that endpoint would.
        Some((failure, _))
            if failure.cause == Cause::Untranslatable && request.endpoint == Endpoint::Compact =>
        {
            relayed(failure, StatusCode::NOT_FOUND, request, summary)
        }
        Some((failure, status)) => {
            let retry_after =
                retry_after(&failures).filter(|_| status == StatusCode::TOO_MANY_REQUESTS);
            ApiError {
                retry_after,
                ..relayed(failure, status, request, summary)
            }
        }
        None => ApiError {
            retry_after: retry_after(&failures),
            ..ApiError::new(StatusCode::BAD_GATEWAY, "all_models_failed", summary)
        },
    }
}

/// The failure that stands for each model, in the order in which they were first asked.
fn last_failures<'a>(record: &'a Record, job: &Job) -> Vec<(&'a Attempt, &'a Failure)> {
    let is_unlisted = |attempt: &Attempt| {
        job.choice
            .models
            .iter()
            .any(|model| model.name == attempt.model && model.is_unlisted())
    };
    let mut last_failures: Vec<(&Attempt, &Failure)> = Vec::new();
    for (attempt, failure) in record
        .attempts
        .iter()
        .filter_map(|attempt| Some((attempt, attempt.failure.as_ref()?)))
    {
        match last_failures
            .iter_mut()
            .find(|(earlier, _)| earlier.model == attempt.model)
        {
            // Keep the model's first refusal if a retry in plain form was refused too.
            Some((_, first))
                if failure.cause == Cause::Rejected
                    && matches!(first.cause, Cause::BadRequest | Cause::Rejected) => {}
            Some(entry) => *entry = (attempt, failure),
            None => last_failures.push((attempt, failure)),
        }
    }
    // That a made-up name is unknown, or that a model could not be asked, says nothing about the request.
    let says_little = |(attempt, failure): &(&Attempt, &Failure)| {
        matches!(
            failure.cause,
            Cause::Untranslatable | Cause::UnknownHistory | Cause::Outpaced
        ) || failure.cause == Cause::UnknownModel && is_unlisted(attempt)
    };
    if !last_failures.iter().all(says_little) {
        last_failures.retain(|entry| !says_little(entry));
    }
    last_failures
}

/// What happened, with the providers' own words where those do not quote the prompt.
fn summary(record: &Record, job: &Job, last_failures: &[(&Attempt, &Failure)]) -> String {
    let quotes: String = last_failures
        .iter()
        .filter(|(_, failure)| failure.may_be_quoted())
        .filter_map(|(attempt, failure)| Some((&attempt.model, failure.wording()?)))
        .filter(|(_, words)| !quotes_the_prompt(words, &job.request))
        .map(|(model, words)| format!(" {model} said: \"{words}\""))
        .collect();
    let mut summary = format!("No model could answer. {}.{quotes}", record.story());
    if !job.choice.withheld.is_empty() {
        let others = job.choice.withheld.join(", ");
        summary += &format!(
            " The others ({others}) were not permitted {}.",
            job.choice.clearance.words()
        );
    }
    summary
}

pub fn over_budget(message: String) -> ApiError {
    ApiError::new(StatusCode::PAYMENT_REQUIRED, "budget_exceeded", message)
}

fn out_of_files() -> ApiError {
    let message = format!(
        "standin has too many open files to reach a provider. {}",
        open_files::ADVICE
    );
    ApiError {
        retry_after: Some(Duration::from_secs(1)),
        ..ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "too_many_open_files",
            message,
        )
    }
}

/// How long the client should wait before it retries. `None` unless one of the failures may pass by
/// itself.
fn retry_after(failures: &[&Failure]) -> Option<Duration> {
    let may_pass = |failure: &&&Failure| {
        matches!(
            failure.cause.class(),
            Class::Transient | Class::Silent | Class::RateLimited | Class::AtLimit
        ) && failure.cause != Cause::Untrusted
    };
    failures
        .iter()
        .filter(may_pass)
        .map(|failure| failure.retry_after.unwrap_or(USUAL_RETRY_AFTER))
        .min()
}

/// The 4xx that stands for a failure, if one does.
fn status(failure: &Failure) -> Option<StatusCode> {
    let stated = failure
        .status
        .and_then(|status| StatusCode::from_u16(status).ok())
        .filter(StatusCode::is_client_error);
    match failure.cause {
        Cause::AtLimit | Cause::QuotaSpent | Cause::RateLimited => {
            Some(StatusCode::TOO_MANY_REQUESTS)
        }
        Cause::Overflow | Cause::Untranslatable | Cause::ContentPolicy => {
            stated.or(Some(StatusCode::BAD_REQUEST))
        }
        cause if cause.class() == Class::Transient || cause == Cause::MethodFailed => None,
        _ => stated,
    }
}

/// An error in the provider's own words where that is safe, since clients recover by matching them.
/// Words that quote the prompt are passed on only if the request itself was refused.
fn relayed(failure: &Failure, status: StatusCode, request: &Request, summary: String) -> ApiError {
    let own_code = if status == StatusCode::TOO_MANY_REQUESTS {
        "rate_limit_exceeded"
    } else {
        "all_models_failed"
    };
    let code = failure
        .detail
        .as_deref()
        .and_then(Failure::code)
        .unwrap_or_else(|| own_code.into());
    let as_it_came = failure.cause.class() == Class::Clients || failure.cause == Cause::Rejected;
    match failure.provider_error.as_ref().filter(|refusal| {
        failure.may_be_quoted() && (as_it_came || !quotes_the_prompt(&refusal.message, request))
    }) {
        Some(refusal) if !refusal.message.is_empty() => ApiError {
            verbatim: refusal
                .body
                .clone()
                .filter(|_| refusal.protocol == request.protocol),
            headers: Some(Box::new(refusal.headers.clone())),
            ..ApiError::new(status, code, refusal.message.clone())
        },
        _ => ApiError::new(status, code, summary),
    }
}

/// The error for a prompt that is too long. Agents shorten their history only on certain words and
/// die on any others, so those words are added if the provider's lack them.
fn overflow(failure: &Failure, request: &Request, summary: String) -> ApiError {
    let theirs = relayed(failure, StatusCode::BAD_REQUEST, request, summary);
    let in_our_shape = ApiError {
        verbatim: None,
        ..theirs.clone()
    };
    let mut forms = [&theirs, &in_our_shape].into_iter();
    if let Some(understood) = forms.find(|error| request.dialect().signals_overflow(error)) {
        return understood.clone();
    }
    let message = format!(
        "prompt is too long: it exceeds the maximum context length of every model. {}",
        theirs.message
    );
    ApiError::new(StatusCode::BAD_REQUEST, OVERFLOW_CODE, message)
}
