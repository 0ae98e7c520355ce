//! How a command line gives a node's settings.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use ottla_config::NodeConfig;

use crate::host;

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// A Kafka server.properties; without one, the defaults serve 127.0.0.1:9092
    #[arg(value_name = "server.properties")]
    file: Option<PathBuf>,

    /// Set one setting, over the file's value; may be repeated
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

impl Settings {
    /// Logs any warnings.
    pub(crate) fn load(&self) -> anyhow::Result<NodeConfig> {
        let file = self.file.as_ref().map(|path| {
            let contents =
                fs::read(path).with_context(|| format!("cannot read the settings in {path:?}"))?;
            anyhow::Ok((path.to_string_lossy(), contents))
        });
        let file = file.transpose()?;
        let file = file.as_ref().map(|(name, contents)| (&**name, &**contents));
        let (mut config, warnings) = NodeConfig::load(file, &self.overrides, &host::describe())?;
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        // Tools are told of directories, and name them, by their whole paths.
        for path in config.log_dirs.iter_mut().chain(&mut config.metadata_log_dir) {
            *path = std::path::absolute(&path).with_context(|| format!("cannot find {path:?}"))?;
        }
        Ok(config)
    }
}
