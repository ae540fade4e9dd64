"""Prints, as JSON, the sums of what another project's reader finds in a trace: traces.py otf2|perfetto PATH"""

import json
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Sums:
    """Times are in nanoseconds. A message is its sender, receiver, tag and bytes."""

    calls: Counter[str] = field(default_factory=Counter)
    inclusive: Counter[str] = field(default_factory=Counter)
    sent: list[tuple[int, int, int, int]] = field(default_factory=list)
    received: list[tuple[int, int, int, int]] = field(default_factory=list)
    arrows: int = 0
    gaps: list[int] = field(default_factory=list)
    stacks: defaultdict[object, list[tuple[str, int]]] = field(default_factory=lambda: defaultdict(list))

    def enter(self, thread: object, name: str, time: int) -> None:
        self.stacks[thread].append((name, time))

    def leave(self, thread: object, time: int) -> str:
        name, start = self.stacks[thread].pop()
        if name == GAP:
            self.gaps.append(time - start)
        else:
            self.calls[name] += 1
            self.inclusive[name] += time - start
        return name


GAP = "(not recorded)"


def rank(process_name: str) -> int:
    return int(process_name.removeprefix("rank "))


def read_otf2(path: Path, sums: Sums) -> None:
    import otf2

    with otf2.reader.open(str(path / "traces.otf2")) as trace:
        assert trace.timer_resolution == 1_000_000_000
        events: Counter[object] = Counter()
        for location, event in trace.events:
            events[location] += 1
            match type(event).__name__:
                case "Enter":
                    sums.enter(location, event.region.name, event.time)
                case "Leave":
                    assert sums.leave(location, event.time) == event.region.name
                case "MpiSend":
                    peer = rank(event.communicator.location(event.receiver).group.name)
                    sums.sent.append((rank(location.group.name), peer, event.msg_tag, event.msg_length))
                case "MpiRecv":
                    peer = rank(event.communicator.location(event.sender).group.name)
                    sums.received.append((peer, rank(location.group.name), event.msg_tag, event.msg_length))
                case "MeasurementOnOff" if event.measurement_mode == otf2.enums.MeasurementMode.OFF:
                    sums.enter(location, GAP, event.time)
                case "MeasurementOnOff":
                    sums.leave(location, event.time)
        assert all(events[location] == location.number_of_events for location in trace.definitions.locations)


def read_perfetto(path: Path, sums: Sums) -> None:
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

    trace = Trace.FromString(path.read_bytes())
    names, processes, threads, departures, arrivals = {}, {}, {}, {}, {}
    for packet in trace.packet:
        names.update({entry.iid: entry.name for entry in packet.interned_data.event_names})
        track, event = packet.track_descriptor, packet.track_event
        if track.HasField("process"):
            assert track.process.pid not in processes
            processes[track.process.pid] = track.process.process_name
        elif track.HasField("thread"):
            threads[track.uuid] = processes[track.thread.pid]
        elif event.type == TrackEvent.TYPE_SLICE_BEGIN:
            sums.enter(event.track_uuid, event.name or names[event.name_iid], packet.timestamp)
        elif event.type == TrackEvent.TYPE_SLICE_END:
            sums.leave(event.track_uuid, packet.timestamp)
        elif event.type == TrackEvent.TYPE_INSTANT:
            about = {annotation.name: annotation.uint_value for annotation in event.debug_annotations}
            own = rank(threads[event.track_uuid])
            if event.name == "send":
                sums.sent.append((own, about["peer"], about["tag"], about["bytes"]))
            else:
                sums.received.append((about["peer"], own, about["tag"], about["bytes"]))
            departures.update(dict.fromkeys(event.flow_ids, packet.timestamp))
            arrivals.update(dict.fromkeys(event.terminating_flow_ids, packet.timestamp))
    sums.arrows = sum(flow in departures and departures[flow] <= time for flow, time in arrivals.items())


if __name__ == "__main__":
    found = Sums()
    {"otf2": read_otf2, "perfetto": read_perfetto}[sys.argv[1]](Path(sys.argv[2]), found)
    assert not any(found.stacks.values()), "a call never ends"
    found.sent.sort()
    found.received.sort()
    json.dump({name: value for name, value in vars(found).items() if name != "stacks"}, sys.stdout)
