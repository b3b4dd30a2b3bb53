//! What has been sent cannot be taken back, so this one gate decides what the client may see. No I/O.

mod ending;
mod joining;

use bytes::Bytes;

pub use self::ending::Conclusion;
use super::{
    resume::Cursor,
    seam::{Method, Seam},
    structure::Next,
};
use crate::{
    outcome::{Cause, Failure, Join},
    protocol::{Calls, Event, Finish, Head, Kind, Request, Usage, Writer, json, tokens::Tally},
    routing::RouteOptions,
    upstream::{Batch, MAX_ANSWER_BYTES},
};

const ROOMY_BYTES: usize = MAX_ANSWER_BYTES / 2;
const CLOSING_MARKS: &str = ".!?…。！？\"”*";
const MARKS_THAT_RUN: &str = "`~#*-_=[";

pub struct Gate<'a> {
    request: &'a Request,
    options: &'a RouteOptions,
    writer: Box<dyn Writer>,
    /// Text is released as it comes.
    live: bool,
    out: Vec<u8>,
    /// The text that the client has.
    sent: String,
    /// The text and reasoning that the client has.
    released: Tally,
    /// Tool calls had begun after the sent text.
    calls_due: bool,
    /// How much had been sent when a model was first asked for an echo.
    asked_at: Option<usize>,
    /// An empty answer has been asked for again already.
    tolerates_empty: bool,
    cursor: Cursor,
    /// As reported for the client's own request, before we added to it.
    original_usage: Option<Usage>,
    /// Everything that was released, if the cache wants it.
    copy: Option<Vec<Event>>,
    take: Take,
}

/// One reply of one model.
#[derive(Default)]
struct Take {
    foreign: bool,
    trusts_done: bool,
    model_id: String,
    method: Option<Method>,
    seam: Option<Seam>,
    join: Option<Join>,
    /// Where the block began that was open at the seam.
    owed: Option<usize>,
    held: Vec<Event>,
    calls: Calls,
    bytes: usize,
    produced: Tally,
    /// Tokens that were spent on reaching the seam, in the prompt and in the output.
    overhead: Usage,
    /// Tokens that the client had from earlier replies.
    carried: u64,
    has_output: bool,
    finish: Option<(Finish, Option<Bytes>)>,
    /// Output came after the finish reason, which then proves nothing by itself.
    overran: bool,
    /// The finish reason came with output. Some servers put one on every chunk.
    finished_in_passing: bool,
    usage: Option<(Usage, Option<Bytes>)>,
    done: bool,
}

impl<'a> Gate<'a> {
    pub fn new(request: &'a Request, options: &'a RouteOptions, keeps_a_copy: bool) -> Self {
        Self {
            request,
            options,
            writer: request
                .protocol
                .dialect()
                .writer(request.stream && request.wants_usage()),
            live: request.stream && !options.buffer && !request.must_be_held_whole(),
            out: Vec::new(),
            sent: String::new(),
            released: Tally::default(),
            calls_due: false,
            asked_at: None,
            tolerates_empty: false,
            cursor: Cursor::default(),
            original_usage: None,
            copy: keeps_a_copy.then(Vec::new),
            take: Take::default(),
        }
    }

    /// Says whether the batch was progress: only text, reasoning and tool-call bytes are.
    pub fn accept(&mut self, batch: &mut Batch) -> Result<bool, Failure> {
        let mut progress = false;
        let mut speaks = false;
        let ends_here = batch
            .events
            .iter()
            .any(|event| matches!(event.kind, Kind::Finish(_)));
        for mut event in batch.events.drain(..) {
            let take = &mut self.take;
            let output = match &event.kind {
                Kind::Text(text) | Kind::Reasoning(text) => Some(text.as_bytes()),
                Kind::Call(piece) => Some(piece.part.arguments.as_bytes()),
                Kind::Opaque if take.foreign || self.request.stream && event.raw.is_none() => {
                    return Err(Failure::with_detail(Cause::Untranslatable, "its answer"));
                }
                Kind::Opaque => Some(&[][..]),
                _ => None,
            };
            if let Some(output) = output {
                take.produced.add(output);
                take.overran = take.finish.is_some();
                progress = true;
            }
            if take.foreign {
                event.raw = None;
            }
            take.bytes += weight(&event);
            if take.bytes > MAX_ANSWER_BYTES {
                return Err(Cause::Endless.into());
            }
            speaks |= self.sort(event, batch.event_id.as_ref())?;
        }
        self.take.finished_in_passing =
            self.take.finish.is_some() && (progress || self.take.finished_in_passing && !ends_here);
        self.cursor.saw(batch.event_id.as_ref());
        if speaks && self.live && !self.calls_due {
            self.release();
            let is_original = matches!(self.take.join, None | Some(Join::Resume));
            self.cursor
                .released(is_original && self.take.calls.is_empty());
        }
        Ok(progress)
    }

