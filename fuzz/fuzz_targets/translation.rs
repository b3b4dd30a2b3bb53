//! Whatever can be translated comes out as valid JSON, and survives the way back.
#![no_main]

use standin::{hot_paths::forward, sim::Wire};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let pairs = Wire::ALL
        .into_iter()
        .flat_map(|home| Wire::ALL.map(|abroad| (home, abroad)));
    for (home, abroad) in pairs.filter(|(home, abroad)| home != abroad) {
        if let Some(there) =
            forward(&data.to_vec().into(), home, abroad).map(|pieces| pieces.concat())
        {
            serde_json::from_slice::<serde_json::Value>(&there).unwrap();
            forward(&there.into(), abroad, home);
        }
    }
});
