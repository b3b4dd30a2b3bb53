//! Lets a conversation that goes on by `previous_response_id` be rescued and fail over.
//!
//! The history behind each stored answer is kept. A request that names one is spelled out on
//! arrival, so all that follows sees a whole conversation. Only the first choice gets the client's
//! own *shorthand*, and only if it has exactly the answer that the client got.

use super::{Caller, Job};
use crate::{
    config::Model,
    engine::Upstreams,
    outcome::{Cause, Failure, Record},
    protocol::{
        Protocol, Request,
        plain::Form,
        stored::{self, StoredAnswer},
    },
    stream::Answer,
    upstream::Fix,
};

/// The request with its history spelled out, and the client's own shorthand if that differs.
pub fn spell_out(
    request: Request,
    caller: &Caller,
    upstreams: &Upstreams,
) -> (Request, Option<Request>) {
    let history = stored::previous_id(&request).and_then(|id| {
        upstreams
            .histories()
            .behind(caller.account.as_ref(), &request.model, &id)
    });
    match history.and_then(|history| stored::with_history(&request, &history)) {
        Some(whole) => (whole, Some(request)),
        None => (request, None),
    }
}

/// The form of the request that `model` gets. Fails if the request names an answer that standin
/// does not have, and that the model's provider cannot have.
pub fn request_for<'a>(
    job: &'a Job,
    model: &Model,
    fixes: &[Fix],
    upstreams: &Upstreams,
) -> Result<&'a Request, Failure> {
    let request = job.shorthand.as_ref().unwrap_or(&job.request);
    let Some(id) = stored::previous_id(request) else {
        return Ok(request);
    };
    let issued = upstreams.issued();
    let may_have_it = model.protocol == Protocol::Responses
        && !stored::is_own_id(&id)
        && !issued.is_foreign(&id, model);
    match &job.shorthand {
        Some(_)
            if may_have_it
                && !issued.is_ambiguous(&id)
                && job.is_first_choice(model)
                && !fixes.contains(&Fix::SendHistory)
                && Fix::form(fixes) == Form::AsGiven =>
        {
            Ok(request)
        }
        Some(_) => Ok(&job.request),
        None if may_have_it => Ok(request),
        None => Err(Cause::UnknownHistory.into()),
    }
}

/// Keeps the history behind an answer, if its client may name it later.
pub fn remember(job: &Job, answer: &Answer, record: &Record, upstreams: &Upstreams) {
    let Some(StoredAnswer {
        id,
        history,
        may_be_at_its_provider,
    }) = StoredAnswer::read(&job.request, &answer.rest)
    else {
        return;
    };
    let mut server = job
        .choice
        .models
        .iter()
        .filter(|model| model.name == record.model);
    let is_at_its_provider = may_be_at_its_provider
        && record.join().is_none()
        && server.any(|model| upstreams.issued().is_held_by(&id, model));
    if !is_at_its_provider {
        upstreams.issued().disown(&id);
    }
    upstreams.histories().keep(
        job.caller.account.as_ref(),
        &job.request.model,
        &id,
        history,
    );
}
