"""Whether a run is healthy, in a word and a sentence."""

from dataclasses import dataclass

from labloop.console.logfile import timestamp
from labloop.console.scene import Scene
from labloop.core.wording import describe_duration, describe_resume
from labloop.runtime.states import AT_REST, State

# A live run sends a heartbeat every second.
SILENCE_S = 10.0
# A step may be silent for this long, or for this many times as long as is known to be normal.
PATIENCE_S = 60.0
PATIENCE_FACTOR = 3.0
# A new run's journal exists a moment before its process can be found.
_LAUNCH_S = 30.0

_ACTIVITIES = {
    State.STARTING: "Connecting to the instrument",
    State.DECIDING: "Choosing a setting",
    State.ACQUIRING: "Acquiring measurement {number}",
    State.UPDATING: "Updating the posteriors",
    State.PAUSED: "Waiting, with any shutter closed",
}


@dataclass(frozen=True)
class Health:
    """`level` is an event's, and `advice` says what happened or what to do."""

    word: str
    level: str
    sentence: str
    advice: str = ""


def assess(scene: Scene, now: float) -> Health:
    if scene.ending:
        return _ended(scene)
    if scene.live and scene.state not in AT_REST:
        return _quiet(scene, now) or _working(scene, now)
    if scene.state not in AT_REST:
        return Health(
            "DIED",
            "error",
            f"The run has died while {scene.state}: its process is gone.",
            f"Its last message was at {timestamp(scene.latest_time or now)}. "
            f"Check that the shutter is closed. {_resume(scene)}",
        )
    if scene.live or (scene.latest_time is None and now - scene.header.created < _LAUNCH_S):
        return Health("STARTING", "info", "Waiting for the run to start.")
    return Health("BY HAND", "info", "The run waits for labloop suggest or labloop tell.")


def _resume(scene: Scene) -> str:
    return describe_resume(scene.journal.folder)


def _ended(scene: Scene) -> Health:
    ending = scene.ending
    reason, explanation = ending["stop_reason"] or "", ending["explanation"].rstrip(".")
    if scene.state is State.FAULT:
        advice = f"{explanation}. {_resume(scene)}"
        return Health("FAULT", "error", "A fault has stopped the run.", advice)
    if scene.state is State.INTERRUPTED:
        return Health("INTERRUPTED", "warning", "The run was interrupted.", _resume(scene))
    if reason == "operator":
        return Health(
            "STOPPED", "info", "The operator stopped the run before a verdict.", _resume(scene)
        )
    level = {"sample_changed": "error", "no_model_fits": "warning"}.get(reason, "info")
    outcome = "No verdict."
    if ending["verdict"]:
        outcome = f"Verdict: {ending['verdict']}."
    elif reason == "target_reached":
        outcome = "The target is reached."
    return Health("FINISHED", level, outcome, f"Stopped ({reason}): {explanation}.")


def _quiet(scene: Scene, now: float) -> Health | None:
    if scene.silent_s > SILENCE_S:
        return Health(
            "QUIET",
            "error",
            f"The run has sent no heartbeat for {_seconds(scene.silent_s)}.",
            "Its process exists, but may be frozen or suspended. Check the shutter.",
        )
    normal_s = scene.longest_s.get(scene.state, 0.0)
    if scene.state is State.ACQUIRING:
        normal_s = max(normal_s, scene.decision["expected_seconds"])
    quiet_s = min(scene.worker_quiet_s, now - scene.entered)
    if quiet_s <= max(PATIENCE_S, PATIENCE_FACTOR * normal_s):
        return None
    return Health(
        "QUIET",
        "warning",
        f"The run has been {scene.state} for {_seconds(quiet_s)} with no report of progress.",
        "That is far longer than usual. It still answers commands.",
    )


def _working(scene: Scene, now: float) -> Health:
    activity = _ACTIVITIES[scene.state].format(number=scene.decision.get("number"))
    sentence = f"{activity} ({_seconds(now - scene.entered)})."
    trouble = scene.trouble.message if scene.trouble else ""
    if scene.command == "stop":
        return Health("STOPPING", "warning", "Closing the shutter and saving the counts.")
    if scene.state is State.PAUSED and scene.needs_operator:
        return Health("NEEDS YOU", "warning", sentence, trouble)
    if scene.request:
        sentence = f"Waiting for a file ({_seconds(now - scene.entered)})."
        return Health("NEEDS YOU", "warning", sentence, f"{scene.request}. {trouble}")
    if scene.trouble and scene.trouble.level == "error":
        return Health("TROUBLE", "error", sentence, trouble)
    if scene.state is State.PAUSED:
        return Health("PAUSED", "warning", f"{sentence} Press r to resume.")
    if scene.command == "pause":
        return Health("PAUSING", "warning", sentence, "The run will pause after this measurement.")
    if scene.trouble:
        return Health("TROUBLE", "warning", sentence, trouble)
    return Health("HEALTHY", "info", sentence)


def _seconds(seconds: float) -> str:
    return describe_duration(max(round(seconds), 0))
