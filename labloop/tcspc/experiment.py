"""A photon study's tables, rig and analysis, joined."""

import re
from dataclasses import dataclass, replace
from functools import partial

from labloop.core.errors import InputError
from labloop.core.measurement import SAMPLE
from labloop.core.space import Choices
from labloop.instruments.protocol import Truth
from labloop.study.experiment import Draft, Experiment
from labloop.tcspc.analysis import photon_analysis
from labloop.tcspc.facts import PhotonCounter
from labloop.tcspc.laws.distances import with_old_centre
from labloop.tcspc.rig.context import PhotonContext, TypedTruth
from labloop.tcspc.sections import PhotonStudy, describe_sample

# Controls and the error floor already test a photon study's model, and its checks cost exposure.
_CHECKS = 2


@dataclass(frozen=True, kw_only=True)
class PhotonExperiment(Experiment):
    sample: PhotonStudy
    counter: PhotonCounter

    def truth_objection(self, truth: Truth) -> str | None:
        """Ask the simulator, whose parameters are its own. A rig of real devices plays no truth."""
        try:
            if not self.rig.resources:
                self.rig.twin(0, TypedTruth(truth.hypothesis, truth.parameters))
        except InputError as error:
            return str(error).removeprefix(f"{self.sample.source}: ")
        return None


def build(draft: Draft) -> PhotonExperiment:
    source, variables = draft.source, dict(draft.variables)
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
    rig = draft.rig(
        PhotonContext(
            source,
            draft.locate,
            tuple(variables),
            dyes=sample.dyes,
            families=sample.families,
            samples=roles,
            space=draft.space(variables),
            assumed=sample.assumed,
            at_magic_angle=sample.options.polarisation == "magic_angle",
        )
    )
    counter: PhotonCounter | None = getattr(rig, "photon_counter", None)
    if counter is None:
        raise InputError(
            f'{source}: instrument.kind: decays need a photon counter, "tcspc"; to simulate one, '
            "add an [instrument.simulation] table"
        )
    space = draft.space(variables, rig)
    mains = [name for name, role in roles.items() if role == "main"]
    return PhotonExperiment(
        analysis=photon_analysis(sample, counter, space),
        rig=rig,
        space=space,
        main_sample={SAMPLE: mains[0]} if len(mains) == 1 else {},
        checks=_CHECKS,
        read_outcome=partial(sample.read_measurement, counter=counter),
        cheap_particles=False,
        objections=tuple(objections),
        sample=sample,
        counter=counter,
    )
