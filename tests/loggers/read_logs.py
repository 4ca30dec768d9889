"""Reads a logger's folder with other people's readers: read_logs.py {csv,tensorboard} FOLDER OUT.json"""

import csv
import io
import json
import sys
from pathlib import Path


def read_csv(folder):
    import yaml

    with (folder / "metrics.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, strict=True))
    return {"rows": rows, "hparams": yaml.safe_load((folder / "hparams.yaml").read_text(encoding="utf-8"))}


def read_tensorboard(folder):
    from google.protobuf.json_format import MessageToDict
    from PIL import Image
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data
    from tensorboard.util.tensor_util import make_ndarray

    events = EventAccumulator(str(folder), size_guidance={"tensors": 0}).Reload()
    found = {"scalars": {}, "images": {}, "histograms": {}}
    for tag in events.Tags()["tensors"]:
        plugin = events.SummaryMetadata(tag).plugin_data
        if plugin.plugin_name == "hparams":
            found["hparams"] = MessageToDict(parse_session_start_info_plugin_data(plugin.content))["hparams"]
            continue
        for event in events.Tensors(tag):
            value = make_ndarray(event.tensor_proto).tolist()
            if plugin.plugin_name == "images":
                Image.open(io.BytesIO(value[2])).verify()
                image = Image.open(io.BytesIO(value[2]))
                value = {"mode": image.mode, "size": image.size, "bytes": list(image.tobytes())}
            found[plugin.plugin_name].setdefault(tag, []).append([event.step, value])
    return found


if __name__ == "__main__":
    kind, source, target = sys.argv[1:]
    Path(target).write_text(json.dumps({"csv": read_csv, "tensorboard": read_tensorboard}[kind](Path(source))))
