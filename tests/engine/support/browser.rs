//! Headless Chromium, driven through its DevTools pipe. It leaves the page as it is, and reaches only files and loopback.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Stdio},
};

use nix::{
    sys::signal::{Signal::SIGKILL, killpg},
    unistd::Pid,
};
use serde_json::{Value, json};

use super::Sandbox;

/// A window's width and height.
pub type Window = (u32, u32);
pub const DESKTOP: Window = (1280, 720);
pub const PHONE: Window = (390, 844);

/// Chromium reads its commands from descriptor 3, and answers on 4.
const START: &str = r#"exec chromium --headless --no-sandbox --disable-gpu --remote-debugging-pipe \
    --user-data-dir="$(mktemp -d)" --disable-background-networking --disable-component-update --no-proxy-server \
    --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost' 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;

/// Gives the words that are whole in the window, and are not folded away, cut off or covered.
const VISIBLE_TEXT: &str = r"(() => {
  const words = [];
  const range = document.createRange();
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let text; (text = texts.nextNode()); ) {
    if (!text.parentElement.checkVisibility()) continue;
    for (const word of text.data.matchAll(/\S+/g)) {
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      if (range.getBoundingClientRect().top > innerHeight) break;
      const shows = (x, y) => document.elementFromPoint(x, y) === text.parentElement;
      const isSeen = (box) => box.bottom <= innerHeight && [box.left + 2, box.right - 2].every((x) => shows(x, box.top + box.height / 2));
      if ([...range.getClientRects()].filter((box) => box.width > 0).every(isSeen)) words.push(word[0]);
    }
  }
  return words.join(' ');
})()";

pub struct Browser {
    process: Child,
    answers: BufReader<ChildStdout>,
    /// Names the tab in each command.
    session: Option<Value>,
    last_id: u64,
}

impl Browser {
    /// Returns when the page has loaded.
    pub fn open(sandbox: &Sandbox, url: &str, (width, height): Window) -> Self {
        let mut command = sandbox.program("sh".as_ref(), "-c");
        let mut process = command.arg(START).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, answers, session: None, last_id: 0 };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let mut attached = browser.call("Target.attachToTarget", json!({"targetId": tab, "flatten": true}));
        browser.session = Some(attached["sessionId"].take());
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        browser.call("Emulation.setDeviceMetricsOverride", screen);
        browser.go_to(url);
        browser
    }

    pub fn go_to(&mut self, url: &str) {
        let went = self.call("Page.navigate", json!({"url": url}));
        assert!(went["errorText"].is_null(), "{url}: {went}");
        self.evaluate(
            "document.readyState === 'complete' || new Promise((done) => addEventListener('load', () => done(true)))",
        );
    }

    /// The words that one can read without scrolling, with one space between them.
    pub fn first_screen(&mut self) -> String {
        self.evaluate(VISIBLE_TEXT).as_str().unwrap().to_owned()
    }

    /// The whole URLs of the links that a CSS selector picks.
    pub fn links(&mut self, selector: &str) -> Vec<String> {
        let script = format!("[...document.querySelectorAll({})].map((link) => link.href)", json!(selector));
        serde_json::from_value(self.evaluate(&script)).unwrap()
    }

    pub fn scrolls_sideways(&mut self) -> bool {
        self.evaluate("document.documentElement.scrollWidth > innerWidth") == true
    }

    /// The value of a JavaScript expression in the page.
    pub fn evaluate(&mut self, script: &str) -> Value {
        let request = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", request);
        assert!(answer["exceptionDetails"].is_null(), "{answer}");
        answer["result"]["value"].take()
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut message = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = &self.session {
            message["sessionId"] = session.clone();
        }
        self.process.stdin.as_ref().unwrap().write_all(format!("{message}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.answers.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium has ended before it answered {method}");
            let mut answer: Value = serde_json::from_slice(&bytes).unwrap();
            if answer["id"] == self.last_id {
                assert!(answer["error"].is_null(), "{method}: {answer}");
                return answer["result"].take();
            }
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        killpg(Pid::from_raw(self.process.id().cast_signed()), SIGKILL).ok();
        self.process.wait().ok();
    }
}
