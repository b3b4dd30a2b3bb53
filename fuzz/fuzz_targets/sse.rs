//! Any replies, cut anywhere, give a well-formed answer or none. A NUL byte separates one reply from the next.
#![no_main]

use standin::{
    hot_paths,
    sim::{Reading, Wire},
};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [mode, replies @ ..] = data else { return };
    let replies: Vec<_> = replies
        .split(|&byte| byte == 0)
        .take(4)
        .map(|reply| reply.to_vec().into())
        .collect();
    let (client, provider) = (
        Wire::BOTH[usize::from(mode & 1)],
        Wire::BOTH[usize::from(mode >> 1 & 1)],
    );
    let answer = hot_paths::relay(
        &replies,
        usize::from(mode >> 3) * 9 + 1,
        client,
        provider,
        mode & 4 == 0,
    );
    // Between like protocols the provider's own oddities pass through, as they should.
    if let Some(answer) = answer.filter(|_| client != provider) {
        let reading = Reading::of(client, std::str::from_utf8(&answer).unwrap());
        assert!(
            reading.faults.is_empty() && reading.finish.is_some(),
            "{reading:?}"
        );
    }
});
