//! Holds a Codex config to the receipt's claim that it disables the indexing tool.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use crate::receipt::{INDEX_TOOL, Receipt};
use crate::report::{Code, Finding, PROVIDER};
use crate::words::quoted;
use crate::{Digest, files};

const MAX_BYTES: u64 = 16 << 20;

#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    mcp_servers: BTreeMap<String, Server>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Server {
    command: String,
    args: Vec<String>,
    enabled: Option<bool>,
    enabled_tools: Option<Vec<String>>,
    disabled_tools: Vec<String>,
}

impl Server {
    /// An argument names the provider when a launcher such as `npx` starts it.
    fn is_provider(&self, name: &str, binary: &Path) -> bool {
        let names_it = |text: &str| text.to_ascii_lowercase().replace('_', "-").contains(PROVIDER);
        let launches_it = |word: &String| {
            let word = Path::new(word);
            word == binary || word.file_name().is_some_and(|name| names_it(&name.to_string_lossy()))
        };
        names_it(name) || launches_it(&self.command) || self.args.iter().any(launches_it)
    }

    fn can_index(&self) -> bool {
        let lists_it = |tools: &Vec<String>| tools.iter().any(|tool| tool == INDEX_TOOL);
        self.enabled != Some(false)
            && self.enabled_tools.as_ref().is_none_or(lists_it)
            && !lists_it(&self.disabled_tools)
    }
}

/// Checks the config's content. Call it once the file is known to be the recorded one.
pub(crate) fn check(receipt: &Receipt) -> Option<Finding> {
    let (path, problem) = (receipt.codex.path.display(), disables_indexing(receipt).err()?);
    Some(Finding::new(Code::IndexingNotDisabled, format_args!("{path}: {problem}")))
}

fn disables_indexing(receipt: &Receipt) -> Result<(), String> {
    let bytes = files::read_exactly(&receipt.codex.path, MAX_BYTES).map_err(|e| e.to_string())?;
    if Digest::of(&bytes) != receipt.codex.sha256 {
        return Err("changed while it was read".to_owned());
    }
    // The full error quotes the file, which may hold secrets.
    let config: Config = toml::from_slice(&bytes).or(Err("is not a valid Codex config"))?;
    let mut servers = config.mcp_servers;
    servers.retain(|name, server| server.is_provider(name, &receipt.binary.path));
    if servers.is_empty() {
        return Err(format!("has no mcp_servers entry for {PROVIDER} that disables {INDEX_TOOL}"));
    }
    match servers.iter().find(|(_, server)| server.can_index()) {
        Some((name, _)) => {
            Err(format!("add {INDEX_TOOL} to the disabled_tools of server {}", quoted(name)))
        }
        None => Ok(()),
    }
}
