"""The Python half of python_test.cpp: `export FOLDER` writes files for C++, `verify FOLDER` checks what came back."""

import argparse
import math
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch
from safetensors.torch import load_file, save_file
from torch import nn

DTYPES = [
    *["float32", "float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"],
    *["complex64", "complex128", "uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2"],
]
SMALL_FLOATS = ["float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]


class Net(pl.LightningModule):
    def __init__(self, channels, **extras):
        super().__init__()
        self.save_hyperparameters()
        self.conv = nn.Conv2d(1, channels, 3)
        self.norm = nn.BatchNorm2d(channels)
        self.head = nn.Linear(channels * 4, 2)

    def forward(self, x):
        return self.head(self.norm(self.conv(x)).relu().flatten(1))

    def training_step(self, batch):
        return self(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)


class Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(4, 8), nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(0.5)))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls = self.calls + 1
        return self.block(x)


class MakesAFolder:
    """Python's own unpickler would create the folder on loading this."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.mkdir, (self.path,)


def assorted_tensors():
    base = torch.arange(24.0).reshape(2, 3, 4)
    tensors = {name: base[0].to(getattr(torch, name)) for name in DTYPES}
    views = {"transposed": base.permute(2, 0, 1), "strided": base[:, 1:, ::2], "scalar": base[1, 2, 3]}
    return tensors | views | {"empty": torch.empty(0, 3), "tied_a": base, "tied_b": base}


def for_safetensors(tensors):
    return {k: v.clone(memory_format=torch.contiguous_format) for k, v in tensors.items() if k != "complex128"}


def inputs():
    return torch.arange(80.0).sin().reshape(5, 1, 4, 4)


def export_unusual(folder):
    old = {name: tensor for name, tensor in assorted_tensors().items() if name not in DTYPES[12:]}
    for protocol in (2, 4):
        torch.save(old, folder / f"old{protocol}.pt", _use_new_zipfile_serialization=False, pickle_protocol=protocol)
    trap = {"weights": {"a": torch.ones(2)}, "trap": MakesAFolder(folder / "executed")}
    torch.save(trap, folder / "old_trap.pt", _use_new_zipfile_serialization=False)

    net = nn.Linear(2, 3)
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.ones(2)).sum().backward()
    optimizer.step()
    weights, doubled = net.state_dict(), {name: 2 * tensor for name, tensor in net.state_dict().items()}
    torch.save(weights, folder / "linear.pt")
    torch.save({"net": weights, "loss": torch.tensor(0.5), "opt": optimizer.state_dict()}, folder / "net_and_loss.pt")
    torch.save({"params_ema": weights, "history": torch.ones(9)}, folder / "params_ema.pt")
    torch.save({"nets": [doubled, weights], "step": 3}, folder / "several.pt")
    torch.save(weights | {"graph": torch.eye(2).to_sparse_csr()}, folder / "csr.pt")
    small = {name: torch.tensor([1.0, 2.0]).to(getattr(torch, name)) for name in SMALL_FLOATS}
    torch.save(small, folder / "small_floats.pt")
    save_file({"exponent": small["float8_e8m0fnu"]}, folder / "small_floats.safetensors")

    np.savez(folder / "arrays.npz", a=np.ones(2))
    np.savez_compressed(folder / "compressed.npz", a=np.ones(2))
    torch.export.save(torch.export.export(net, (torch.ones(2),)), folder / "program.pt2")
    with zipfile.ZipFile(folder / "early_script.pt", "w") as archive:
        archive.writestr("net/version", "1")
        archive.writestr("net/model.json", "{}")


class Resumed(pl.LightningModule):
    """As in python_test.cpp, where the two layers are registered the other way round."""

    def __init__(self, schedule):
        super().__init__()
        self.schedule = schedule
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def training_step(self, batch):
        self.log("level", 1.0, on_epoch=True, on_step=False)
        return (self.second(self.first(batch).tanh()) - batch).square().mean()

    def configure_optimizers(self):
        if self.schedule == "plateau":
            sgd = torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)
            lower = torch.optim.lr_scheduler.ReduceLROnPlateau(sgd, patience=0)
            return {"optimizer": sgd, "lr_scheduler": {"scheduler": lower, "monitor": "level"}}
        adamw = torch.optim.AdamW(self.parameters(), lr=0.05)
        if self.schedule == "cycle":
            cycle = torch.optim.lr_scheduler.OneCycleLR(adamw, 0.1, total_steps=12)
            return [adamw], [{"scheduler": cycle, "interval": "step"}]
        return [adamw], [{"scheduler": torch.optim.lr_scheduler.CosineAnnealingLR(adamw, 12), "interval": "step"}]


class Rivals(pl.LightningModule):
    """The second optimizer steps on every fifth batch."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.often, self.seldom = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))

    def training_step(self, batch, batch_idx):
        for optimizer, weight, every in zip(self.optimizers(), (self.often, self.seldom), (1, 5)):
            if (batch_idx + 1) % every == 0:
                optimizer.zero_grad()
                self.manual_backward(weight * 1)
                optimizer.step()

    def configure_optimizers(self):
        return [torch.optim.SGD([weight], lr=1) for weight in (self.often, self.seldom)]


