//! `standin models`: searches the catalogue by vendor and id. `standin models update` converts
//! LiteLLM's model map, from a URL or a file, and stores the new catalogue in the data folder.

use std::{fs::File, io::Read, num::NonZeroU64, time::Duration};

use http_body_util::{BodyExt, Limited};
use reqwest::Url;

use super::{
    Exit,
    output::{self, note, say},
    today,
};
use crate::{
    config::{CATALOGUE_FILE, Catalogue, Config, ModelFacts, Price, Sources, decode_text},
    server::format,
    system::files,
    upstream::{Connection, Pool, root_cause},
};

const MAX_MAP_BYTES: usize = 64 << 20;
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(120);

/// Search the catalogue of models, with their prices, sizes and retirement dates
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Words that the vendor or the id must contain
    text: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Renew the catalogue from LiteLLM's model map
    Update {
        /// The map's URL, or a file
        #[arg(default_value = Catalogue::PUBLIC_MAP)]
        source: String,
    },
}

impl Args {
    pub async fn run(self, sources: &Sources) -> Result<(), Exit> {
        let config = sources.load()?;
        if let Some(Action::Update { source }) = self.action {
            let unchanged =
                |why| Exit::failure(format!("{source}: {why}. The catalogue is unchanged."));
            return update(&source, &config).await.map_err(unchanged);
        }
        let text = self.text.join(" ").to_lowercase();
        let matches = |entry: &&ModelFacts| {
            let name = format!("{}/{}", entry.vendor, entry.id).to_lowercase();
            text.split_whitespace().all(|word| name.contains(word))
        };
        let entries: Vec<_> = config
            .catalogue
            .models
            .iter()
            .map(AsRef::as_ref)
            .filter(matches)
            .collect();
        if self.json {
            output::json(&entries);
            return Ok(());
        }
        if entries.is_empty() {
            note(format!("No model matches {text:?}."));
        } else {
            let headings = [
                "id", "vendor", ">window", ">cap", ">input", ">cached", ">output", "notes",
            ];
            output::table(headings, entries.into_iter().map(row));
        }
        note(format!(
            "Dollars for a million tokens, from LiteLLM's model map of {}. `standin models update` renews it.",
            config.catalogue.made
        ));
        Ok(())
    }
}

fn row(entry: &ModelFacts) -> [String; 8] {
    let size =
        |size: Option<NonZeroU64>| size.map_or("-".into(), |size| format::count(size.get() as i64));
    let rate = |pick: fn(Price) -> Option<f64>| {
        entry
            .price
            .and_then(pick)
            .map_or("-".into(), |rate| rate.to_string())
    };
    let retires = if entry.is_retired(today()) {
        "retired"
    } else {
        "retires"
    };
    let notes = [
        entry.retires.map(|date| format!("{retires} {date}")),
        entry
            .tiers
            .first()
            .map(|tier| format!("dearer above {}", format::count(tier.above_tokens as i64))),
    ];
    [
        entry.id.clone(),
        entry.vendor.clone(),
        size(entry.context_window),
        size(entry.max_output_tokens),
        rate(|price| Some(price.input.0)),
        rate(|price| Some(price.cached_input?.0)),
        rate(|price| Some(price.output.0)),
        notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
    ]
}

async fn update(source: &str, config: &Config) -> Result<(), String> {
    let bytes = match Url::parse(source) {
        Ok(url) if url.scheme().starts_with("http") => download(url, config).await?,
        _ => read(source).map_err(|error| error.to_string())?,
    };
    let catalogue = Catalogue::from_litellm(&decode_text(&bytes)?, today())?;
    let text = catalogue.to_json().map_err(|error| error.to_string())?;
    let path = config.data_dir.join(CATALOGUE_FILE);
    files::replace(&path, &text)
        .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    say(format!(
        "Wrote {} models to {}",
        catalogue.models.len(),
        path.display()
    ));
    Ok(())
}

fn read(path: &str) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_MAP_BYTES as u64)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

async fn download(url: Url, config: &Config) -> Result<Vec<u8>, String> {
    let client =
        Pool::default().client(&url, config.settings.timeouts.connect.0, Connection::New)?;
    let response = client
        .get(url)
        .timeout(DOWNLOAD_TIMEOUT)
        .send()
        .await
        .map_err(root_cause)?;
    if !response.status().is_success() {
        return Err(format!("the answer was {}", response.status()));
    }
    let body = Limited::new(reqwest::Body::from(response), MAX_MAP_BYTES)
        .collect()
        .await;
    Ok(body.map_err(|error| error.to_string())?.to_bytes().into())
}
