//! The latest records, in memory. Only these have the providers' own words.

use std::{collections::VecDeque, sync::Arc};

use crate::outcome::Record;

const MOST_TROUBLED: usize = 500;
/// These only bridge the moment until the ledger has them.
const MOST_OTHERS: usize = 100;

/// The troubled have a ring of their own, so that a good hour does not push them out.
#[derive(Default)]
pub struct Journal {
    troubled: VecDeque<Arc<Record>>,
    others: VecDeque<Arc<Record>>,
}

impl Journal {
    pub fn add(&mut self, record: Arc<Record>) {
        let (ring, most) = match record.had_trouble() {
            true => (&mut self.troubled, MOST_TROUBLED),
            false => (&mut self.others, MOST_OTHERS),
        };
        ring.truncate(most - 1);
        ring.push_front(record);
    }

    /// The request whose id is or holds `id`, or with none, the latest that had trouble.
    pub fn find(&self, id: Option<&str>) -> Option<Arc<Record>> {
        let mut all = self.troubled.iter().chain(&self.others);
        match id {
            Some(id) => all.find(|record| record.id.contains(id)).cloned(),
            None => self.troubled.front().cloned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outcome::{Outcome, Purpose};

    #[test]
    fn good_requests_push_out_only_their_own_kind() {
        let mut journal = Journal::default();
        let mut add = |outcome| {
            let record = Record {
                outcome,
                ..Record::begin(Purpose::Client, "".into())
            };
            journal.add(record.clone().into());
            record.id
        };
        let failed = add(Outcome::Failed);
        let answered: Vec<_> = (0..2000).map(|_| add(Outcome::Answered)).collect();
        assert_eq!(journal.find(None).unwrap().id, failed);
        assert!(journal.find(Some(&answered[0])).is_none());
        assert!(journal.find(Some(&answered[1999])).is_some());
    }
}
