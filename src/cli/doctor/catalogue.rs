//! The doctor's catalogue checks. They warn if the stored catalogue cannot be parsed, and of each
//! configured model that has retired or soon will. They also warn of a fallback that has at most
//! half the primary's context window, or that cannot see images where the primary can.

use jiff::civil::Date;

use super::Finding;
use crate::config::{CATALOGUE_FILE, Catalogue, Config, Model};

pub fn examine(config: &Config, today: Date) -> Vec<Finding> {
    let damage = Catalogue::load(&config.data_dir).err().map(|error| {
        let path = config.data_dir.join(CATALOGUE_FILE);
        Finding::warning(
            "catalogue",
            format!(
                "{} cannot be read ({error}), so the built-in one is used",
                path.display()
            ),
            "`standin models update` writes it anew.",
        )
    });
    let retirements = config
        .models
        .values()
        .filter_map(|model| retirement(model, today));
    let models = config.reachable_models(&config.default_route);
    let weaknesses = models
        .iter()
        .skip(1)
        .filter_map(|fallback| weakness(fallback, &config.primary));
    damage
        .into_iter()
        .chain(retirements)
        .chain(weaknesses)
        .collect()
}

/// A retirement is only a warning, since vendors postpone these dates and gateways set their own.
fn retirement(model: &Model, today: Date) -> Option<Finding> {
    let entry = model.entry().filter(|entry| entry.retires_soon(today))?;
    let retires = if entry.is_retired(today) {
        "retired"
    } else {
        "retires"
    };
    Some(Finding::warning(
        &format!("model {}", model.name),
        format!(
            "{} {retires} {} on {}",
            entry.vendor, entry.id, entry.retires?
        ),
        format!("Choose another from `standin models {}`.", entry.vendor),
    ))
}

/// What a session that began on `primary` would lose on `fallback`.
fn weakness(fallback: &Model, primary: &Model) -> Option<Finding> {
    let sees = |model: &Model| model.entry().and_then(|entry| entry.images);
    let windows = fallback.context_window().zip(primary.context_window());
    let smaller = windows
        .filter(|(own, usual)| own.get() <= usual.get() / 2)
        .map(|(own, usual)| {
            format!(
                "holds {}k tokens where {} holds {}k, so it gets a long session shortened",
                own.get() / 1000,
                primary.name,
                usual.get() / 1000
            )
        });
    let blind = (sees(fallback) == Some(false) && sees(primary) != Some(false))
        .then(|| "cannot see images".to_owned());
    let words: Vec<_> = smaller.into_iter().chain(blind).collect();
    let advice = "`standin drill` tries it on a real request.";
    (!words.is_empty()).then(|| {
        Finding::warning(
            &format!("model {}", fallback.name),
            words.join("; "),
            advice,
        )
    })
}
