//! Headless Chromium, driven over the DevTools protocol. `CHROMIUM` names it when it is not `chromium` on PATH.

use std::process::Command;

use base64::Engine;
use futures_util::{SinkExt, StreamExt};
use testkit::{Process, TempDir, Value, eventually, json, tempdir, within};
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;

const FLAGS: &str = "--headless --disable-gpu --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --hide-scrollbars \
                     --remote-debugging-port=0";

pub struct Browser {
    socket: WebSocketStream<TcpStream>,
    session: Value,
    calls: u64,
    events: Vec<Value>,
    process: Process,
    _profile: TempDir,
}

impl Browser {
    pub async fn start(flags: &[String]) -> Self {
        let profile = tempdir().unwrap();
        let mut command = Command::new(std::env::var_os("CHROMIUM").unwrap_or_else(|| "chromium".into()));
        command.args(FLAGS.split_whitespace()).arg(format!("--user-data-dir={}", profile.path().display()));
        // It refuses to start as root with its sandbox.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let process = Process::spawn(command.args(flags).arg("about:blank"));
        let line = process.logged("DevTools listening on ").await;
        let url = line.rsplit(' ').next().unwrap();
        let stream = TcpStream::connect(url.split('/').nth(2).unwrap()).await.unwrap();
        let (socket, _) = tokio_tungstenite::client_async(url, stream).await.unwrap();
        let mut browser =
            Self { socket, session: Value::Null, calls: 0, events: Vec::new(), process, _profile: profile };
        let target =
            browser.call("Target.createTarget", json!({"url": "about:blank"})).await["targetId"].take();
        let mut attached =
            browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true})).await;
        browser.session = attached["sessionId"].take();
        for domain in ["Page", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({})).await;
        }
        browser.resize(1200, 800).await;
        browser.prefer("light").await;
        browser
    }

    pub async fn open(&mut self, url: &str) {
        self.loading("Page.navigate", json!({"url": url})).await;
    }

    /// Clicks the first link whose text starts like this.
    pub async fn follow(&mut self, text: &str) {
        let script =
            format!("[...document.links].find(link => link.textContent.startsWith({})).click()", json!(text));
        self.loading("Runtime.evaluate", json!({"expression": script})).await;
    }

    /// Replaces a field's text, and presses Enter.
    pub async fn submit(&mut self, name: &str, text: &str) {
        self.evaluate(&format!(
            "{{ const it = document.querySelector('[name={name}]:not([type=hidden])'); it.focus(); it.select() }}"
        ))
        .await;
        self.call("Input.insertText", json!({"text": text})).await;
        let enter = json!({"type": "keyDown", "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13});
        self.loading("Input.dispatchKeyEvent", enter).await;
    }

    pub async fn press(&mut self, key: &str) {
        let text = if key == "Enter" { "\r" } else { key };
        self.call("Input.dispatchKeyEvent", json!({"type": "keyDown", "key": key, "text": text})).await;
    }

    pub async fn texts(&mut self, selector: &str) -> Vec<String> {
        let script = format!("[...document.querySelectorAll({})].map(it => it.textContent)", json!(selector));
        serde_json::from_value(self.evaluate(&script).await).unwrap()
    }

    pub async fn evaluate(&mut self, script: &str) -> Value {
        self.call(
            "Runtime.evaluate",
            json!({"expression": script, "returnByValue": true, "awaitPromise": true}),
        )
        .await["result"]["value"]
            .take()
    }

    pub async fn resize(&mut self, width: u32, height: u32) {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size).await;
    }

    pub async fn prefer(&mut self, scheme: &str) {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.call("Emulation.setEmulatedMedia", features).await;
    }

    /// Saves a picture, if `SCREENSHOTS` names a folder.
    pub async fn photograph(&mut self, name: &str) {
        let Some(folder) = std::env::var_os("SCREENSHOTS") else { return };
        let picture = self.call("Page.captureScreenshot", json!({})).await;
        let picture = base64::engine::general_purpose::STANDARD.decode(picture["data"].as_str().unwrap());
        testkit::write_atomically(
            std::path::Path::new(&folder).join(format!("{name}.png")),
            picture.unwrap(),
        );
    }

    /// Gives what it complained of, such as a failed load or a breach of the page's policy.
    pub async fn close(mut self) -> Vec<Value> {
        let closing = json!({"id": 0, "method": "Browser.close"});
        self.socket.send(closing.to_string().into()).await.unwrap();
        eventually("Chromium to exit", async || self.process.status()).await;
        self.events.into_iter().filter(|event| event["method"] == "Log.entryAdded").collect()
    }

    async fn loading(&mut self, method: &str, parameters: Value) {
        let earlier = self.events.len();
        self.call(method, parameters).await;
        while !self.events[earlier..].iter().any(|event| event["method"] == "Page.loadEventFired") {
            let event = self.receive().await;
            self.events.push(event);
        }
    }

    async fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": parameters});
        if !self.session.is_null() {
            call["sessionId"] = self.session.clone();
        }
        self.socket.send(call.to_string().into()).await.unwrap();
        loop {
            let mut message = self.receive().await;
            if message["id"] == self.calls {
                assert!(
                    message["error"].is_null() && message["result"]["exceptionDetails"].is_null(),
                    "{call}: {message}"
                );
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    async fn receive(&mut self) -> Value {
        let message = within("a message from Chromium", self.socket.next()).await.unwrap().unwrap();
        serde_json::from_slice(&message.into_data()).unwrap()
    }
}
