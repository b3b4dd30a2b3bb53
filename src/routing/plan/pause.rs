//! The pause before each round of retries: exponential backoff with jitter.

use std::time::Duration;

/// Most outages are very short, so the first retry comes soon.
const LONGEST_FIRST_PAUSE: Duration = Duration::from_secs(2);
const SHORT_PAUSE: Duration = Duration::from_millis(400);
const MOST_DOUBLINGS: usize = 20;

#[derive(Default)]
pub struct Backoff {
    /// How many pauses there have been.
    pub round: usize,
    pub wait_left: Duration,
    /// How many there can still be, this one included.
    pub pauses_left: usize,
}

impl Backoff {
    /// For calls that are counted. The pauses double, and together take all of the wait.
    pub fn spread(&self, dice: &mut fastrand::Rng) -> Duration {
        if self.pauses_left <= 1 {
            return self.wait_left;
        }
        let shares = (1 << self.pauses_left.min(MOST_DOUBLINGS)) - 1;
        // With many pauses to come, they grow to an even share and stay there.
        let even_share = self.wait_left / self.pauses_left as u32;
        let grown = even_share.min(SHORT_PAUSE * (1 << self.round.min(MOST_DOUBLINGS)));
        let mut pause = (self.wait_left / shares).max(grown);
        if self.round == 0 {
            pause = pause.min(LONGEST_FIRST_PAUSE);
        }
        jitter(pause.max(SHORT_PAUSE), dice).min(self.wait_left)
    }

    /// For calls that cost nothing. The pauses grow to two seconds and stay there.
    pub fn quick(&self, dice: &mut fastrand::Rng) -> Duration {
        jitter(
            LONGEST_FIRST_PAUSE.min(SHORT_PAUSE * (1 << self.round.min(MOST_DOUBLINGS))),
            dice,
        )
    }
}

/// Varies `pause` by up to a fifth, so that clients which failed together do not retry together.
pub fn jitter(pause: Duration, dice: &mut fastrand::Rng) -> Duration {
    pause.mul_f64(0.8 + 0.4 * dice.f64())
}

/// The pause before retrying a model that gave an unusable answer or timed out.
pub fn short(dice: &mut fastrand::Rng) -> Duration {
    jitter(SHORT_PAUSE, dice)
}
