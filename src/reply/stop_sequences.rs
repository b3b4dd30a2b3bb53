//! Enforces the client's stop sequences, for a provider whose protocol has none. Text that may be
//! the start of a sequence is held back until the next piece settles it.

use crate::protocol::{Event, Finish, Kind, Request};

pub struct StopSequences {
    sequences: Vec<String>,
    /// The end of the text so far, which may be the start of a sequence.
    held: String,
}

impl StopSequences {
    /// `None` if the request has no stop field that holds a string or a list of strings.
    pub fn new(request: &Request) -> Option<Self> {
        let field = request.dialect().fields().stop?;
        let one = || request.body.get(field).map(|sequence| vec![sequence]);
        let mut sequences: Vec<String> = request.body.get(field).or_else(one)?;
        sequences.retain(|sequence| !sequence.is_empty());
        Some(Self {
            sequences,
            held: String::new(),
        })
    }

    /// Takes the events of one frame, and leaves those that the client is to have.
    pub fn apply(&mut self, events: &mut Vec<Event>) {
        let mut rest = std::mem::take(events).into_iter();
        while let Some(event) = rest.next() {
            let mut stop = None;
            let ready = match &event.kind {
                Kind::Text(text) => {
                    self.held.push_str(text);
                    stop = self.first_sequence();
                    stop.as_ref()
                        .map_or_else(|| self.start_of_a_possible_one(), |(at, _)| *at)
                }
                Kind::Close | Kind::Call(_) | Kind::Finish(_) | Kind::Recap(_) => self.held.len(),
                _ => 0,
            };
            events
                .extend((ready > 0).then(|| Kind::Text(self.held.drain(..ready).collect()).into()));
            if let Some((_, sequence)) = stop {
                events.push(Kind::Finish(Finish::StopSequence(sequence)).into());
                events.extend(rest.filter(|event| matches!(event.kind, Kind::Usage(_))));
                return events.push(Kind::Done.into());
            } else if !matches!(event.kind, Kind::Text(_)) {
                events.push(event);
            }
        }
    }

    fn first_sequence(&self) -> Option<(usize, String)> {
        let place = |sequence: &String| Some((self.held.find(sequence)?, sequence.clone()));
        self.sequences.iter().filter_map(place).min()
    }

    fn start_of_a_possible_one(&self) -> usize {
        let mut starts = self.held.char_indices().map(|(at, _)| at);
        let may_begin_one = |at: &usize| {
            self.sequences
                .iter()
                .any(|sequence| sequence.starts_with(&self.held[*at..]))
        };
        starts.find(may_begin_one).unwrap_or(self.held.len())
    }
}
