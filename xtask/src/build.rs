//! Builds the host without built-in plugins, the chosen plugins' libraries, and the C library.

use crate::c_library::CLibrary;
use crate::{output_of, workspace};
use anyhow::{Context, Result, ensure};
use clap::Args;
use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::{env, fs};
use toml::{Table, Value};

#[derive(Args)]
pub struct BuildOptions {
    /// The plugins, with commas between: `all`, `none` or names from registry.toml
    #[arg(long, env = "PLUGINS", value_name = "NAMES", default_value = "all")]
    plugins: String,
    /// The folder, under the prefix, that gets the C library, and xunwind/ with the plugins
    #[arg(long, env = "LIBDIR", value_name = "DIR", default_value = "lib")]
    libdir: PathBuf,
    /// The Cargo features of the host and the plugins, with commas between
    #[arg(
        long,
        value_name = "NAMES",
        default_value = "debuginfod,disassembly,flamegraph,recorder,viewer"
    )]
    features: String,
    /// Leave out libxunwind, its header and its pkg-config file
    #[arg(long)]
    no_c_library: bool,
    /// Build for another host
    #[arg(long, value_name = "TRIPLE")]
    pub target: Option<String>,
    /// The Cargo profile
    #[arg(long, value_name = "NAME", default_value = "release")]
    profile: String,
}

impl BuildOptions {
    pub fn has_feature(&self, name: &str) -> bool {
        words(&self.features).any(|feature| feature == name)
    }
}

/// An entry of the stock registry.
pub struct Plugin {
    pub name: String,
    pub library: String,
    pub entry: Value,
}

/// A finished build.
pub struct Build {
    pub plugins: Vec<Plugin>,
    pub c_library: Option<CLibrary>,
    /// Where libraries are installed, from the prefix.
    pub libdir: PathBuf,
    /// Where the plugins are installed, from the prefix.
    pub plugin_folder: PathBuf,
    /// Holds the executable and the libraries.
    pub products: PathBuf,
    /// An xunwind that runs on this machine, to write the man pages and completions.
    pub native_executable: PathBuf,
    /// Cargo's arguments for the packages and features that were built.
    pub selection: Vec<String>,
}

impl Build {
    pub fn new(options: &BuildOptions, prefix: &Path) -> Result<Self> {
        let plugins = choose_plugins(&options.plugins)?;
        let libdir = options.libdir.strip_prefix(prefix).unwrap_or(&options.libdir);
        ensure!(
            libdir.components().all(|component| matches!(component, Component::Normal(_))),
            "the library folder {} is not under the prefix",
            libdir.display()
        );
        let plugin_folder = libdir.join("xunwind");
        // This comes first, as it builds the plugins with other features under the same file names.
        let c_library = if options.no_c_library {
            None
        } else {
            Some(CLibrary::new(options, &plugins, &prefix.join(&plugin_folder))?)
        };
        let (selection, from_program) =
            (select(options, &plugins), Path::new("..").join(&plugin_folder));
        let products = cargo_build(options, options.target.as_deref(), &selection, &from_program)?;
        let native = match options.target {
            Some(_) => cargo_build(options, None, &select(options, &[]), &from_program)?,
            None => products.clone(),
        };
        let native_executable = native.join("xunwind");
        let libdir = libdir.to_owned();
        Ok(Self {
            plugins,
            c_library,
            libdir,
            plugin_folder,
            products,
            native_executable,
            selection,
        })
    }
}

pub fn cargo(subcommand: &str) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(workspace()).args([subcommand, "--locked"]);
    cargo
}

/// Cargo's target folder.
pub fn target_folder() -> PathBuf {
    let chosen = env::var_os("CARGO_TARGET_DIR").and_then(|path| std::path::absolute(path).ok());
    chosen.unwrap_or(workspace().join("target"))
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ']).filter(|word| !word.is_empty())
}

