use std::os::unix::fs::MetadataExt;

use crate::support::*;

const HOSTILE: &str = "<img src=x onerror=\"document.title='owned'\">";

/// The page as Chromium has it after it has run for a few virtual seconds.
async fn rendered(url: &str) -> String {
    let profile = tempfile::tempdir().unwrap();
    let mut chromium = tokio::process::Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    chromium.args([
        "--disable-component-update",
        "--disable-sync",
        "--no-proxy-server",
        "--virtual-time-budget=4000",
        "--dump-dom",
    ]);
    chromium.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    chromium.args((profile.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
    let output = chromium
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .arg(url)
        .output()
        .await
        .unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn the_page_helps_when_empty_and_escapes_what_it_shows() {
    let (_provider, standin) = two_models("").await;
    assert!(standin.get("/").await.body.contains("No requests yet"));
    send(
        standin
            .post(
                Wire::OpenAi,
                &Wire::OpenAi.request(HOSTILE, PROMPT, false, false),
            )
            .header("x-client-source", HOSTILE),
    )
    .await;
    standin.totals(1).await;
    for range in ["24h", "7d", "30d"] {
        let page = standin.get(&format!("/dashboard?range={range}")).await;
        assert!(
            page.body.contains("&lt;img src=x")
                && !page.body.contains("<img")
                && page.body.contains("other: 1")
        );
        assert!(
            page.header("content-security-policy")
                .starts_with("default-src 'none'")
        );
    }
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn a_browser_logs_in_and_the_page_refreshes_itself() {
    let (provider, standin) = two_models("").await;
    provider.script("a", [Act::BreakAt(0.5, Break::Reset), Act::down()]);
    send(
        standin
            .post(
                Wire::OpenAi,
                &Wire::OpenAi.request("default", PROMPT, true, false),
            )
            .header("x-client-source", HOSTILE),
    )
    .await;
    standin.totals(1).await;
    standin.home.add_variable("STANDIN_API_KEY", "the-key");
    standin.logged("reloaded", 1).await;

    assert!(!rendered(&standin.url).await.contains("Recent requests"));
    let page = rendered(&format!(
        "{}/dashboard",
        standin.url.replace("://", "://me:the-key@")
    ))
    .await;
    for expected in [
        "<title>standin</title>",
        "<main data-refreshed",
        "connection lost",
        "continued by echo",
        "&lt;img",
    ] {
        assert!(page.contains(expected), "no {expected} in {page}");
    }
}
