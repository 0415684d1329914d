"""Records of format 1, which release 0.1.0 wrote, as those of format 2. All here is plain data."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Record = dict[str, Any]


def migrated(record: Record) -> Record:
    result, checkpoint = record.get("result"), record.get("checkpoint")
    return {
        "result": result and _result(result),
        "checkpoint": checkpoint and _checkpoint(checkpoint),
    }


def _result(old: Record) -> Record:
    if "log_value" not in old:
        return {"kind": "density"} | _density(old)
    exact = round(math.exp(old["log_value"])) if old["converged"] and not old["proposals"] else None
    return old | {
        "kind": "estimate",
        "exact": None if exact is None else str(exact),
        "density": old["density"] and _density(old["density"]),
        "fingerprint": _fingerprint(old["fingerprint"]),
    }


def _density(old: Record) -> Record:
    new = {key: value for key, value in old.items() if key != "evidence"}
    if evidence := old["evidence"]:
        new["jackknife"] = evidence | {
            "job": _job(evidence["job"]),
            "binning": evidence["job"]["levels"],
        }
    return new | {"fingerprint": _fingerprint(old["fingerprint"])}


def _fingerprint(old: Record | None) -> Record | None:
    return old and {"data": None, "code": old["code"], "versions": old["versions"]}


def _job(old: Record) -> Record:
    edges = old["levels"]["edges"]
    bounds = [-math.inf, *edges[1:-1].tolist(), math.inf]

    def values(levels: NDArray[np.bool]) -> tuple[float, float]:
        first, last = np.flatnonzero(levels)[[0, -1]]
        return bounds[first], bounds[last + 1]

    new = {
        key: old[key] for key in ("name", "levels", "declared", "counts", "log_size", "unimodal")
    }
    target = None if old["counted"] is None else values(old["counted"])
    return new | {"target": target, "known": values(old["known"]), "whole": edges.dtype.kind == "i"}


def _checkpoint(old: Record) -> Record:
    course, phase = old["course"], old["course"]["phase"]
    job, chains = _job(phase["weights"]["job"]), phase["chains"]
    state = {key: course[key] for key in ("first_round", "samples", "last_news", "complaints")}
    run = {
        "job": job,
        "wide": any(x.dtype == np.float64 for x in old["chains"])
        or old["chains"][0].dtype == np.int64,
        "kernel": "metropolis",
        "clock": course["samples"],
        "proposals": None,
        "state": state | {"chains": chains, "phase": _phase(phase, course["unfinished"])},
        "refiner": {},
        "sums": None,
        "samples": [],
        "chains": _chains(old["chains"]),
    }
    about = {"kind": "multicanonical", "name": job["name"], "seed": old["seed"], "chains": chains}
    return about | {
        "work": course["samples"],
        "fingerprint": _fingerprint(old["fingerprint"]),
        "run": run,
    }


def _phase(old: Record, unfinished: Record | None) -> Record:
    """Production goes on after scouts have been sent. Other phases start their round again."""
    weights, job = old["weights"], old["weights"]["job"]
    cover = (-math.inf, math.inf) if job["counted"] is None else (math.inf, -math.inf)
    new: Record = {
        "job": _job(job),
        "binning": job["levels"],
        "log_g": weights["log_law"],
        "cover": cover,
    }
    new |= {
        "log_share": weights["log_share"],
        "seen": weights["seen"],
        "span": None,
        "log_weight": None,
    }
    if "eras" not in old:
        kind = "learning" if "excess" in old else "equilibration"
        return {"kind": kind, "weights": new, "samples": old["samples"]}
    new["span"], new["log_weight"] = _production_weights(weights)
    eras = list(old["eras"])
    if unfinished and eras:
        eras[-1] = {key: value + unfinished[key] for key, value in eras[-1].items()}
    elif unfinished:
        eras = [unfinished]
    samples, trips = (sum(era[key] for era in eras) for key in ("samples", "trips"))
    extra = {"moved": np.zeros(len(weights["seen"]), np.int64), "detours": np.zeros(0, np.int64)}
    trip = samples * old["chains"] / max(trips, 1)
    kept = [era | extra for era in eras]
    return {
        "kind": "equilibration",
        "weights": new,
        "samples": old["samples"],
        "trip": trip,
        "kept": kept,
    }


def _production_weights(old: Record) -> tuple[tuple[int, int], NDArray[np.float64]]:
    """The span and the log weights. Format 1 lacks them, so this is how 0.1.0 found them."""
    job, log_law, seen = old["job"], old["log_law"], old["seen"]
    visited = np.flatnonzero(seen)
    ends = visited[[0, -1]].tolist()
    if not old["wide"]:
        ends = []
        for members in job["counted"], job["known"] | (not job["counts"]):
            found = np.flatnonzero(members & seen)
            for levels in found, found[::-1]:
                law = log_law[levels]
                highest = np.maximum.accumulate(law)
                past = np.flatnonzero((law < highest - 2) & (highest > law.max() - 14))
                ends.append(
                    levels[law[: past[0] if len(past) and not job["unimodal"] else None].argmax()]
                )
        if min(ends) == max(ends) and len(others := visited[visited != ends[0]]):
            ends.append(others[log_law[others].argmax()])
    span = int(min(ends)), int(max(ends))
    nearest = np.clip(np.arange(len(seen)), *span)
    log_weight = (old["log_share"] - log_law)[nearest] + 30.0 * (~seen & old["wide"])
    return span, log_weight.astype(np.float32).astype(float)


def _chains(leaves: list[NDArray[Any]]) -> Record:
    """They have no `value`, but a `position`: a level, or a local update's statistic in steps."""
    *state, faults, position = leaves[:-5]
    log_prob = None
    if faults.dtype.kind == "f":
        log_prob, faults = faults, state.pop()
    zeros = np.zeros_like(faults)
    return {
        "state": state,
        "position": position,
        "log_prob": log_prob,
        "faults": faults,
        "stream": leaves[-5:-1],
        "road": zeros,
        "end": leaves[-1].astype(np.int32),
        "passed": zeros.astype(np.uint32),
    }