    /// Puts the event where it belongs, and says whether that is worth a release.
    fn sort(&mut self, mut event: Event, event_id: Option<&Bytes>) -> Result<bool, Failure> {
        let take = &mut self.take;
        match event.kind {
            Kind::Start(ref mut head) => self.start(head, event_id),
            Kind::Text(ref text) if take.seam.is_some() => {
                let fit = take
                    .seam
                    .as_mut()
                    .and_then(|seam| seam.hear(&self.sent, text));
                return fit.map_or(Ok(false), |fit| self.settle(fit));
            }
            Kind::Text(_) if take.join == Some(Join::Calls) => return Ok(false),
            Kind::Call(mut piece) => {
                if take.foreign {
                    piece.part.extra.clear();
                }
                let speaks = take.calls.is_empty() && self.end_text(Next::Calls)?;
                self.take.calls.push(*piece);
                return Ok(speaks);
            }
            Kind::Finish(finish) => {
                (take.finish, take.overran) = (Some((finish, event.raw)), false);
                return Ok(false);
            }
            Kind::Usage(usage) => {
                self.original_usage = self
                    .original_usage
                    .or(Some(usage).filter(|u| take.overhead.input == 0 && u.input > 0));
                take.usage = Some((usage, event.raw));
                return Ok(false);
            }
            Kind::Done => {
                take.done = true;
                return Ok(false);
            }
            // Thoughts about how to continue are no part of the answer.
            _ if take.seam.is_some() => return Ok(false),
            _ => {}
        }
        Ok(self.hold(event))
    }

    /// Says whether the event is worth a release.
    fn hold(&mut self, event: Event) -> bool {
        let take = &mut self.take;
        // After an echo, a model with nothing more to say often adds a closing mark.
        let is_filler = |c: char| {
            c.is_whitespace() || take.method == Some(Method::Echo) && CLOSING_MARKS.contains(c)
        };
        take.has_output |= match &event.kind {
            Kind::Text(text) => !text.chars().all(is_filler),
            kind => *kind == Kind::Opaque,
        };
        let speaks = match &event.kind {
            // If one backtick were all that the client had, its echo could not be told from the next backtick.
            Kind::Text(text) if self.sent.is_empty() => !text
                .chars()
                .all(|c| is_filler(c) || MARKS_THAT_RUN.contains(c)),
            Kind::Text(_) => take.has_output,
            kind => matches!(kind, Kind::Reasoning(_)),
        };
        if take.bytes > ROOMY_BYTES {
            self.copy = None;
            // A token's chunk is a hundred times its size, so a long answer is held as bare text.
            if let Some(last) = take.held.last_mut()
                && let (Kind::Text(all), Kind::Text(more))
                | (Kind::Reasoning(all), Kind::Reasoning(more)) = (&mut last.kind, &event.kind)
            {
                all.push_str(more);
                (last.raw, take.bytes) =
                    (None, take.bytes.saturating_sub(weight(&event) - more.len()));
                return speaks;
            }
        }
        take.held.push(event);
        speaks
    }

    fn start(&mut self, head: &mut Head, event_id: Option<&Bytes>) {
        let take = &mut self.take;
        if take.method == Some(Method::Resume) && self.cursor.resumes_at(&head.id, event_id) {
            (take.seam, take.join, take.owed) = (None, Some(Join::Resume), None);
        } else {
            self.cursor = Cursor::new(&head.id);
        }
        if take.foreign {
            head.id = self.request.protocol.dialect().new_answer_id();
            head.input_tokens = self.request.prompt_tokens();
        }
        if head.model.is_empty() {
            head.model.clone_from(&take.model_id);
        }
    }

    fn release(&mut self) {
        for event in self.take.held.drain(..) {
            self.writer.event(&event, &mut self.out);
            if let Kind::Text(text) | Kind::Reasoning(text) = &event.kind {
                self.released.add(text.as_bytes());
            }
            if let Kind::Text(text) = &event.kind {
                self.sent.push_str(text);
            }
            match &mut self.copy {
                Some(copy) => copy.push(event),
                // What the client has is no longer held, except for the text.
                None => {
                    self.take.bytes -= weight(&event)
                        .saturating_sub(text_weight(&event))
                        .min(self.take.bytes)
                }
            }
        }
        // White space alone is nothing to continue from.
        if self.sent.trim_start().is_empty() {
            self.sent.clear();
        }
    }

    /// The bytes that are ready for the client.
    pub fn take_output(&mut self) -> Option<Bytes> {
        (!self.out.is_empty()).then(|| std::mem::take(&mut self.out).into())
    }

    /// The provider has said that nothing more will come.
    pub fn is_done(&self) -> bool {
        self.take.done
    }

    /// The answer is whole if nothing more comes.
    pub fn is_finished(&self) -> bool {
        self.take.finish.is_some() && !self.take.overran
    }

    /// Nothing but the usage can be expected any more.
    pub fn has_signed_off(&self) -> bool {
        self.is_finished() && !self.take.finished_in_passing
    }

    pub fn join(&self) -> Option<Join> {
        self.take.join
    }
}

fn text_weight(event: &Event) -> usize {
    if let Kind::Text(text) | Kind::Reasoning(text) | Kind::Signature(text) = &event.kind {
        text.len()
    } else {
        0
    }
}

/// About the memory that holding the event takes.
fn weight(event: &Event) -> usize {
    match &event.kind {
        Kind::Call(piece) => {
            let extra = if piece.part.extra.is_empty() {
                0
            } else {
                json::encode(&piece.part.extra).len()
            };
            piece.part.arguments.len() + piece.part.name.len() + piece.part.id.len() + extra
        }
        Kind::Usage(_) | Kind::Finish(_) => 0,
        _ => size_of::<Event>() + text_weight(event) + event.raw.as_ref().map_or(0, Bytes::len),
    }
}

#[cfg(test)]
mod tests;
