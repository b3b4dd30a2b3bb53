//! Tells the plan, the models' health and the record how each attempt went.

use tokio::time::Instant;

use super::{InFlight, Relay, millis};
use crate::{
    config::{Endpoint, Model},
    outcome::{Attempt, Bill, Class, Failure, Purpose},
    routing::{Plan, Step},
    upstream::FixScope,
};

impl Relay<'_> {
    /// That a chat model cannot count tokens or make vectors says nothing about its health.
    fn reflects_on(&self, model: &Model) -> bool {
        let config = &self.job.config;
        match self.job.request.endpoint {
            Endpoint::Chat => true,
            Endpoint::CountTokens => false,
            Endpoint::Embeddings => {
                config.embeds(model)
                    || !config
                        .reachable_models(&config.default_route)
                        .iter()
                        .any(|m| m.name == model.name)
            }
        }
    }

    pub(super) fn succeeded(&mut self, step: &Step) {
        let (began, now) = (
            self.in_flight
                .as_ref()
                .map_or(self.began, |flight| flight.began),
            Instant::now(),
        );
        self.uncounted = None;
        // Only now is it known that the fixes were right.
        for (fix, _) in self.notes[step.slot]
            .fixes
            .drain(..)
            .filter(|(_, holds)| *holds == FixScope::Model)
        {
            self.engine.learned_fixes.lock().learn(
                self.job
                    .forwarded
                    .kind_of_call(&step.model, self.job.request.endpoint),
                fix,
            );
        }
        if !self.reflects_on(&step.model) {
            return;
        }
        self.engine.update_health(|health| {
            health.call_succeeded(&step.model, step.key, began, now);
            if self.record.purpose != Purpose::Probe {
                let replaces = self.notes[step.slot].failure_counted_at;
                health.count_success(&step.model, replaces, &self.job.config.settings.health, now);
            }
        });
    }

    pub(super) fn failed(&mut self, step: &Step, failure: Failure, plan: &mut Plan) {
        let (began, now) = (
            self.in_flight
                .as_ref()
                .map_or(self.began, |flight| flight.began),
            Instant::now(),
        );
        let class = failure.cause.class();
        let resumable =
            self.gate.last_event_id().is_some() && self.speaker.as_ref() == Some(&step.model.name);
        plan.failed(&failure, now - began, resumable, now);
        if self.reflects_on(&step.model) {
            let is_probe = self.record.purpose == Purpose::Probe;
            self.engine.update_health(|health| match class {
                // A model that objects to the probe itself is there to object.
                Class::Clients | Class::Unfit if is_probe => {
                    health.call_succeeded(&step.model, step.key, began, now)
                }
                _ => health.call_failed(&step.model, step.key, &failure, now),
            });
            if !is_probe
                && matches!(
                    class,
                    Class::Transient | Class::Silent | Class::RateLimited | Class::Refused
                )
            {
                self.uncounted = Some((step.slot, step.model.clone(), failure.cause));
            }
        }
        self.close_attempt(Some(failure));
    }

    pub(super) fn count_failure(&mut self) {
        let Some((slot, model, cause)) = self.uncounted.take() else {
            return;
        };
        if let counted @ None = &mut self.notes[slot].failure_counted_at {
            let (now, rules) = (
                *counted.insert(Instant::now()),
                &self.job.config.settings.health,
            );
            self.engine.update_health(|health| {
                health.count_failure(&model, cause, self.job.request.endpoint, rules, now)
            });
        }
    }

    pub(super) fn close_attempt(&mut self, failure: Option<Failure>) {
        let Some(InFlight {
            model,
            began,
            changes,
            billable,
            permit,
        }) = self.in_flight.take()
        else {
            return;
        };
        let bill = billable.then(|| {
            let (usage, estimated) = self.gate.metered();
            Bill {
                usage,
                estimated,
                usd: model.settings.price.map(|price| price.of(&usage)),
            }
        });
        if let Some(permit) = permit {
            permit.settle(bill.map_or(0, |bill| bill.usage.input));
        }
        if failure.is_none() && !billable {
            // The client left while it was waiting its turn.
            return;
        }
        self.record.attempts.push(Attempt {
            model: model.name.clone(),
            start_millis: millis(began - self.began),
            millis: millis(began.elapsed()),
            join: self.gate.join(),
            failure,
            changes,
            bill,
        });
    }
}
