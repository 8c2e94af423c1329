"""One simulated run, for benchmarks that need more of it than a rehearsal returns."""

from threadpoolctl import threadpool_limits

import labloop
from labloop.campaign.trial import Assessing


def run_to_end(study, seed, truth=None, plan=None):
    """Return the finished campaign, and the proposal that stopped it."""
    campaign, instrument = labloop.Campaign(study, seed, plan), study.rig.twin(seed, truth)
    with threadpool_limits(1):
        while (proposal := campaign.ask()).setting:
            campaign.tell(instrument.acquire(proposal.setting, Assessing(campaign.state())))
    return campaign, proposal
