//! Headless Chromium, driven through WebDriver as a user would drive it.

use crate::has_programs;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

pub struct Browser {
    driver: Child,
    /// The URL under which the session's commands lie.
    session: String,
}

impl Browser {
    /// `None`, and the calling test is said to be skipped, if Chromium is not installed.
    pub fn start() -> Option<Self> {
        if !has_programs(&["chromedriver"]) {
            return None;
        }
        let mut command = Command::new("chromedriver");
        let mut driver = command.arg("--port=0").stdout(Stdio::piped()).spawn().expect("it starts");
        let mut lines = BufReader::new(driver.stdout.take().expect("a piped output")).lines();
        let port = lines.by_ref().map_while(Result::ok).find_map(|line| {
            Some(line.split_once("successfully on port ")?.1.trim_end_matches('.').to_owned())
        });
        // The driver would be killed by writing to a closed pipe.
        std::thread::spawn(move || lines.count());
        let session = format!("http://127.0.0.1:{}/session", port.expect("it names its port"));
        let mut browser = Self { driver, session };
        // Chromium's sandbox refuses to run as root, as CI does.
        let arguments =
            ["--headless", "--no-sandbox", "--disable-dev-shm-usage", "--window-size=1300,900"];
        let wanted = json!({
            "goog:chromeOptions": {"args": arguments},
            "goog:loggingPrefs": {"browser": "WARNING"},
        });
        let started = browser.send("", &json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", started["sessionId"].as_str().expect("a session"));
        Some(browser)
    }

    /// An open `alert` makes any command fail.
    #[track_caller]
    fn send(&self, command: &str, body: &Value) -> Value {
        let request = ureq::post(format!("{}{command}", self.session));
        let request = request.config().http_status_as_error(false).proxy(None).build();
        let mut response = request.send(body.to_string()).expect("the driver answers");
        let text = response.body_mut().read_to_string().expect("an answer in UTF-8");
        assert!(response.status().is_success(), "{command} {body}: {text}");
        serde_json::from_str::<Value>(&text).expect("an answer in JSON")["value"].take()
    }

    pub fn open(&self, file: &Path) {
        self.send("/url", &json!({"url": format!("file://{}", file.display())}));
    }

    /// The command that names the first element that an XPath finds.
    #[track_caller]
    fn element(&self, xpath: &str) -> String {
        let found = self.send("/element", &json!({"using": "xpath", "value": xpath}));
        let id = found.as_object().and_then(|found| found.values().next()?.as_str());
        format!("/element/{}", id.expect("an element's id"))
    }

    /// Fails if the element is hidden or covered.
    #[track_caller]
    pub fn click(&self, xpath: &str) {
        self.send(&format!("{}/click", self.element(xpath)), &json!({}));
    }

    #[track_caller]
    pub fn type_into(&self, xpath: &str, text: &str) {
        self.send(&format!("{}/value", self.element(xpath)), &json!({"text": text}));
    }

    /// The value of a JavaScript expression, once the page has handled the events before it.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        let script = format!("requestAnimationFrame(() => arguments[0]({expression}))");
        self.send("/execute/async", &json!({"script": script, "args": []}))
    }

    /// The warnings and errors in the console, which include each attempt to load something.
    pub fn complaints(&self) -> Value {
        self.send("/se/log", &json!({"type": "browser"}))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // This ends Chromium, which would outlive a killed driver.
        _ = ureq::delete(&self.session).config().proxy(None).build().call();
        _ = self.driver.kill();
        _ = self.driver.wait();
    }
}
