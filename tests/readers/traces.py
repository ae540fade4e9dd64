"""Prints, as JSON, the sums of what another project's reader finds in a trace: traces.py otf2|perfetto PATH"""

import json
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Sums:
    """Times are in nanoseconds. A message is its sender, receiver, tag and bytes.

    A collective is its rank, operation, root or -1, and bytes sent. Counts are by function, and inclusive.
    """

    calls: Counter[str] = field(default_factory=Counter)
    inclusive: Counter[str] = field(default_factory=Counter)
    sent: list[tuple[int, int, int, int]] = field(default_factory=list)
    received: list[tuple[int, int, int, int]] = field(default_factory=list)
    collectives: list[tuple[int, str, int, int]] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    arrows: int = 0
    gaps: list[int] = field(default_factory=list)
    stacks: defaultdict[object, list[tuple[str, int, int]]] = field(default_factory=lambda: defaultdict(list))
    totals: Counter[object] = field(default_factory=Counter)

    def enter(self, thread: object, name: str, time: int) -> None:
        self.stacks[thread].append((name, time, self.totals[thread]))

    def leave(self, thread: object, time: int) -> str:
        name, start, total = self.stacks[thread].pop()
        if name == GAP:
            self.gaps.append(time - start)
        else:
            self.calls[name] += 1
            self.inclusive[name] += time - start
            self.counts[name] += self.totals[thread] - total
        return name


GAP = "(not recorded)"
COUNTER = "page-faults"
NO_ROOT = 2**32 - 1


def rank(process_name: str) -> int:
    return int(process_name.removeprefix("rank "))


def read_otf2(path: Path, sums: Sums) -> None:
    import otf2

    with otf2.reader.open(str(path / "traces.otf2")) as trace:
        assert trace.timer_resolution == 1_000_000_000
        events: Counter[object] = Counter()
        requests: set[tuple[object, int]] = set()
        for location, event in trace.events:
            events[location] += 1
            kind = type(event).__name__
            if kind in ("MpiIsend", "MpiIrecvRequest", "NonBlockingCollectiveRequest"):
                requests.add((location.group, event.request_id))
            elif hasattr(event, "request_id"):
                requests.remove((location.group, event.request_id))
            match kind:
                case "Enter":
                    sums.enter(location, event.region.name, event.time)
                case "Leave":
                    assert sums.leave(location, event.time) == event.region.name
                case "MpiSend" | "MpiIsend":
                    peer = rank(event.communicator.location(event.receiver).group.name)
                    sums.sent.append((rank(location.group.name), peer, event.msg_tag, event.msg_length))
                case "MpiRecv" | "MpiIrecv":
                    peer = rank(event.communicator.location(event.sender).group.name)
                    sums.received.append((peer, rank(location.group.name), event.msg_tag, event.msg_length))
                case "MpiCollectiveEnd" | "NonBlockingCollectiveComplete":
                    assert location.group in [member.group for member in event.communicator.group.members]
                    root = -1 if event.root == NO_ROOT else rank(event.communicator.location(event.root).group.name)
                    operation = str(event.collective_op).removeprefix("CollectiveOp.").lower()
                    sums.collectives.append((rank(location.group.name), operation, root, event.size_sent))
                case "Metric":
                    names = [member.name for member in event.metric.members]
                    sums.totals[location] = event.values[names.index(COUNTER)]
                case "MeasurementOnOff" if event.measurement_mode == otf2.enums.MeasurementMode.OFF:
                    sums.enter(location, GAP, event.time)
                case "MeasurementOnOff":
                    sums.leave(location, event.time)
        assert not requests, "a request never ends"
        assert all(events[location] == location.number_of_events for location in trace.definitions.locations)


def read_perfetto(path: Path, sums: Sums) -> None:
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

    trace = Trace.FromString(path.read_bytes())
    names, processes, threads, counters, departures, arrivals = {}, {}, {}, {}, {}, {}
    for packet in trace.packet:
        names.update({entry.iid: entry.name for entry in packet.interned_data.event_names})
        track, event = packet.track_descriptor, packet.track_event
        if track.HasField("process"):
            assert track.process.pid not in processes
            processes[track.process.pid] = track.process.process_name
        elif track.HasField("thread"):
            threads[track.uuid] = processes[track.thread.pid]
        elif track.HasField("counter") and track.name == COUNTER:
            counters[track.uuid] = track.parent_uuid
        elif event.type == TrackEvent.TYPE_COUNTER and event.track_uuid in counters:
            sums.totals[counters[event.track_uuid]] = event.counter_value
        elif event.type == TrackEvent.TYPE_SLICE_BEGIN:
            sums.enter(event.track_uuid, event.name or names[event.name_iid], packet.timestamp)
        elif event.type == TrackEvent.TYPE_SLICE_END:
            sums.leave(event.track_uuid, packet.timestamp)
        elif event.type == TrackEvent.TYPE_INSTANT:
            about = {annotation.name: annotation.uint_value for annotation in event.debug_annotations}
            own = rank(threads[event.track_uuid])
            if event.name == "send":
                sums.sent.append((own, about["peer"], about["tag"], about["bytes"]))
            elif event.name == "receive":
                sums.received.append((about["peer"], own, about["tag"], about["bytes"]))
            else:
                sums.collectives.append((own, event.name.lower(), about.get("root", -1), about["bytes"]))
            departures.update(dict.fromkeys(event.flow_ids, packet.timestamp))
            arrivals.update(dict.fromkeys(event.terminating_flow_ids, packet.timestamp))
    sums.arrows = sum(flow in departures and departures[flow] <= time for flow, time in arrivals.items())


if __name__ == "__main__":
    found = Sums()
    {"otf2": read_otf2, "perfetto": read_perfetto}[sys.argv[1]](Path(sys.argv[2]), found)
    assert not any(found.stacks.values()), "a call never ends"
    found.sent.sort()
    found.received.sort()
    found.collectives.sort()
    json.dump({name: value for name, value in vars(found).items() if name not in ("stacks", "totals")}, sys.stdout)
