# The public names. Type checkers read this file, and so does __init__.py.
from labloop.api import pause as pause
from labloop.api import resume as resume
from labloop.api import run as run
from labloop.api import stop as stop
from labloop.campaign.campaign import Campaign as Campaign
from labloop.campaign.rehearsal import rehearse as rehearse
from labloop.console.entry import watch as watch
from labloop.core.errors import InputError as InputError
from labloop.core.errors import InstrumentError as InstrumentError
from labloop.core.errors import LabloopError as LabloopError
from labloop.reports.export import export as export
from labloop.reports.page import report as report
from labloop.runtime.by_hand.manual import retract as retract
from labloop.runtime.by_hand.manual import suggest as suggest
from labloop.runtime.by_hand.manual import tell as tell
from labloop.runtime.journal.reader import Journal as Journal
from labloop.runtime.messages.events import Follower as Follower
from labloop.runtime.review.reanalysis import reanalyse as reanalyse
from labloop.runtime.review.second_opinions import profile as profile
from labloop.runtime.review.second_opinions import verify as verify
from labloop.runtime.rig_commands import check as check
from labloop.runtime.rig_commands import simulate as simulate
from labloop.runtime.runs import open_run as open_run
from labloop.runtime.status import status as status
from labloop.runtime.utility import utility as utility
from labloop.study.examples import init as init
from labloop.study.load import load_study as load_study
from labloop.study.python.building import build_study as build_study
from labloop.tcspc.fit.command import fit as fit

__version__: str
