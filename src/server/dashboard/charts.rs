//! Stacked bars by model, in plain HTML so that they fit any width.

use jiff::Timestamp;
use maud::{Markup, html};

use super::{History, Range};
use crate::{
    config::Config,
    ledger::{Grain, Totals},
};

/// The style sheet has this many colours, and a grey for the rest.
const COLOURS: usize = 6;

/// A model keeps its colour everywhere on the page.
pub fn colour(config: &Config, model: &str) -> String {
    format!(
        "c{}",
        config
            .models
            .get_index_of(model)
            .unwrap_or(COLOURS)
            .min(COLOURS)
    )
}

pub struct Chart<'a> {
    pub title: &'a str,
    pub value: fn(&Totals) -> f64,
    pub text: fn(f64) -> String,
}

impl Chart<'_> {
    pub fn render(&self, config: &Config, history: &History, range: Range) -> Markup {
        let mut bars =
            vec![std::collections::BTreeMap::<(String, &str), f64>::new(); history.starts.len()];
        for ((start, model), totals) in history
            .over_time
            .iter()
            .filter(|(_, totals)| (self.value)(totals) > 0.0)
        {
            let bar = history
                .starts
                .partition_point(|begins| begins <= start)
                .saturating_sub(1);
            let name = if config.models.contains_key(model.as_str()) {
                model
            } else {
                "other"
            };
            *bars[bar].entry((colour(config, model), name)).or_default() += (self.value)(totals);
        }
        let highest = bars
            .iter()
            .map(|bar| bar.values().sum())
            .fold(0.0, f64::max);
        let label = |start: &i64| {
            let time = history
                .zone
                .to_datetime(Timestamp::from_second(*start).unwrap_or_default());
            time.strftime(if range.grain == Grain::Day {
                "%b %-d"
            } else {
                "%H:%M"
            })
            .to_string()
        };
        let ticks = [0, bars.len() / 2, bars.len() - 1].map(|bar| label(&history.starts[bar]));
        html! {
            figure.card {
                figcaption { h3 { (self.title) } span.quiet { @if highest > 0.0 { "peak " ((self.text)(highest)) } @else { "none" } } }
                .bars role="img" aria-label={ (self.title) " over time, by model" } {
                    @for (bar, start) in bars.iter().zip(&history.starts) {
                        .bar {
                            @for ((colour, model), value) in bar {
                                i class=(colour) style={ "height:" (format!("{:.1}", value / highest * 100.0)) "%" }
                                    title={ (label(start)) " " (model) ": " ((self.text)(*value)) } {}
                            }
                        }
                    }
                }
                .ticks.quiet { @for tick in ticks { span { (tick) } } }
            }
        }
    }
}
