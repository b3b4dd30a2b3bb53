//! The read loop of a call that got a 200.
//!
//! Each read goes to the reply reader, and what that finds goes to the sink. A call that has timed
//! out takes the client stream back only by showing work.

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{AttemptError, SoFar, Watch};
use crate::{
    engine::Lane,
    relay::delivery::Sink,
    reply::{Activity, Batch, Input, ReplyReader, Status},
    upstream::{ResponseBody, Timing},
};

pub async fn receive(
    mut body: ResponseBody,
    reader: &mut ReplyReader<'_>,
    watch: &mut Watch,
    timing: &mut Timing,
    sink: &mut Sink<'_, '_>,
    so_far: &Mutex<SoFar>,
    on_work: impl Fn(Instant),
) -> Result<(), AttemptError> {
    let mut batch = Batch::default();
    let mut last_told: Option<Instant> = None;
    loop {
        if reader.unparsed_bytes() > Lane::LARGEST_SHARED_BODY {
            Lane::leave_the_shared_thread().await;
        }
        let read = watch.wait(body.read(), sink, reader.reported_usage()).await;
        let input = match read.flatten() {
            Ok(Some(bytes)) => Input::Bytes(bytes),
            Ok(None) => Input::End,
            Err(failure) => Input::Broken(failure),
        };
        let now = Instant::now();
        let mut status = reader.read(input, &mut batch);
        if let Status::Open(activity) = status
            && let Err(crawl) = watch.deadline.observe(activity, reader.output_bytes(), now)
            && !sink.pause(reader.reported_usage()).await
        {
            status = reader.read(Input::Broken(crawl.into()), &mut batch);
        }
        so_far.lock().update(reader);
        if reader.output_bytes() > 0 || batch.has_output() {
            timing.first_output.get_or_insert(now);
        }
        if timing.first_output.is_some()
            || matches!(status, Status::Open(Activity::AtWork | Activity::Output))
        {
            timing.first_work.get_or_insert(now);
        }
        let is_news = last_told.is_none_or(|at| now - at >= WORK_NEWS_INTERVAL);
        if timing.first_work.is_some() && is_news && !matches!(status, Status::Open(Activity::Idle))
        {
            on_work(*last_told.insert(now));
        }
        match status {
            Status::Open(_) if timing.first_work.is_none() => {}
            Status::Open(Activity::Idle) if watch.deadline.missed().is_some() => {}
            Status::Open(_) => {
                sink.pass(&mut batch).await?;
                watch.deadline.carry_on(now.elapsed());
            }
            Status::Finished(finished) => {
                sink.finish(&mut batch, finished, reader.reported_usage())
                    .await?;
                body.drain();
                return Ok(());
            }
            Status::Cut(failure) => {
                return sink
                    .abandon(&mut batch, failure, reader.reported_usage())
                    .await;
            }
        }
    }
}

/// `/health` is told of a call's work no more often than this.
const WORK_NEWS_INTERVAL: std::time::Duration = std::time::Duration::from_secs(1);
