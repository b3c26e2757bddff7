//! Fetching files by build id from debuginfod servers, when the user asks for it.

use super::elf::ElfFile;
use crate::build_id::BuildId;
use crate::warnings::Warnings;
use anyhow::{Context, Result, ensure};
use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use ureq::tls::{RootCerts, TlsConfig};

const CONNECT_TIME_LIMIT: Duration = Duration::from_secs(10);
/// A server may first have to take the file out of a package.
const RESPONSE_TIME_LIMIT: Duration = Duration::from_secs(90);
const DOWNLOAD_TIME_LIMIT: Duration = Duration::from_secs(30 * 60);
const MAX_DOWNLOAD_SIZE: u64 = 8 << 30;

pub struct Servers {
    /// Each URL, and whether it has failed to answer.
    urls: Vec<(String, AtomicBool)>,
    agent: ureq::Agent,
    warnings: Arc<Warnings>,
}

impl Servers {
    pub fn new(urls: &[String], warnings: Arc<Warnings>) -> Option<Self> {
        urls.first()?;
        // The provider that rustls prefers is a far larger build.
        #[allow(deprecated)]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(provider.into());
        let settings = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("xunwind/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(Some(CONNECT_TIME_LIMIT))
            .timeout_recv_response(Some(RESPONSE_TIME_LIMIT))
            .timeout_recv_body(Some(DOWNLOAD_TIME_LIMIT));
        let urls = urls.iter().map(|url| (url.trim_end_matches('/').into(), false.into()));
        Some(Self { urls: urls.collect(), agent: settings.build().into(), warnings })
    }

    /// `kind` is `executable` or `debuginfo`.
    pub fn fetch(&self, id: &BuildId, kind: &str) -> Option<ElfFile> {
        let Some(cache) = cache_folder() else {
            self.warnings.add("--debuginfod needs a cache: set DEBUGINFOD_CACHE_PATH");
            return None;
        };
        let path = cache.join(id.to_string()).join(kind);
        let cached = || ElfFile::open(&path).ok().filter(|file| file.is_build(id));
        cached().or_else(|| {
            let mut servers =
                self.urls.iter().filter(|(_, is_down)| !is_down.load(Ordering::Relaxed));
            servers.find_map(|(server, is_down)| {
                let url = format!("{server}/buildid/{id}/{kind}");
                let problem = match self.agent.get(&url).call() {
                    Ok(response) => match save(response.into_body(), &path, id) {
                        Ok(()) => return cached(),
                        Err(error) => format!("{error:#}"),
                    },
                    Err(ureq::Error::StatusCode(404)) => return None,
                    Err(error) => {
                        is_down
                            .store(!matches!(error, ureq::Error::StatusCode(_)), Ordering::Relaxed);
                        error.to_string()
                    }
                };
                self.warnings
                    .add(format!("debuginfod server {}: {problem}", without_login(server)));
                None
            })
        })
    }
}

/// The one that elfutils, gdb and perf use, in the same layout.
fn cache_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let caches = variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    variable("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches?.join("debuginfod_client")))
}

/// Only a whole file of the right build enters the cache.
fn save(body: ureq::Body, path: &Path, id: &BuildId) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    let created =
        std::fs::create_dir_all(folder).and_then(|()| tempfile::NamedTempFile::new_in(folder));
    let mut file = created.with_context(|| format!("cannot write in {}", folder.display()))?;
    std::io::copy(&mut body.into_with_config().limit(MAX_DOWNLOAD_SIZE).reader(), &mut file)?;
    let is_right = ElfFile::open(file.path()).is_ok_and(|file| file.is_build(id));
    ensure!(is_right, "what it sent for {id} is not that build");
    file.persist(path)?;
    Ok(())
}

fn without_login(url: &str) -> &str {
    url.rsplit_once('@').map_or(url, |(_, host)| host)
}
