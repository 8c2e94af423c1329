"""A photon study's tables, rig and analysis, joined."""

import re
from dataclasses import dataclass, replace

from labloop.core.errors import InputError
from labloop.core.measurement import SAMPLE
from labloop.core.space import Choices, Space
from labloop.instruments.protocol import Rig, Truth
from labloop.study.experiment import Draft, Experiment
from labloop.tcspc.analysis import photon_analysis
from labloop.tcspc.facts import PhotonCounter
from labloop.tcspc.laws.distances import with_old_centre
from labloop.tcspc.rig.context import PhotonContext, TypedTruth
from labloop.tcspc.rig.counter import CounterSection
from labloop.tcspc.rig.fixed import narrowed
from labloop.tcspc.rig.guards import Guards
from labloop.tcspc.sections import PhotonStudy, describe_sample
from labloop.tcspc.turnkey.exports import Exports
from labloop.tcspc.turnkey.rig import TurnkeyRig, build_turnkey

# Controls and the error floor already test a photon study's model, and its checks cost exposure.
_CHECKS = 2


@dataclass(frozen=True, kw_only=True)
class PhotonExperiment(Experiment):
    sample: PhotonStudy
    counter: PhotonCounter

    def truth_objection(self, truth: Truth) -> str | None:
        """Ask the simulator, whose parameters are its own. A rig of real devices plays no truth."""
        try:
            if not (self.rig.resources or isinstance(self.rig, TurnkeyRig)):
                self.rig.twin(0, TypedTruth(truth.hypothesis, truth.parameters))
        except InputError as error:
            return str(error).removeprefix(f"{self.sample.source}: ")
        return None


def build(draft: Draft) -> PhotonExperiment:
    source, instrument = draft.source, draft.document.get("instrument")
    variables = narrowed(draft.variables, instrument, source)
    document = {**draft.document, "hypotheses": draft.hypotheses}
    sample = describe_sample(document, source, draft.locate)
    roles, objections = sample.samples, []
    if re.search(r"\br0_nm\b", str(document.get("target"))):
        sample = replace(sample, laws={k: with_old_centre(law) for k, law in sample.laws.items()})
        objections.append(
            f"{source}: target: r0_nm is now called centre_nm, a Gaussian's centre. The Förster "
            "radius is forster_nm. Write the one that you mean"
        )
    if roles:
        variables.setdefault(SAMPLE, Choices(tuple(roles)))
    context = PhotonContext(
        source,
        draft.locate,
        tuple(variables),
        dyes=sample.dyes,
        families=sample.families,
        samples=roles,
        space=draft.space(variables),
        assumed=sample.assumed,
        at_magic_angle=sample.options.polarisation == "magic_angle",
        priors=sample.stated_priors if sample.carried else {},
    )
    if isinstance(instrument, dict) and instrument.get("kind") == "manual":
        rig: Rig = build_turnkey(instrument, context)
    else:
        rig = draft.rig(context)
    counter: PhotonCounter | None = getattr(rig, "photon_counter", None)
    if counter is None:
        raise InputError(
            f'{source}: instrument.kind: decays need a photon counter: "tcspc", or "manual" with '
            "irf and repetition_mhz; to simulate one, add an [instrument.simulation] table"
        )
    space = draft.space(variables, rig)
    exports = _exports(sample, rig, counter, space)
    if isinstance(rig, TurnkeyRig):
        rig.exports = exports
    mains = [name for name, role in roles.items() if role == "main"]
    return PhotonExperiment(
        analysis=photon_analysis(sample, counter, space),
        rig=rig,
        space=space,
        main_sample={SAMPLE: mains[0]} if len(mains) == 1 else {},
        checks=_CHECKS,
        read_outcome=exports.read,
        take_export=exports.take,
        cheap_particles=False,
        objections=tuple(objections),
        sample=sample,
        counter=counter,
    )


def _exports(sample: PhotonStudy, rig: Rig, counter: PhotonCounter, space: Space) -> Exports:
    own_settings = {
        name: section.model_dump(include=set(space.variables), exclude_none=True)
        for name, section in sample.sample_sections.items()
    }
    # A lab's own kind of rig may have no such table.
    table: CounterSection | None = getattr(rig, "section", None)
    guards, irf = (table.guards, table.irf) if table else (Guards(), None)
    blanks = {name for name, role in sample.samples.items() if role == "blank"}
    return Exports(counter, space, own_settings, blanks, rig.seconds, guards, irf)