def export_rivals(folder, quiet):
    saver = pl.callbacks.ModelCheckpoint(folder / "rivals", save_last=True)
    pl.Trainer(accelerator="cpu", max_epochs=2, callbacks=[saver], **quiet).fit(Rivals(), torch.zeros(10))


def export_runs(folder, quiet):
    """Checkpoints from within an epoch, its last batch, its end and after the fit, and the weights after 12 steps."""
    data = torch.utils.data.DataLoader(inputs().reshape(20, 4)[:12], batch_size=4)
    for name in ("cosine", "cycle", "plateau"):
        model = Resumed(name)
        if name == "cycle":
            model.first = torch.compile(model.first, backend="eager")
        keep = {"dirpath": folder / name, "save_top_k": -1}
        savers = [
            pl.callbacks.ModelCheckpoint(filename="{step}", every_n_train_steps=1, **keep),
            pl.callbacks.ModelCheckpoint(filename="{epoch}", **keep),
        ]
        trainer = pl.Trainer(accelerator="cpu", max_epochs=4, callbacks=savers, **quiet)
        trainer.fit(model, data)
        trainer.save_checkpoint(folder / name / "ended.ckpt")


def export(folder):
    export_unusual(folder)
    torch.save(assorted_tensors(), folder / "tensors.pt")
    torch.save(assorted_tensors(), folder / "tensors_protocol5.pt", pickle_protocol=5)
    save_file(for_safetensors(assorted_tensors()), folder / "tensors.bin", metadata={"note": 'a "[{'})
    torch.serialization.set_crc32_options(False)
    torch.save(assorted_tensors(), folder / "tensors_unsummed.pt")
    torch.serialization.set_crc32_options(True)

    torch.manual_seed(0)
    model = Net(3, args=argparse.Namespace(a=1), array=np.arange(3), big=2**70, negative=-70000)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    export_runs(folder, quiet)
    export_rivals(folder, quiet)
    trainer = pl.Trainer(accelerator="cpu", max_epochs=2, enable_checkpointing=False, **quiet)
    trainer.fit(model, torch.utils.data.DataLoader(inputs(), batch_size=5))
    model.hparams["trap"] = MakesAFolder(folder / "executed")
    trainer.save_checkpoint(folder / "lightning.ckpt")
    torch.save(model.state_dict(), folder / "net.pt")
    torch.save(model.state_dict(keep_vars=True), folder / "net_parameters.pt")
    save_file(model.state_dict(), folder / "net.safetensors")
    torch.save({"output": model.eval()(inputs())}, folder / "output.pt")
    torch.save(model.head, folder / "whole_model.pt")
    torch.jit.script(Backbone()).save(folder / "backbone.pt")


def check_identical(found, expected):
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (found[name].dtype, found[name].tolist()) == (tensor.dtype, tensor.tolist()), name
        assert found[name].shape == tensor.shape, name


def verify(folder):
    tensors = torch.load(folder / "tensors_back.pt", weights_only=True)
    check_identical(tensors, assorted_tensors())
    assert tensors["tied_a"].data_ptr() == tensors["tied_b"].data_ptr()
    check_identical(load_file(folder / "tensors_back.safetensors"), for_safetensors(assorted_tensors()))

    values = torch.load(folder / "values.ckpt", weights_only=True)
    assert values["list"] == [None, True, -(2**63), 2**63 - 1, 0.1, -math.inf, "é€😀", b"\xff\x00a", {"a": []}]
    assert values["sparse"].to_dense().tolist() == [0, 0, 3]

    weight = nn.Parameter(torch.zeros(2))
    adam = torch.optim.Adam([weight])
    adam.load_state_dict(torch.load(folder / "adam.ckpt", weights_only=True)["optimizer_states"][0])
    torch.testing.assert_close(adam.state[weight]["exp_avg"], torch.tensor([0.1, 0.2]))
    weight.grad = torch.ones(2)
    adam.step()
    assert adam.state[weight]["step"] == 2

    # The same step, taken here.
    model = Net(3)
    model.load_state_dict(torch.load(folder / "net.pt"))
    model.training_step(inputs()).backward()
    model.configure_optimizers().step()
    expected = model.state_dict()
    output = torch.load(folder / "output_back.pt")["output"]

    models = [Net.load_from_checkpoint(folder / "fulmen.ckpt", weights_only=True), Net(3), Net(3)]
    models[1].load_state_dict(torch.load(folder / "net_back.pt", weights_only=True))
    models[2].load_state_dict(load_file(folder / "net_back.safetensors"))
    for loaded in models:
        torch.testing.assert_close(loaded.state_dict(), expected, rtol=0, atol=1e-6)
        torch.testing.assert_close(loaded.eval()(inputs()), output, rtol=0, atol=1e-6)
    assert list(torch.load(folder / "net_back.pt")) == list(expected)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    pl._logger.setLevel("ERROR")
    {"export": export, "verify": verify}[sys.argv[1]](Path(sys.argv[2]))
