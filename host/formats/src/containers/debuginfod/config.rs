//! What elfutils' environment variables say, as debuginfod-client-config(7) describes them.

use std::borrow::Cow;
use std::env;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;
use ureq::http::{HeaderMap, HeaderName, HeaderValue};
use xunwind_debuginfo::mapped::open_regular;
use xunwind_model::text::{lines, path_from, printable_path};
use xunwind_model::warnings::Warnings;

/// A server may first have to take the file out of a package.
const USUAL_TIMEOUT: Duration = Duration::from_secs(90);
const USUAL_MAX_TIME: Duration = Duration::from_secs(30 * 60);
const USUAL_MAX_SIZE: u64 = 8 << 30;
const MAX_HEADERS_SIZE: u64 = 64 << 10;

pub struct Config {
    /// How long a server may stay silent.
    pub timeout: Option<Duration>,
    /// How long a download may take.
    pub max_time: Option<Duration>,
    pub max_size: Option<u64>,
    pub headers: HeaderMap,
}

/// Where files are asked for.
#[derive(Debug, PartialEq)]
pub enum Server {
    Http(String),
    /// A folder in the layout of a server's URLs.
    Folder(PathBuf),
}

impl Server {
    /// For messages, which must show no password.
    pub fn name(&self) -> Cow<'_, str> {
        match self {
            Self::Http(url) => without_login(url).into(),
            Self::Folder(path) => printable_path(path),
        }
    }
}

impl Config {
    pub fn from_environment(warnings: &Warnings) -> Self {
        // 0 or less lifts a limit.
        let limit = |name, usual: u64| {
            let Some(text) = variable(name) else { return Some(usual) };
            let Ok(number) = text.to_string_lossy().trim().parse::<i64>() else {
                warnings.add(format!("{name} was ignored: it is not a whole number"));
                return Some(usual);
            };
            u64::try_from(number).ok().filter(|&number| number > 0)
        };
        let time = |name, usual: Duration| {
            limit(name, usual.as_secs())
                .map(|count| Duration::from_secs(count.min(u32::MAX.into())))
        };
        Self {
            timeout: time("DEBUGINFOD_TIMEOUT", USUAL_TIMEOUT),
            max_time: time("DEBUGINFOD_MAXTIME", USUAL_MAX_TIME),
            max_size: limit("DEBUGINFOD_MAXSIZE", USUAL_MAX_SIZE),
            headers: headers(warnings),
        }
    }
}

/// An empty variable counts as not set.
pub fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn headers(warnings: &Warnings) -> HeaderMap {
    let (mut headers, mut text) = (HeaderMap::new(), Vec::new());
    let Some(path) = variable("DEBUGINFOD_HEADERS_FILE") else { return headers };
    let name = format!("DEBUGINFOD_HEADERS_FILE {}", printable_path(&path));
    let file = open_regular(&path);
    if let Err(error) = file.and_then(|file| file.take(MAX_HEADERS_SIZE).read_to_end(&mut text)) {
        warnings.add(format!("{name}: {error}"));
    }
    for line in lines(&text).filter(|line| !line.trim_ascii().is_empty()) {
        let header = || {
            let (key, value) = bstr::ByteSlice::split_once_str(line, ":")?;
            let key = HeaderName::from_bytes(key.trim_ascii()).ok()?;
            Some((key, HeaderValue::from_bytes(value.trim_ascii()).ok()?))
        };
        match header() {
            Some((key, value)) => _ = headers.append(key, value),
            // The line may hold a secret, so it is not shown.
            None => warnings.add(format!("{name}: a line that is not `Name: value` was skipped")),
        }
    }
    headers
}

pub fn policy_in(word: &str) -> Option<&str> {
    strip_prefix(word, "ima:")
}

/// Reads the words of a `DEBUGINFOD_URLS`. An `ima:` word sets the policy for the URLs after it.
pub fn servers(words: &[String], warnings: &Warnings) -> Vec<Server> {
    let (mut servers, mut policy) = (Vec::new(), "ignore");
    for word in words {
        if let Some(name) = policy_in(word) {
            policy = name;
        } else if !policy.eq_ignore_ascii_case("ignore") {
            warnings.add(format!(
                "debuginfod server {} was not asked: ima:{policy} needs signatures to be verified, \
                 which xunwind cannot do; what `debuginfod-find` has put in the cache is used",
                without_login(word)
            ));
        } else if let Some(path) = strip_prefix(word, "file://") {
            let path = strip_prefix(path, "localhost").unwrap_or(path);
            let path = Vec::from_iter(percent_encoding::percent_decode_str(path));
            servers.push(Server::Folder(path_from(&path)));
        } else {
            let scheme = if word.contains("://") { "" } else { "http://" };
            servers.push(Server::Http(format!("{scheme}{}", word.trim_end_matches('/'))));
        }
    }
    servers
}

fn strip_prefix<'a>(word: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = word.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

fn without_login(url: &str) -> &str {
    url.rsplit_once('@').map_or(url, |(_, host)| host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_holds_until_the_next() {
        let list = "a:8002 ima:enforcing https://b ima:ignore https://c/ FILE:///d%20e";
        let (words, warnings) =
            (Vec::from_iter(list.split(' ').map(Into::into)), Warnings::default());
        let [a, c] = ["http://a:8002", "https://c"].map(|url| Server::Http(url.into()));
        assert_eq!(servers(&words, &warnings), [a, c, Server::Folder("/d e".into())]);
        assert!(warnings.take().concat().contains("https://b was not asked"));
    }
}
