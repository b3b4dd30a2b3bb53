//! Drives Chromium by its DevTools protocol, over a pipe.

use std::{os::unix::fs::MetadataExt, process::Stdio};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdout, Command},
};

use super::{Value, eventually, json};

pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Value,
    last_id: u64,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub async fn open(url: &str) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let is_root = profile.path().metadata().unwrap().uid() == 0;
        let mut child = Command::new("sh")
            .args([
                "-c",
                r#"exec chromium "$@" 3<&0 4>&1 >/dev/null 2>&1"#,
                "sh",
            ])
            .args([
                "--headless",
                "--remote-debugging-pipe",
                "--disable-gpu",
                "--disable-quic",
                "--no-first-run",
            ])
            .args([
                "--disable-background-networking",
                "--disable-component-update",
                "--disable-sync",
                "--no-proxy-server",
            ])
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .args(is_root.then_some("--no-sandbox"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self {
            child,
            replies,
            session: Value::Null,
            last_id: 0,
            _profile: profile,
        };
        let target = browser
            .call("Target.createTarget", json!({ "url": "about:blank" }))
            .await["targetId"]
            .take();
        let attached = browser
            .call(
                "Target.attachToTarget",
                json!({ "targetId": target, "flatten": true }),
            )
            .await;
        browser.session = attached["sessionId"].clone();
        browser
            .call(
                "Emulation.setFocusEmulationEnabled",
                json!({ "enabled": true }),
            )
            .await;
        browser.go(url).await;
        browser
    }

    pub async fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        let mut message = json!({ "id": self.last_id, "method": method, "params": parameters });
        if !self.session.is_null() {
            message["sessionId"] = self.session.clone();
        }
        self.child
            .stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{message}\0").as_bytes())
            .await
            .unwrap();
        loop {
            let mut reply = Vec::new();
            self.replies.read_until(0, &mut reply).await.unwrap();
            reply.pop();
            let mut reply: Value = serde_json::from_slice(&reply).unwrap();
            if reply["id"] == self.last_id {
                return reply["result"].take();
            }
        }
    }

    pub async fn go(&mut self, url: &str) {
        self.call("Page.navigate", json!({ "url": url })).await;
        self.until("document.readyState == 'complete' && document.querySelector('main')")
            .await;
    }

    /// The value of an expression, once any promise in it has settled. `null` if it throws.
    pub async fn eval(&mut self, expression: &str) -> Value {
        let parameters =
            json!({ "expression": expression, "awaitPromise": true, "returnByValue": true });
        self.call("Runtime.evaluate", parameters).await["result"]["value"].take()
    }

    pub async fn until(&mut self, condition: &str) {
        let condition = format!("Boolean({condition})");
        eventually(async || (self.eval(&condition).await == true).then_some(())).await;
    }

    /// As a reader sees it.
    pub async fn text(&mut self, selector: &str) -> String {
        let text = self
            .eval(&format!(
                "document.querySelector({}).innerText",
                json!(selector)
            ))
            .await;
        text.as_str()
            .unwrap_or_else(|| panic!("there is no {selector}"))
            .to_owned()
    }

    /// Tab or Enter.
    pub async fn press(&mut self, key: &str) {
        let (code, text) = if key == "Tab" { (9, "") } else { (13, "\r") };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({ "type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text });
            self.call("Input.dispatchKeyEvent", event).await;
        }
    }

    pub async fn tab_to(&mut self, selector: &str) {
        for _ in 0..60 {
            self.press("Tab").await;
            if self
                .eval(&format!(
                    "document.activeElement.matches({})",
                    json!(selector)
                ))
                .await
                == true
            {
                return;
            }
        }
        panic!("the keyboard does not reach {selector}");
    }

    pub async fn emulate(&mut self, width: u32, theme: &str) {
        let screen =
            json!({ "width": width, "height": 700, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", screen)
            .await;
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": theme }] });
        self.call("Emulation.setEmulatedMedia", features).await;
    }
}
