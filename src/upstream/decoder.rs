//! The bytes of a 200 in, events out. Looks at the body to learn its form, because `Content-Type` lies.

use std::io::Write;

use bytes::{Bytes, BytesMut};
use flate2::write::GzDecoder;

use crate::{
    config::{Endpoint, Protocol},
    protocol::{Event, Finish, Kind, Parser, ReadError, Request, Usage, json, sse::Framer},
};

pub const MAX_ANSWER_BYTES: usize = 32 << 20;

pub struct Decoder {
    parser: Box<dyn Parser>,
    endpoint: Endpoint,
    vectors_due: usize,
    gzip: Option<Box<GzDecoder<Vec<u8>>>>,
    form: Form,
    ended: bool,
}

enum Form {
    Unknown,
    Stream(Framer),
    Collecting(BytesMut),
    Whole(Bytes),
}

/// One frame of a stream, or a whole answer.
#[derive(Debug, Default)]
pub struct Batch {
    pub event_id: Option<Bytes>,
    pub events: Vec<Event>,
}

impl Decoder {
    pub fn new(protocol: Protocol, request: &Request, gzipped: bool) -> Self {
        Self {
            parser: protocol.dialect().parser(request.choices),
            endpoint: request.endpoint,
            vectors_due: request.inputs(),
            gzip: gzipped.then(|| Box::new(GzDecoder::new(Vec::new()))),
            form: Form::Unknown,
            ended: false,
        }
    }

    /// `None` is the end of the body. Call only when [`Self::next`] has used up the last input.
    pub fn push(&mut self, input: Option<Bytes>) -> Result<(), ReadError> {
        let Some(mut input) = input else {
            self.ended = true;
            if let Form::Stream(framer) = &mut self.form {
                framer.end();
            }
            return Ok(());
        };
        if let Some(gzip) = &mut self.gzip {
            input = inflate(gzip, &input)?;
        }
        if let Form::Unknown = self.form {
            let start = input
                .iter()
                .position(|byte| byte.is_ascii_graphic())
                .unwrap_or(input.len());
            input = input.slice(start..);
            self.form = match input.first() {
                None => return Ok(()),
                Some(b'<') => return Err(ReadError::Unreadable),
                Some(b'{' | b'[') => Form::Collecting(BytesMut::new()),
                Some(_) => Form::Stream(Framer::default()),
            };
        }
        match &mut self.form {
            Form::Stream(framer) => framer.push(input),
            Form::Collecting(body) if body.len() + input.len() <= MAX_ANSWER_BYTES => {
                body.extend_from_slice(&input)
            }
            _ => return Err(ReadError::TooLarge),
        }
        Ok(())
    }

    /// Fills `batch`, and says whether there was anything to fill it from.
    pub fn next(&mut self, batch: &mut Batch) -> Result<bool, ReadError> {
        batch.events.clear();
        match &mut self.form {
            Form::Stream(framer) => {
                let Some(frame) = framer.next_frame().map_err(|_| ReadError::TooLarge)? else {
                    return Ok(false);
                };
                self.parser.frame(&frame, &mut batch.events)?;
                batch.event_id = frame.id;
            }
            Form::Collecting(body) if self.ended => {
                let body = body.split().freeze();
                match self.endpoint {
                    _ if body.starts_with(b"[") => return Err(ReadError::Reported(body)),
                    Endpoint::Chat => self.parser.whole(&body, &mut batch.events)?,
                    Endpoint::Embeddings | Endpoint::CountTokens => {
                        batch.events = read_result(&body, self.vectors_due)?
                    }
                }
                self.form = Form::Whole(body);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// The body, if it was one JSON document.
    pub fn whole_body(&self) -> Option<Bytes> {
        if let Form::Whole(body) = &self.form {
            Some(body.clone())
        } else {
            None
        }
    }
}

/// In small steps, so that the bound is met before much memory is.
fn inflate(gzip: &mut GzDecoder<Vec<u8>>, input: &[u8]) -> Result<Bytes, ReadError> {
    for step in input.chunks(1024) {
        gzip.write_all(step)
            .and_then(|()| gzip.flush())
            .map_err(|_| ReadError::Unreadable)?;
        if gzip.get_ref().len() > MAX_ANSWER_BYTES {
            return Err(ReadError::TooLarge);
        }
    }
    Ok(std::mem::take(gzip.get_mut()).into())
}

/// Vectors and token counts are passed on unread, once it is clear that they are there.
fn read_result(body: &Bytes, vectors_due: usize) -> Result<Vec<Event>, ReadError> {
    let result = json::Object::parse(body).map_err(|_| ReadError::Unreadable)?;
    match result
        .raw("data")
        .and_then(|data| json::items(data))
        .map_or(0, |vectors| vectors.len())
    {
        0 if result.get::<u64>("input_tokens").is_none() => {
            return Err(ReadError::Reported(body.clone()));
        }
        count if count < vectors_due => return Err(ReadError::Unreadable),
        _ => {}
    }
    let input = result
        .raw("usage")
        .and_then(|usage| json::decode::<u32>(json::pick(usage, ["prompt_tokens"])[0]?));
    let usage = input.map(|input| {
        Kind::Usage(Usage {
            input: input.into(),
            ..Usage::default()
        })
    });
    Ok([Kind::Opaque, Kind::Finish(Finish::Stop)]
        .into_iter()
        .chain(usage)
        .chain([Kind::Done])
        .map(Event::from)
        .collect())
}
