//! Fetching files by build id from debuginfod servers, when the user asks for it.

mod cache;
mod config;

use anyhow::{Result, anyhow, bail};
use cache::Cache;
use config::{Config, Server};
use std::io::{ErrorKind, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};
use xunwind_debuginfo::elf::ElfFile;
use xunwind_debuginfo::mapped::open_regular;
use xunwind_engine::images::{FileKind, SymbolServers};
use xunwind_model::build_id::BuildId;
use xunwind_model::warnings::Warnings;

pub struct Servers {
    servers: Vec<TrackedServer>,
    /// Whether a server was left out, which may have what the others lack.
    is_partial: bool,
    config: Config,
    cache: Cache,
    agent: ureq::Agent,
    warnings: Arc<Warnings>,
}

struct TrackedServer {
    server: Server,
    /// Whether it has failed to answer, after which it is not asked again.
    is_down: AtomicBool,
}

impl Servers {
    /// `words` are those of a `DEBUGINFOD_URLS`.
    pub fn new(words: &[String], warnings: Arc<Warnings>) -> Option<Self> {
        if words.is_empty() {
            return None;
        }
        let Some(cache) = Cache::find() else {
            warnings.add("--debuginfod needs a cache: set DEBUGINFOD_CACHE_PATH");
            return None;
        };
        let (servers, config) =
            (config::servers(words, &warnings), Config::from_environment(&warnings));
        let url_count = words.iter().filter(|word| config::policy_in(word).is_none()).count();
        Some(Self {
            is_partial: servers.is_empty() || servers.len() < url_count,
            servers: servers
                .into_iter()
                .map(|server| TrackedServer { server, is_down: false.into() })
                .collect(),
            agent: agent(&config),
            config,
            cache,
            warnings,
        })
    }
}

impl SymbolServers for Servers {
    fn fetch(&self, id: &BuildId, kind: FileKind) -> Option<ElfFile> {
        let kind = kind.name();
        let entry = self.cache.entry(id, kind);
        let cached = entry.open();
        if cached.is_some() {
            return cached;
        }
        if entry.is_recent_miss() {
            log::debug!(
                "debuginfod: the cache says that no server had {kind} for {id} a short while ago"
            );
            return None;
        }
        // A miss is cached only if every server has said that it lacks the file.
        let mut is_miss = !self.is_partial;
        for TrackedServer { server, is_down } in &self.servers {
            if is_down.load(Ordering::Relaxed) {
                is_miss = false;
                continue;
            }
            let max_size = self.config.max_size.unwrap_or(u64::MAX);
            let contents = self.request(server, &format!("buildid/{id}/{kind}"), is_down);
            let saved = match contents {
                Ok(Some(contents)) => entry.save(contents, max_size),
                Ok(None) => {
                    log::debug!("debuginfod server {} has no {kind} for {id}", server.name());
                    continue;
                }
                Err(problem) => Err(problem),
            };
            let Err(problem) = saved else { return entry.open() };
            is_miss = false;
            self.warnings.add(format!("debuginfod server {}: {problem:#}", server.name()));
        }
        if is_miss && let Err(error) = entry.save_miss() {
            self.warnings.add(format!("debuginfod: {}", error.root_cause()));
        }
        None
    }
}

impl Servers {
    /// `None` if the server says that it lacks the file.
    fn request(
        &self,
        server: &Server,
        path: &str,
        is_down: &AtomicBool,
    ) -> Result<Option<Box<dyn Read>>> {
        let url = match server {
            Server::Http(url) => format!("{url}/{path}"),
            Server::Folder(folder) => {
                return match open_regular(&folder.join(path)) {
                    Err(error) if error.kind() == ErrorKind::NotFound && folder.is_dir() => {
                        Ok(None)
                    }
                    file => Ok(Some(Box::new(file?))),
                };
            }
        };
        let mut request = self.agent.get(url);
        for (name, value) in &self.config.headers {
            request = request.header(name, value);
        }
        if let Some(size) = self.config.max_size {
            request = request.header("X-DEBUGINFOD-MAXSIZE", size);
        }
        let is_too_large = |size| self.config.max_size.is_some_and(|limit| size > limit);
        match request.call().map(ureq::http::Response::into_body) {
            Ok(body) if !body.content_length().is_some_and(is_too_large) => {
                Ok(Some(Box::new(body.into_reader())))
            }
            Ok(_) | Err(ureq::Error::StatusCode(406)) => {
                bail!("{path} is larger than DEBUGINFOD_MAXSIZE")
            }
            Err(ureq::Error::StatusCode(404)) => Ok(None),
            Err(error @ ureq::Error::StatusCode(_)) => Err(error.into()),
            Err(error) => {
                is_down.store(true, Ordering::Relaxed);
                Err(match error {
                    ureq::Error::Timeout(_) => {
                        anyhow!("no answer within DEBUGINFOD_TIMEOUT or DEBUGINFOD_MAXTIME")
                    }
                    error => error.into(),
                })
            }
        }
    }
}

fn agent(config: &Config) -> ureq::Agent {
    // The provider that rustls prefers is a far larger build.
    #[allow(deprecated)]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider.into());
    let settings = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("xunwind/", env!("CARGO_PKG_VERSION")))
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .timeout_connect(config.timeout)
        .timeout_recv_response(config.timeout)
        .timeout_per_read(config.timeout)
        .timeout_global(config.max_time);
    settings.build().into()
}
