//! A cache of one request's translations, so that a retry does not translate a large history again.

use parking_lot::Mutex;

use crate::protocol::{Protocol, Recipient, Translation, Untranslatable, shorten::Omitted};

/// The latest translations, newest first.
#[derive(Default)]
pub struct Translations(Mutex<Vec<(Audience, Result<Translation, Untranslatable>)>>);

/// All that a translation depends on, beside the request.
#[derive(PartialEq)]
pub(super) struct Audience {
    pub protocol: Protocol,
    pub recipient: Recipient,
    pub dropped_tools: Vec<String>,
    pub omitted: Omitted,
}

impl Translations {
    pub(super) fn get_or_make(
        &self,
        audience: Audience,
        make: impl FnOnce() -> Result<Translation, Untranslatable>,
    ) -> Result<Translation, Untranslatable> {
        const MOST_KEPT: usize = 2;
        let mut kept = self.0.lock();
        if let Some((_, made)) = kept.iter().find(|(own, _)| *own == audience) {
            return made.clone();
        }
        kept.truncate(MOST_KEPT - 1);
        let made = make();
        kept.insert(0, (audience, made.clone()));
        made
    }
}
