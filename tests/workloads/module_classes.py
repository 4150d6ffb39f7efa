"""Calls two classes through a stand-in for PyTorch's module.py, which any Python can run."""

import importlib
import os
import sys

from harness import burn, wait_for_test

os.makedirs("site-packages/torch/nn/modules")
with open("site-packages/torch/nn/modules/module.py", "w") as file:
    file.write("class Module:\n    def _call_impl(self):\n        return self.forward()\n")
    file.write("class Layer(Module):\n    def forward(self):\n        self.work(0.2)\n")
sys.path.insert(0, os.path.abspath("site-packages"))
module = importlib.import_module("torch.nn.modules.module")
module.Layer.work = staticmethod(burn)


class Network(module.Module):
    def forward(self):
        module.Layer()._call_impl()


wait_for_test()
Network()._call_impl()
