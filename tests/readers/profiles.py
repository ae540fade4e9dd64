"""Prints, as JSON, what another tool's reader finds in an export: profiles.py cube|tau PATH

There is a row for each call path and thread that took it. Times are in nanoseconds.
"""

import json
import math
import sys
from collections.abc import Iterator
from typing import TypedDict


class Row(TypedDict):
    path: list[str]
    rank: int
    calls: int
    own: dict[str, float]
    inclusive: dict[str, float]


def read_cube(path: str) -> Iterator[Row]:
    from pycubexr import CubexParser

    with CubexParser(path) as cube:
        metrics = {metric.name: cube.get_metric_values(metric) for metric in cube.get_metrics()}
        visits = metrics.pop("visits")
        groups = [group for node in cube._anchor_result.system_tree_nodes for group in node.all_location_groups()]
        ranks = {location.id: int(group.rank) for group in groups for location in group.all_locations()}
        (root,) = cube.get_root_cnodes()
        pending = [(node, [node.region.name]) for node in root.get_children()]
        while pending:
            node, names = pending.pop()
            pending.extend((child, [*names, child.region.name]) for child in node.get_children())
            for location, rank in ranks.items():
                row = Row(path=names, rank=rank, calls=int(visits.location_value(node, location)), own={}, inclusive={})
                for name, values in metrics.items():
                    scale = 1e9 if values.metric.units == "sec" else 1
                    row["own"][name] = float(values.location_value(node, location, convert_to_exclusive=True)) * scale
                    row["inclusive"][name] = float(values.location_value(node, location)) * scale
                if row["calls"]:
                    yield row


def read_tau(path: str) -> Iterator[Row]:
    import hatchet
    import pandas

    # Hatchet fills columns of text with zeros, which the string type of pandas 3 refuses.
    pandas.set_option("future.infer_string", False)
    frame = hatchet.GraphFrame.from_tau(path)
    for record in frame.dataframe.reset_index().to_dict("records"):
        names = [node.frame["name"] for node in record["node"].path()][1:]
        if names and not math.isnan(record["Calls"]) and record["Calls"]:
            scales = {name: 1e3 if name == "time" else 1 for name in frame.exc_metrics}
            yield Row(
                path=names,
                rank=int(record.get("rank", 0)),
                calls=int(record["Calls"]),
                own={name: record[name] * scale for name, scale in scales.items()},
                inclusive={name: record[f"{name} (inc)"] * scale for name, scale in scales.items()},
            )


if __name__ == "__main__":
    json.dump(list({"cube": read_cube, "tau": read_tau}[sys.argv[1]](sys.argv[2])), sys.stdout)
