//! `ottla quorum`.

use ottla_broker::Shard;

use crate::driver::{self, Resources};
use crate::settings::Settings;
use crate::{host, logging, start};

#[derive(clap::Subcommand)]
pub(crate) enum Quorum {
    /// Make this stopped node the only voter, when most voters are gone for good
    ///
    /// Without --yes it changes nothing, and says how much of the metadata this node holds and what
    /// the step risks. Run it so on every survivor first, to find the best.
    Recover {
        #[command(flatten)]
        settings: Settings,

        /// Rebuild the quorum from this node
        #[arg(long)]
        yes: bool,
    },
}

impl Quorum {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let Quorum::Recover { settings, yes } = self;
        start::abort_on_panic();
        logging::start()?;
        let (config, max_descriptors) = (settings.load()?, host::raise_descriptor_limit());
        let (listeners, peers) = Default::default();
        let resources = Resources { listeners, peers, data_shards: 0, max_descriptors };
        driver::run(resources, move |_, seed, now| {
            Shard::rebuilding_quorum(config.clone(), yes, seed, now)
        })
    }
}
