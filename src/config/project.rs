//! Projects: sets of folders, each with the providers that may see what is in them.
//!
//! Agents name their working directory in the prompt, and files by their full paths, so a request is
//! matched by searching its body for each folder. A match can only narrow the choice of providers,
//! so the search errs towards matching.

use std::path::{Path, PathBuf};

use aho_corasick::AhoCorasick;
use indexmap::IndexMap;

use super::{Name, ProjectSettings, Settings, error::Flaw, route::require_route, spelling};

#[derive(Debug)]
pub struct Projects {
    pub by_name: IndexMap<Name, ProjectSettings>,
    /// Finds each spelling of each folder, in lower-case text that [`spelling::fold`] has been over.
    /// A finder that ignored case by itself could skip far less of the text.
    finder: AhoCorasick,
    /// The index in `by_name` of the project that each of the finder's patterns belongs to.
    owners: Vec<usize>,
}

impl Projects {
    pub(super) fn new(settings: &Settings) -> Result<Self, Flaw> {
        let home = etcetera::home_dir().ok();
        let (mut patterns, mut owners) = (Vec::new(), Vec::new());
        for (index, (name, project)) in settings.projects.iter().enumerate() {
            check(name, project, settings)?;
            for path in &project.paths {
                let spellings = spelling::of_folder(path, home.as_deref());
                patterns
                    .extend(spellings.map_err(|why| Flaw::at(&["projects", name, "paths"], why))?);
                owners.resize(patterns.len(), index);
            }
        }
        let finder = AhoCorasick::new(patterns.iter().map(|path| path.to_ascii_lowercase()));
        Ok(Self {
            by_name: settings.projects.clone(),
            finder: finder.map_err(|_| Flaw::at(&["projects"], "too many folders"))?,
            owners,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// The projects that have a path in any of `texts`. The time is linear in their size.
    pub fn mentioned_in<'t>(&self, texts: impl IntoIterator<Item = &'t [u8]>) -> Vec<Name> {
        let mut is_mentioned = vec![false; self.by_name.len()];
        for mut text in texts.into_iter().map(spelling::fold) {
            text.make_ascii_lowercase();
            for hit in self.finder.find_overlapping_iter(&text) {
                is_mentioned[self.owners[hit.pattern()]] |=
                    !spelling::goes_on_with_the_name(&text[hit.end()..]);
            }
        }
        let mentioned = self
            .by_name
            .keys()
            .zip(is_mentioned)
            .filter(|(_, is_mentioned)| *is_mentioned);
        mentioned.map(|(name, _)| name.clone()).collect()
    }

    /// The projects that this process works in. A shell's `PWD` keeps the links that were followed.
    pub fn of_the_working_directory(&self) -> Vec<Name> {
        let real = std::env::current_dir().unwrap_or_default();
        let leads_there = |path: &PathBuf| path.canonicalize().is_ok_and(|target| target == real);
        let as_entered = std::env::var_os("PWD")
            .map(PathBuf::from)
            .filter(leads_there);
        let paths = as_entered.iter().chain([&real]);
        self.mentioned_in(paths.map(|path| Path::as_os_str(path).as_encoded_bytes()))
    }
}

/// Whether `c` may be part of a project's name, which goes into headers and URLs as it is.
pub fn fits_a_project_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_".contains(c)
}

fn check(name: &str, project: &ProjectSettings, settings: &Settings) -> Result<(), Flaw> {
    if name.is_empty() || !name.chars().all(fits_a_project_name) {
        return Err(Flaw::at(
            &["projects", name],
            "name a project with letters, digits, - and _",
        ));
    }
    let is_unknown = |provider: &&Name| !settings.providers.contains_key(*provider);
    if let Some(unknown) = project.providers.iter().find(is_unknown) {
        let known = settings.providers.keys().map(AsRef::as_ref);
        return Err(Flaw::unknown(
            &["projects", name, "providers"],
            "provider",
            unknown,
            known,
        ));
    }
    match &project.route {
        Some(route) => require_route(settings, route, &["projects", name, "route"]),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use crate::{config::Config, testing};

    fn config(folder: &str) -> Result<Config, String> {
        let text = format!(
            "projects.acme = {{ paths = [{}], providers = ['holysheep'] }}",
            json!(folder)
        );
        Config::from_text(&text).map_err(|error| error.to_string())
    }

    fn matches(folder: &str, body: &str) -> bool {
        !config(folder)
            .unwrap()
            .projects
            .mentioned_in([body.as_bytes()])
            .is_empty()
    }

    #[test]
    fn a_folder_is_found_in_each_of_its_spellings() {
        let home = etcetera::home_dir().unwrap().display().to_string();
        for (folder, body) in [
            ("/srv/acme/", r#""cwd: /srv/acme""#),
            ("/srv/acme", r#""/srv/acme\nNext line""#),
            ("/srv/acme", "It is in /srv/acme."),
            ("/srv/Acme", r"/SRV/a\u0043ME/a"),
            ("/srv/x/../acme/.", r#"{\"path\":\"\\/srv\\/acme\\/a.py\"}"#),
            ("/srv/acme", r"\u002fsrv\u002Facme"),
            ("/srv/작업", r"/srv/\\uc791\\uc5c5/a"),
            ("/srv/🦀", r"/srv/\ud83e\udd80/a"),
            ("/srv/my acme", r"cd /srv/my\\ acme"),
            ("/srv/my acme", "file:///srv/my%20acme/a"),
            (r"C:\Users\dev\acme\", r"c:\\users\\dev\\acme\\a"),
            (r"C:\Users\dev\acme", "file:///c%3A/Users/dev/acme"),
            (r"C:\Users\dev\acme", "/mnt/c/Users/dev/acme"),
            ("C:/Users/dev/acme", r"C:\\\\Users\\\\dev\\\\acme"),
            ("~/acme", &format!("{home}/acme/a")),
            (&format!("{home}/acme"), "cat ~/acme/a"),
            ("~/acme", "cat $HOME/acme/a"),
        ] {
            assert!(matches(folder, body), "{folder} in {body}");
        }
    }

    #[test]
    fn a_folder_with_a_longer_name_is_another() {
        for body in [
            "/srv/acmeshop",
            "/srv/acme-old/a",
            "/srv/acme_2",
            "/srv/acme.bak",
            "/srv/wor",
        ] {
            assert!(!matches("/srv/acme", body), "{body}");
        }
    }

    #[cfg(unix)]
    #[test]
    fn a_link_stands_for_its_target() {
        let folder = tempfile::tempdir().unwrap();
        let [real, link] = ["real", "link"].map(|name| folder.path().join(name));
        std::fs::create_dir(&real).unwrap();
        std::os::unix::fs::symlink(&real, &link).unwrap();
        assert!(matches(link.to_str().unwrap(), real.to_str().unwrap()));
    }

    #[test]
    fn a_path_that_cannot_be_matched_is_refused() {
        for (folder, words) in [
            ("acme", "full path"),
            ("", "full path"),
            ("/", "root"),
            (r"C:\", "root"),
        ] {
            assert!(config(folder).unwrap_err().contains(words), "{folder}");
        }
    }

    proptest! {
        #![proptest_config(testing::seeded(200))]

        #[test]
        fn a_path_is_found_however_deeply_it_is_quoted(
            name in "[a-zé작🦀][a-z é작🦀'-]{0,6}[a-z]", before in ".{0,12} ", after in ".{0,12}", depth in 1..4,
        ) {
            let folder = format!("/srv/{name}");
            let quoted = (0..depth).fold(format!("{before}{folder}/{after}"), |text, _| json!(text).to_string());
            prop_assert!(matches(&folder, &quoted), "{}", quoted);
        }
    }
}
