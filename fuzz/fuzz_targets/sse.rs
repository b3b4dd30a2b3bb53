//! Any replies, cut anywhere, give a well-formed answer or an explicit error. A NUL byte separates
//! one reply from the next.
#![no_main]

use std::sync::LazyLock;

use standin::sim::{Act, Break, Rig, Setup, Wire};

static SETUP: LazyLock<Setup> = LazyLock::new(|| {
    let config = "providers.p.base_url = 'http://127.0.0.1'
        models.m0 = { provider = 'p' }
        models.m1 = { provider = 'p', protocol = 'anthropic' }
        models.m2 = { provider = 'p', protocol = 'responses' }
        routes = { default.models = ['m0'], r1.models = ['m1'], r2.models = ['m2'] }
        retry.max_attempts = 4";
    Setup::new(config).unwrap()
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [wires, mode, replies @ ..] = data else {
        return;
    };
    let count = Wire::ALL.len();
    let client = Wire::ALL[usize::from(wires & 15) % count];
    let provider = Wire::ALL[usize::from(wires >> 4) % count];
    let model = format!("m{}", provider as usize);
    let request = client.request(&model, "Go.", mode & 1 == 0, mode & 2 == 0);
    let ending = if mode & 4 == 0 {
        Break::CleanEnd
    } else {
        Break::Reset
    };
    let acts = replies.split(|&byte| byte == 0).take(4).map(|reply| {
        let reads = reply.chunks(usize::from(mode >> 3) * 9 + 1);
        Act::Raw(reads.map(|read| read.to_vec().into()).collect(), ending)
    });

    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let played = runtime.block_on(async {
        let rig = Rig::new(&SETUP);
        rig.script(&model, acts);
        rig.ask(client, &request).await
    });
    assert!(!played.attempts.is_empty(), "the request's task panicked");
    // Between like protocols the provider's own oddities pass through, as they should.
    if client != provider {
        let reading = played.reading();
        let has_one_end = reading.finish.is_some() != reading.error.is_some();
        assert!(reading.faults.is_empty() && has_one_end, "{reading:?}");
    }
});