fn choose_plugins(names: &str) -> Result<Vec<Plugin>> {
    let stock: Table = fs::read_to_string(workspace().join("registry.toml"))?.parse()?;
    let plugin = |entry: &Value| {
        let text = |key| Some(entry.get(key)?.as_str()?.to_owned());
        Some(Plugin { name: text("name")?, library: text("library")?, entry: entry.clone() })
    };
    let entries = stock.get("plugin").and_then(Value::as_array);
    let plugins = entries.and_then(|entries| entries.iter().map(plugin).collect());
    let mut plugins: Vec<_> = plugins.context("registry.toml has an incomplete entry")?;

    let names = names.to_ascii_lowercase();
    let names: Vec<_> = words(&names).collect();
    let shipped: Vec<_> = plugins.iter().map(|plugin| plugin.name.as_str()).collect();
    for name in &names {
        ensure!(
            shipped.contains(name) || ["all", "none"].contains(name),
            "no plugin is called {name}: choose from {}",
            shipped.join(", ")
        );
    }
    plugins.retain(|plugin| names.contains(&"all") || names.contains(&plugin.name.as_str()));
    Ok(plugins)
}

fn select(options: &BuildOptions, plugins: &[Plugin]) -> Vec<String> {
    let host = ["--no-default-features", "--package=xunwind", "--features=xunwind/cli"];
    let plugins = plugins.iter().map(|plugin| format!("--package=xunwind-arch-{}", plugin.name));
    let features = words(&options.features).map(|feature| format!("--features={feature}"));
    host.map(String::from).into_iter().chain(plugins).chain(features).collect()
}

/// `plugin_folder` is absolute, or counts from the folder of the executable. Returns the folder of the products.
pub fn cargo_build(
    options: &BuildOptions,
    target: Option<&str>,
    selection: &[String],
    plugin_folder: &Path,
) -> Result<PathBuf> {
    // A folder of its own, so that the checkout's xunwind keeps its built-in plugins.
    let folder = target_folder().join("thin");
    let mut cargo = cargo("build");
    cargo.env("XUNWIND_LIBRARY_DIR", plugin_folder);
    // A debug build is not packaged, and a debugger needs its real paths.
    if options.profile != "dev" {
        hide_build_paths(&mut cargo);
    }
    cargo.args(selection).args(["--profile", &options.profile]).arg("--target-dir").arg(&folder);
    output_of(cargo.args(target.iter().flat_map(|triple| ["--target", triple])))?;
    let profile = if options.profile == "dev" { "debug" } else { &options.profile };
    Ok(folder.join(target.unwrap_or("")).join(profile))
}

/// A panic's message has the path of its source file, which must not show where a package was built.
fn hide_build_paths(cargo: &mut Command) {
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    // The last prefix that matches is used.
    let folders = [
        (cargo_home, "cargo"),
        (Some(workspace().into()), "xunwind"),
        (Some(target_folder()), "target"),
    ];
    let flags = folders.into_iter().filter_map(|(folder, name)| {
        Some(format!("--remap-path-prefix={}=/usr/src/{name}", folder?.display()))
    });
    // Cargo takes its flags from only one place, and a packager's come first.
    let encoded = env::var("CARGO_ENCODED_RUSTFLAGS").ok();
    let plain =
        || Some(Vec::from_iter(env::var("RUSTFLAGS").ok()?.split_whitespace()).join("\x1f"));
    if let Some(given) = encoded.or_else(plain).filter(|given| !given.is_empty()) {
        let all = Vec::from_iter([given].into_iter().chain(flags));
        cargo.env("CARGO_ENCODED_RUSTFLAGS", all.join("\x1f"));
    } else {
        let list = Value::Array(flags.map(Value::String).collect());
        cargo.env_remove("CARGO_ENCODED_RUSTFLAGS").env_remove("RUSTFLAGS");
        cargo.arg("--config").arg(format!("target.'cfg(all())'.rustflags={list}"));
    }
}
