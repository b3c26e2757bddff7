//! The debuginfod client, against servers of our own on loopback.

use crate::{ANOTHER_BUILD, recorded};
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc;
use xunwind_tests::probe::{Identity, WHOLE, Workshop, build_id, own_functions, to_hex};
use xunwind_tests::{Outcome, Run};

const NO_NAMES: [[&str; 0]; 1] = [[]];
/// In the home folder. Our own cache may lie beside it, if the C library has a debug file here.
const CLIENT_CACHE: &str = ".cache/debuginfod_client";

struct Server {
    /// As `HOST:PORT`.
    address: String,
    requests: mpsc::Receiver<String>,
}

impl Server {
    /// Lets `answer` reply to the requests that name `id`.
    fn new(id: &str, answer: impl Fn(&mut TcpStream) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, id) = (listener.local_addr().unwrap().to_string(), id.to_owned());
        let (log, requests) = mpsc::channel();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                let request = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
                if request.contains(&id) {
                    _ = log.send(request);
                    answer(&mut client);
                } else {
                    reply(&mut client, 404, &[]);
                }
            }
        });
        Self { address, requests }
    }

    fn having(id: &str, file: Vec<u8>) -> Self {
        Self::new(id, move |client| reply(client, 200, &file))
    }

    /// The requests since the last call.
    fn asked(&self) -> String {
        self.requests.try_iter().collect()
    }
}

fn reply(client: &mut TcpStream, status: u32, body: &[u8]) {
    let head = format!("Content-Length: {}\r\nConnection: close", body.len());
    _ = write!(client, "HTTP/1.1 {status} X\r\n{head}\r\n\r\n").and(client.write_all(body));
}

/// A recording of a probe that is then stripped, with the probe's build id and its whole file.
fn stripped() -> (Workshop, String, Vec<u8>) {
    let shop = recorded(Identity::BuildId);
    let whole = shop.read("probe");
    shop.run("objcopy --strip-all probe");
    (shop, to_hex(&build_id(&whole)), whole)
}

fn script(shop: &Workshop, urls: &str) -> Run {
    shop.xunwind("script --debuginfod").env("DEBUGINFOD_URLS", urls).env("HOME", &shop.root)
}

#[track_caller]
fn assert_refused(outcome: &Outcome, cause: &str) {
    assert!(outcome.stderr.contains(cause), "{outcome:?}");
    assert_eq!(own_functions(outcome), NO_NAMES);
}

#[test]
fn a_server_is_asked_only_on_request_and_once() {
    let (shop, id, whole) = stripped();
    let server = Server::having(&id, whole);
    let url = format!("http://{}/", server.address);
    let unasked = shop.xunwind("script").env("DEBUGINFOD_URLS", &url).succeeds();
    assert_eq!((own_functions(&unasked), server.asked()), (vec![vec![]], String::new()));
    for is_cached in [false, true] {
        assert_eq!(own_functions(&script(&shop, &url).succeeds()), [WHOLE]);
        assert_eq!(server.asked().contains(&format!(" /buildid/{id}/debuginfo ")), !is_cached);
    }
    shop.build(ANOTHER_BUILD);
    assert_eq!(own_functions(&script(&shop, &url).succeeds()), [WHOLE]);
    assert!(server.asked().contains("/executable"));
    for folder in [CLIENT_CACHE.into(), format!("{CLIENT_CACHE}/{id}")] {
        assert_eq!(shop.path(&folder).metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }
}

#[test]
fn another_build_does_not_enter_the_cache() {
    let (shop, id, _) = stripped();
    shop.try_build("probe.c", "other", ANOTHER_BUILD).unwrap();
    let server = Server::having(&id, shop.read("other"));
    let run = script(&shop, &server.address).env("DEBUGINFOD_CACHE_PATH", "cache");
    assert_refused(&run.succeeds(), "is not that build");
    assert_eq!(fs::read_dir(shop.path("cache").join(&id)).unwrap().count(), 0);
}

#[test]
fn a_folder_serves_as_a_server_and_the_older_cache_is_kept_to() {
    let (shop, id, whole) = stripped();
    shop.write(format!("my files/buildid/{id}/debuginfo"), whole);
    fs::create_dir(shop.path(".debuginfod_client_cache")).unwrap();
    let url = format!("file://{}/my%20files", shop.root.display());
    assert_eq!(own_functions(&script(&shop, &url).succeeds()), [WHOLE]);
    assert!(shop.path(&format!(".debuginfod_client_cache/{id}/debuginfo")).is_file());
    assert!(!shop.path(CLIENT_CACHE).exists());
}

#[test]
fn a_miss_is_remembered_for_a_while_and_a_failure_is_not() {
    let (shop, id, _) = stripped();
    let asks = |server: &Server| {
        script(&shop, &server.address).env("DEBUGINFOD_CACHE_PATH", "cache").succeeds();
        !server.asked().is_empty()
    };
    let [failing, lacking] =
        [503, 404].map(|status| Server::new(&id, move |client| reply(client, status, &[])));
    assert_eq!([&failing, &failing, &lacking, &lacking].map(asks), [true, true, true, false]);
    assert_eq!(shop.read(&format!("cache/{id}/debuginfo")), b"");
    shop.write("cache/cache_miss_s", "0\n");
    assert!(asks(&lacking));
}

#[test]
fn the_headers_file_is_sent() {
    let (shop, id, whole) = stripped();
    let server = Server::having(&id, whole);
    shop.write("headers", "\u{feff}X-Team: a: b \r\n\r\nsecret\r\nX-Other:c");
    let outcome =
        script(&shop, &server.address).env("DEBUGINFOD_HEADERS_FILE", "headers").succeeds();
    let request = server.asked().to_lowercase();
    assert!(request.contains("\nx-team: a: b\n") && request.contains("\nx-other: c"), "{request}");
    assert!(outcome.stderr.contains("skipped") && !outcome.stderr.contains("secret"));
}

#[test]
fn the_limits_on_size_and_time_hold() {
    let (shop, id, whole) = stripped();
    let file = whole.clone();
    let without_length = Server::new(&id, move |client| {
        _ = write!(client, "HTTP/1.1 200 X\r\nConnection: close\r\n\r\n")
            .and(client.write_all(&file));
    });
    for server in [Server::having(&id, whole), without_length] {
        let outcome = script(&shop, &server.address).env("DEBUGINFOD_MAXSIZE", "1000").succeeds();
        assert_refused(&outcome, "larger than DEBUGINFOD_MAXSIZE");
        assert!(server.asked().to_lowercase().contains("x-debuginfod-maxsize: 1000"));
    }
    // It says nothing until the client hangs up.
    let silent = Server::new(&id, |client| _ = std::io::copy(client, &mut std::io::sink()));
    for limit in ["DEBUGINFOD_TIMEOUT", "DEBUGINFOD_MAXTIME"] {
        assert_refused(&script(&shop, &silent.address).env(limit, "1").succeeds(), "no answer");
    }
}

#[test]
fn a_server_whose_signatures_must_be_verified_is_not_asked() {
    let (shop, id, whole) = stripped();
    let server = Server::having(&id, whole);
    let outcome = script(&shop, &format!("ima:enforcing {}", server.address)).succeeds();
    assert_refused(&outcome, "ima:enforcing");
    assert_eq!((server.asked(), shop.path(CLIENT_CACHE).exists()), (String::new(), false));
}
